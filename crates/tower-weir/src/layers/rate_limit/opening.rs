//! When a call that cannot go yet may go, and what holds it back.

use std::fmt;
use std::time::Duration;

use super::limits::Quota;
use crate::call::{Refusal, RefusalKind};
use crate::fleet::Link;
use crate::support::clock::Time;

/// Not before some call in flight has been answered or has ended.
pub(super) const ON_CHANGE: Time = Time::MAX;

#[derive(Clone, Copy, Debug)]
pub(super) struct Opening {
    /// When to look again.
    pub(super) likely: Time,
    /// It cannot be sooner, however the calls in flight end.
    pub(super) earliest: Time,
    pub(super) cause: Cause,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Cause {
    Quota(Quota),
    /// The calls in flight hold the room, and any of them may end at once.
    Held(Quota),
    Concurrency(u64),
    Throttled,
    FirstAnswer,
    Queue,
    /// The shared store has yet to answer.
    Store,
    StoreDown,
}

impl Opening {
    pub(super) const NOW: Self = Self::at(Time::ZERO, Cause::Queue);

    pub(super) const fn at(time: Time, cause: Cause) -> Self {
        Self { likely: time, earliest: time, cause }
    }

    pub(super) const fn perhaps(time: Time, cause: Cause) -> Self {
        Self { likely: time, earliest: Time::ZERO, cause }
    }

    /// The opening for a call that must pass both.
    pub(super) fn and(self, other: Self) -> Self {
        let later = if other.likely > self.likely { other } else { self };
        Self { earliest: self.earliest.max(other.earliest), ..later }
    }

    /// True if it is not known yet whether the call must wait at all.
    pub(super) fn is_pending(&self) -> bool {
        matches!(self.cause, Cause::Store)
    }

    pub(super) fn refusal(&self, lane: &str, now: Time) -> Refusal {
        if let Cause::StoreDown = self.cause {
            return Link::refusal();
        }
        let wait = match (self.likely, self.cause) {
            (ON_CHANGE, _) | (_, Cause::Held(_)) => {
                self.earliest.saturating_sub(now).max(Duration::from_secs(1))
            }
            (time, _) => time.saturating_sub(now),
        };
        let message = format!("the call cannot wait long enough for {lane}: {}", self.cause);
        Refusal::new(RefusalKind::RateLimited, message).with_retry_after(wait)
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Quota(quota) | Self::Held(quota) => write!(f, "the quota of {quota} is in use"),
            Self::Concurrency(calls) => write!(f, "max_concurrent of {calls} is reached"),
            Self::Throttled => f.write_str("the provider has asked to slow down"),
            Self::FirstAnswer => f.write_str("its limits are not known yet"),
            Self::Queue => f.write_str("other calls are ahead of it"),
            Self::Store | Self::StoreDown => f.write_str("the shared store has not answered"),
        }
    }
}
