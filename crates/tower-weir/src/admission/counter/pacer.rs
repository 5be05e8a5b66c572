//! An even flow of calls, with a gap after each that is in proportion to its size.

use std::time::Duration;

use crate::support::clock::Time;
use crate::support::setting::FOREVER;

/// A timer fires late by up to about this. The next call makes up for it, or a fast flow would
/// lose much of its rate.
const LATENESS: Duration = Duration::from_millis(20);

#[derive(Debug, Default)]
pub(crate) struct Pacer {
    next: Time,
}

impl Pacer {
    /// When the next call may go.
    pub(crate) fn next(&self) -> Time {
        self.next
    }

    /// A call goes now, and takes this many seconds of the flow.
    pub(crate) fn take(&mut self, now: Time, seconds: f64) {
        let is_on_time = !self.next.is_zero() && now < self.next + LATENESS;
        let gap = Duration::try_from_secs_f64(seconds).unwrap_or(FOREVER).min(FOREVER);
        self.next = if is_on_time { self.next } else { now } + gap;
    }
}
