//! When a call that cannot go yet may go.

use crate::support::clock::Time;

/// No time can be given. It depends on something that will wake the queue, such as a call ending.
pub(crate) const ON_CHANGE: Time = Time::MAX;

/// The time before which a call cannot go, and what holds it back. A time that has passed means
/// that nothing does.
#[derive(Clone, Copy, Debug)]
pub(crate) struct NotUntil<C> {
    /// When the call can probably go, and so when to look again.
    pub(crate) likely: Time,
    /// It cannot be sooner, however the calls in flight end. A call that cannot wait this long is
    /// refused at once.
    pub(crate) earliest: Time,
    pub(crate) cause: C,
}

impl<C> NotUntil<C> {
    /// Nothing can bring this time forward.
    pub(crate) const fn certain(time: Time, cause: C) -> Self {
        Self { likely: time, earliest: time, cause }
    }

    /// The call may also be able to go at any moment before this time.
    pub(crate) const fn uncertain(time: Time, cause: C) -> Self {
        Self { likely: time, earliest: Time::ZERO, cause }
    }

    /// For a call that must wait for both. The cause is that of the later one.
    pub(crate) fn and(self, other: Self) -> Self {
        let earliest = self.earliest.max(other.earliest);
        let later = if other.likely > self.likely { other } else { self };
        Self { earliest, ..later }
    }

    /// For a call that can do with either. The cause is that of the sooner one.
    pub(crate) fn or(self, other: Self) -> Self {
        let earliest = self.earliest.min(other.earliest);
        let sooner = if other.likely < self.likely { other } else { self };
        Self { earliest, ..sooner }
    }

    /// `Ok` if the call can go at `now`.
    pub(crate) fn check(self, now: Time) -> Result<(), Self> {
        if self.likely <= now { Ok(()) } else { Err(self) }
    }
}
