//! Keeps gauges up to date, for state that changes with time alone.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use super::metric::{Gauge, IS_ON, Label, Labels};

/// Soon after a call, and yet not once for each of many calls.
const FIRST: Duration = Duration::from_millis(50);
const INTERVAL: Duration = Duration::from_secs(1);
/// Gauges that stand still are looked at this many times more before they have stood twice as long.
const LOOKS: u32 = 60;

/// There is no task.
const IDLE: u8 = 0;
/// The task runs, and no call has come since it last published.
const QUIET: u8 = 1;
const CALLED: u8 = 2;

pub(crate) trait Gauges: Send + Sync + 'static {
    fn publisher(&self) -> &Publisher;

    /// Sets the gauges. Returns true if they may change at any moment, with no further call.
    fn publish(&self, readings: &mut Readings) -> bool;

    /// Publishes from now on, for as long as there is something to tell.
    fn keep_published(self: &Arc<Self>) {
        let signal = &self.publisher().signal;
        if !IS_ON || signal.state.load(Relaxed) == CALLED {
            return;
        }
        if signal.state.swap(CALLED, Relaxed) != IDLE {
            return signal.wake.notify_one();
        }
        let (gauges, running) = (Arc::downgrade(self), Running(signal.clone()));
        tokio::spawn(async move {
            let Signal { state, wake } = &*running.0;
            sleep(FIRST).await;
            let mut moved_at = Instant::now();
            while let Some(gauges_now) = gauges.upgrade() {
                let was_called = state.swap(QUIET, Relaxed) == CALLED;
                let mut readings = Readings::default();
                let is_busy = gauges_now.publish(&mut readings);
                if gauges_now.publisher().retire_all_but(readings.series) || was_called {
                    moved_at = Instant::now();
                }
                drop(gauges_now);
                let slack = moved_at.elapsed() / LOOKS;
                match readings.expiry {
                    _ if is_busy && slack > INTERVAL => _ = timeout(slack, wake.notified()).await,
                    // The call may not have left its mark yet.
                    _ if is_busy || was_called => sleep(INTERVAL).await,
                    Some(expiry) => _ = timeout(expiry, wake.notified()).await,
                    None if state.load(Relaxed) == QUIET => break,
                    None => {}
                }
            }
        });
    }
}

type Series = HashMap<(&'static str, Vec<Label>), (&'static Gauge, f64)>;

/// One round of publishing.
#[derive(Default)]
pub(crate) struct Readings {
    series: Series,
    /// When these will change, if no call comes.
    pub(crate) expiry: Option<Duration>,
}

impl Readings {
    pub(crate) fn set(&mut self, gauge: &'static Gauge, labels: Labels<'_>, value: f64) {
        gauge.set(labels, value);
        self.series.insert((gauge.0.name, labels.to_vec()), (gauge, value));
    }
}

#[derive(Default)]
pub(crate) struct Publisher {
    signal: Arc<Signal>,
    published: Mutex<Series>,
}

#[derive(Default)]
struct Signal {
    state: AtomicU8,
    wake: Notify,
}

impl Publisher {
    /// A recorder keeps a gauge's last value for ever, so one that is gone is set to zero. Returns
    /// true if anything has changed.
    fn retire_all_but(&self, current: Series) -> bool {
        let mut published = self.published.lock();
        let mut has_changed = published.len() != current.len();
        for (key, (gauge, old)) in &*published {
            let new = current.get(key).map(|&(_, value)| value);
            has_changed |= new != Some(*old);
            if new.is_none() {
                gauge.set(&key.1, 0.0);
            }
        }
        *published = current;
        has_changed
    }
}

impl Drop for Publisher {
    fn drop(&mut self) {
        self.retire_all_but(Series::new());
        self.signal.wake.notify_one();
    }
}

/// A task can also end by being dropped with its runtime.
struct Running(Arc<Signal>);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.state.store(IDLE, Relaxed);
    }
}
