//! Holding a batch open while earlier ones wait in the queues below.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

/// A batch is sent by its callers. If none of them is polled for this long, it is not waited for.
const SILENCE: Duration = Duration::from_secs(1);

/// The batches that have yet to leave the queues below.
#[derive(Default)]
pub(super) struct Turns {
    /// Whether one of them has given a sign of life.
    roll: watch::Sender<AtomicBool>,
    asked_at: Option<Instant>,
}

/// Held by a batch until it leaves.
pub(super) struct Turn(watch::Receiver<AtomicBool>);

impl Turns {
    pub(super) fn take(&mut self) -> Turn {
        self.asked_at = None;
        Turn(self.roll.subscribe())
    }

    /// Waits until all have left.
    pub(super) async fn left(&self) {
        self.roll.closed().await;
    }

    /// Waits until all have left, or have fallen silent.
    pub(super) async fn left_or_silent(&mut self) {
        while !self.roll.is_closed() {
            let asked_at = *self.asked_at.get_or_insert_with(|| {
                self.roll.send_replace(false.into());
                Instant::now()
            });
            _ = timeout_at(asked_at + SILENCE, self.roll.closed()).await;
            self.asked_at = None;
            if !self.roll.borrow().load(Relaxed) {
                *self = Self::default();
            }
        }
    }
}

impl Turn {
    /// Gives a sign of life whenever one is asked for.
    pub(super) async fn keep(mut self) {
        while self.0.changed().await.is_ok() {
            self.0.borrow().store(true, Relaxed);
        }
    }
}
