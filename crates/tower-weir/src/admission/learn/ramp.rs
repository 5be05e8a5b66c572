//! Letting a queue out gradually, so that a refusal comes back before many more calls have left.

use std::time::Duration;

use crate::admission::cause::{Cause, NotUntil};
use crate::support::clock::Time;
use crate::wait::ON_CHANGE;

/// The calls that may be out while nothing at all is known about the limits. Few accounts have
/// a quota below this, and a program with no more calls than this never waits.
const BLIND_CALLS: u64 = 16;
/// The time in which the calls let out after a pause grow by a factor of e. It is a few round trips.
const GROWTH_AFTER_PAUSE: Duration = Duration::from_millis(750);
/// The same for a provider that has announced no limits. This begins with more calls, and all that
/// leave in the round trip after the first refusal are refused too.
const FIRST_GROWTH: Duration = Duration::from_secs(2);
/// After growing by that factor this often, a ramp would allow over 100,000 calls, and so it ends.
const STEPS: u32 = 12;

#[derive(Debug)]
pub(super) enum Ramp {
    /// No limit is configured, and no answer has come.
    Blind { sent: u64 },
    /// By `start + t`, `first × e^(t / growth)` calls may be waiting for an answer.
    Rising { start: Time, first: u64, growth: Duration, unanswered: u64 },
    /// The ramp holds no call back.
    Done,
}

impl Ramp {
    pub(super) fn after_pause(start: Time) -> Self {
        Self::Rising { start, first: 1, growth: GROWTH_AFTER_PAUSE, unanswered: 0 }
    }

    pub(super) fn not_until(&self, in_flight: u64) -> NotUntil {
        match *self {
            Self::Blind { .. } if in_flight >= BLIND_CALLS => {
                NotUntil::uncertain(ON_CHANGE, Cause::FirstAnswer)
            }
            Self::Rising { start, first, growth, unanswered } if unanswered >= first => {
                let wait = growth.mul_f64(((unanswered + 1) as f64 / first as f64).ln());
                NotUntil::uncertain(start + wait, Cause::Throttled)
            }
            _ => NotUntil::NOW,
        }
    }

    pub(super) fn book(&mut self, now: Time) {
        match self {
            Self::Rising { start, growth, .. } if now > *start + STEPS * *growth => {
                *self = Self::Done;
            }
            Self::Blind { sent: calls } | Self::Rising { unanswered: calls, .. } => *calls += 1,
            Self::Done => {}
        }
    }

    /// The provider has accepted a call, and perhaps announced its limits.
    pub(super) fn note_accepted(&mut self, has_announced: bool, now: Time) {
        match self {
            Self::Blind { .. } if has_announced => *self = Self::Done,
            Self::Blind { sent } => {
                let unanswered = (*sent).min(BLIND_CALLS).saturating_sub(1);
                *self = Self::Rising {
                    start: now,
                    first: BLIND_CALLS,
                    growth: FIRST_GROWTH,
                    unanswered,
                };
            }
            // Each answer makes room for two calls, so a fast provider is not kept waiting.
            Self::Rising { unanswered, .. } => *unanswered = unanswered.saturating_sub(2),
            Self::Done => {}
        }
    }
}
