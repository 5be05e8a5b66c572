//! Letting a queue out gradually, so that a refusal comes back before many more calls have left.

use std::time::Duration;

use crate::layers::rate_limit::opening::{Cause, ON_CHANGE, Opening};
use crate::support::clock::Time;

/// The calls that may be out while nothing at all is known about the limits.
const BLIND_CALLS: u64 = 16;
/// The time in which the calls let out grow by a factor of e. It is a few round trips.
const GROWTH: Duration = Duration::from_millis(750);

#[derive(Debug)]
pub(super) enum Ramp {
    /// No limit is configured, and no answer has come.
    Blind,
    /// By `start + t`, `first × e^(t / GROWTH)` calls may be owed an answer.
    Rising {
        start: Time,
        first: u64,
        owed: u64,
    },
    Done,
}

impl Ramp {
    pub(super) fn after_pause(start: Time) -> Self {
        Self::Rising { start, first: 1, owed: 0 }
    }

    pub(super) fn opening(&self, in_flight: u64) -> Opening {
        match *self {
            Self::Blind if in_flight >= BLIND_CALLS => {
                Opening::perhaps(ON_CHANGE, Cause::FirstAnswer)
            }
            Self::Rising { start, first, owed } if owed >= first => {
                let wait = GROWTH.mul_f64(((owed + 1) as f64 / first as f64).ln());
                Opening::perhaps(start + wait, Cause::Throttled)
            }
            _ => Opening::NOW,
        }
    }

    pub(super) fn book(&mut self, now: Time) {
        match self {
            Self::Rising { start, .. } if now > *start + 12 * GROWTH => *self = Self::Done,
            Self::Rising { owed, .. } => *owed += 1,
            _ => {}
        }
    }

    /// The provider has taken a call, and perhaps told its limits.
    pub(super) fn accept(&mut self, has_told: bool, now: Time) {
        match self {
            Self::Blind if has_told => *self = Self::Done,
            Self::Blind => *self = Self::Rising { start: now, first: BLIND_CALLS, owed: 0 },
            // Each answer makes room for two calls, so a fast provider is not kept waiting.
            Self::Rising { owed, .. } => *owed = owed.saturating_sub(2),
            Self::Done => {}
        }
    }
}
