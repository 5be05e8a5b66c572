//! Holding a batch open while earlier ones wait in the queues below.
//!
//! A batch that was sent now would only queue behind those, and cost one more request. So each batch
//! holds a [`QueuedBatch`] until it has left the queues, and the next waits for all to be dropped.
//!
//! A batch is driven by its callers, who may stop polling it. So the gatherer asks once a second
//! whether any is still polled, and does not wait for those that give no answer.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

/// A batch that is being polled answers a check far sooner than this, even on a busy runtime.
const CHECK_PATIENCE: Duration = Duration::from_secs(1);

/// The batches that have yet to leave the queues below.
#[derive(Default)]
pub(super) struct QueuedBatches {
    /// Sending false is the check, and a batch answers by setting it to true.
    is_polled: watch::Sender<AtomicBool>,
    checked_at: Option<Instant>,
}

/// Held by a batch until it leaves the queues.
pub(super) struct QueuedBatch(watch::Receiver<AtomicBool>);

impl QueuedBatches {
    pub(super) fn add(&mut self) -> QueuedBatch {
        self.checked_at = None;
        QueuedBatch(self.is_polled.subscribe())
    }

    /// Waits until all have left.
    pub(super) async fn all_sent(&self) {
        self.is_polled.closed().await;
    }

    /// Waits until all have left, or none is polled any more.
    pub(super) async fn all_sent_or_stalled(&mut self) {
        while !self.is_polled.is_closed() {
            let checked_at = *self.checked_at.get_or_insert_with(|| {
                self.is_polled.send_replace(false.into());
                Instant::now()
            });
            _ = timeout_at(checked_at + CHECK_PATIENCE, self.is_polled.closed()).await;
            self.checked_at = None;
            if !self.is_polled.borrow().load(Relaxed) {
                *self = Self::default();
            }
        }
    }
}

impl QueuedBatch {
    /// Answers each check, for as long as this future is polled.
    pub(super) async fn answer_checks(mut self) {
        while self.0.changed().await.is_ok() {
            self.0.borrow().store(true, Relaxed);
        }
    }
}
