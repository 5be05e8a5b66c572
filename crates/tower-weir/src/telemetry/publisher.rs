//! Keeps gauges up to date, for state that changes with time alone.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

/// Soon after a call, and yet not once for each of many calls.
const FIRST: Duration = Duration::from_millis(50);
const INTERVAL: Duration = Duration::from_secs(1);

pub(crate) trait Gauges: Send + Sync + 'static {
    fn publisher(&self) -> &Publisher;

    /// Sets the gauges. Returns true if they may change with no further call.
    fn publish(&self) -> bool;

    /// Publishes from now on, for as long as there is something to tell.
    fn keep_published(self: &Arc<Self>) {
        let is_running = &self.publisher().is_running;
        if !super::IS_ON || is_running.load(Relaxed) || is_running.swap(true, Relaxed) {
            return;
        }
        let (gauges, running) = (Arc::downgrade(self), Running(is_running.clone()));
        tokio::spawn(async move {
            let _running = running;
            tokio::time::sleep(FIRST).await;
            while gauges.upgrade().is_some_and(|gauges| gauges.publish()) {
                tokio::time::sleep(INTERVAL).await;
            }
        });
    }
}

#[derive(Default)]
pub(crate) struct Publisher {
    is_running: Arc<AtomicBool>,
}

/// A task can also end by being dropped with its runtime.
struct Running(Arc<AtomicBool>);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.store(false, Relaxed);
    }
}
