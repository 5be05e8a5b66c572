//! Letting a queue out gradually, so that a refusal comes back before many more calls have left.

use std::time::Duration;

use crate::admission::cause::{Cause, NotUntil};
use crate::support::clock::Time;
use crate::wait::ON_CHANGE;

/// The calls that may be out while nothing at all is known about the limits. Few accounts have
/// a quota below this, and a program with no more calls than this never waits.
const BLIND_CALLS: u64 = 16;
/// The time in which the calls let out grow by a factor of e. It is a few round trips.
const GROWTH: Duration = Duration::from_millis(750);
/// By this time the ramp would allow over 100,000 calls at once, and so it ends.
const LENGTH: Duration = GROWTH.saturating_mul(12);

#[derive(Debug)]
pub(super) enum Ramp {
    /// No limit is configured, and no answer has come.
    Blind,
    /// By `start + t`, `first × e^(t / GROWTH)` calls may be waiting for an answer.
    Rising { start: Time, first: u64, unanswered: u64 },
    /// The ramp holds no call back.
    Done,
}

impl Ramp {
    pub(super) fn after_pause(start: Time) -> Self {
        Self::Rising { start, first: 1, unanswered: 0 }
    }

    pub(super) fn not_until(&self, in_flight: u64) -> NotUntil {
        match *self {
            Self::Blind if in_flight >= BLIND_CALLS => {
                NotUntil::uncertain(ON_CHANGE, Cause::FirstAnswer)
            }
            Self::Rising { start, first, unanswered } if unanswered >= first => {
                let growth = if first > 1 {
                    Duration::from_secs_f64(super::unstated::tune("GROW", 0.75))
                } else {
                    GROWTH
                };
                let wait = growth.mul_f64(((unanswered + 1) as f64 / first as f64).ln());
                NotUntil::uncertain(start + wait, Cause::Throttled)
            }
            _ => NotUntil::NOW,
        }
    }

    pub(super) fn book(&mut self, now: Time) {
        match self {
            Self::Rising { start, .. }
                if now > *start + LENGTH * super::unstated::tune("LEN", 1.0) as u32 =>
            {
                *self = Self::Done;
            }
            Self::Rising { unanswered, .. } => *unanswered += 1,
            _ => {}
        }
    }

    /// The provider has accepted a call, and perhaps announced its limits.
    pub(super) fn note_accepted(&mut self, has_announced: bool, now: Time) {
        match self {
            Self::Blind if has_announced => *self = Self::Done,
            Self::Blind => *self = Self::Rising { start: now, first: BLIND_CALLS, unanswered: 0 },
            // Each answer makes room for two calls, so a fast provider is not kept waiting.
            Self::Rising { unanswered, .. } => *unanswered = unanswered.saturating_sub(2),
            Self::Done => {}
        }
    }
}
