//! Time, as the state machines see it.
//!
//! They take `now` as an argument and never read a clock, so tests can drive them at any speed. A
//! [`Time`] is a plain duration, which unlike an `Instant` has a zero and a maximum.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tokio::time::Instant;

/// A moment, as the time since a [`Clock`] started.
pub(crate) type Time = Duration;

/// The steady clock and the system's drift apart by far less than this, unless the machine slept.
const SUSPEND: Duration = Duration::from_secs(60);

/// Follows tokio's clock, so that everything can be tested while it is paused.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Clock {
    start: Instant,
    unix_start: Duration,
}

impl Clock {
    pub(crate) fn start() -> Self {
        Self { start: Instant::now(), unix_start: system_time() }
    }

    pub(crate) fn now(&self) -> Time {
        self.time_of(Instant::now())
    }

    pub(crate) fn time_of(&self, instant: Instant) -> Time {
        instant.saturating_duration_since(self.start)
    }

    pub(crate) fn instant_of(&self, time: Time) -> Instant {
        self.start + time
    }

    /// The time since the Unix epoch. The system's clock is believed only when it is far ahead,
    /// as after a suspend, during which the steady one stands still.
    pub(crate) fn unix(&self, now: Time) -> Duration {
        let (steady, system) = (self.unix_start + now, system_time());
        if system > steady + SUSPEND { system } else { steady }
    }
}

fn system_time() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}

/// Gives up on `future` at `deadline`, if there is one. The timer is boxed, so that a call without
/// a deadline does not carry its size.
pub(crate) async fn before<F>(deadline: Option<Instant>, future: F) -> Option<F::Output>
where
    F: Future + Unpin,
{
    match deadline {
        Some(deadline) => Box::pin(tokio::time::timeout_at(deadline, future)).await.ok(),
        None => Some(future.await),
    }
}
