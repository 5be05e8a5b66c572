//! The time in which an attempt is held up on our side of the wire.
//!
//! An attempt that has passed the layers may still wait: for the inner service to be ready, for a
//! connection of our client, or for the caller's own upload. None of that is the provider's
//! slowness. Whoever makes it wait holds a [`Delayed`] meanwhile. The timeout leaves that time out,
//! and the limiter learns from it that a call which it admitted has not left yet.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

/// What an attempt waits for.
#[derive(Clone, Copy)]
pub(crate) enum Delay {
    /// The inner service, or a connection. The request has not left.
    Departure,
    /// The next piece of a body that the caller is streaming.
    Upload,
}

/// The delays of one call, over all its attempts. It travels as a request extension.
#[derive(Default)]
pub(crate) struct Delays {
    stopwatches: Mutex<[Stopwatch; 2]>,
    on_departure: Notify,
}

#[derive(Default)]
struct Stopwatch {
    /// The time up to when it was last stopped.
    total: Duration,
    running_since: Option<Instant>,
    /// Two chains may each watch the same upload.
    guards: u32,
}

/// The attempt is delayed until this is dropped.
pub(crate) struct Delayed {
    delays: Arc<Delays>,
    delay: Delay,
}

impl Delays {
    pub(crate) fn begin(self: &Arc<Self>, delay: Delay) -> Delayed {
        let stopwatch = &mut self.stopwatches.lock()[delay as usize];
        stopwatch.guards += 1;
        stopwatch.running_since.get_or_insert_with(Instant::now);
        Delayed { delays: self.clone(), delay }
    }

    pub(crate) fn is_waiting_for(&self, delay: Delay) -> bool {
        self.stopwatches.lock()[delay as usize].guards > 0
    }

    /// All the time that has been spent in this way, up to now.
    pub(crate) fn total(&self, delay: Delay) -> Duration {
        let stopwatch = &self.stopwatches.lock()[delay as usize];
        stopwatch.total + stopwatch.running_since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// Completes once the attempt no longer waits to leave.
    pub(crate) async fn departed(&self) {
        loop {
            let departed = self.on_departure.notified();
            if !self.is_waiting_for(Delay::Departure) {
                return;
            }
            departed.await;
        }
    }
}

impl Drop for Delayed {
    fn drop(&mut self) {
        {
            let stopwatch = &mut self.delays.stopwatches.lock()[self.delay as usize];
            stopwatch.guards -= 1;
            if let Some(since) = stopwatch.running_since.take_if(|_| stopwatch.guards == 0) {
                stopwatch.total += since.elapsed();
            }
        }
        if let Delay::Departure = self.delay {
            self.delays.on_departure.notify_waiters();
        }
    }
}
