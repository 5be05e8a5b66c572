//! A token bucket, kept as the moment when it will be full again.
//!
//! This is the generic cell rate algorithm: no timer refills the bucket, and taking an amount only
//! moves that moment further out.

use std::time::Duration;

use super::transit::MAX_TRANSIT;
use crate::support::clock::Time;
use crate::support::setting::FOREVER;

#[derive(Debug)]
pub(crate) struct Bucket {
    /// What comes back in each window.
    refill: u64,
    window: Duration,
    full_at: Time,
    /// When it was last full. What was booked before that has been refilled, and gets no refund.
    last_full: Time,
    /// All that has been taken since, which is the most that can be missing.
    taken: u64,
}

impl Bucket {
    pub(crate) fn new(refill: u64, window: Duration) -> Self {
        Self { refill, window, full_at: Time::ZERO, last_full: Time::ZERO, taken: 0 }
    }

    /// Takes over what `old`, of the same window, lacks at `now`, to the fraction of a unit.
    pub(crate) fn continue_from(&mut self, old: &Self, now: Time) {
        let missing = old.full_at.saturating_sub(now).as_nanos().saturating_mul(old.refill.into());
        let nanos = (missing / u128::from(self.refill)).min(FOREVER.as_nanos());
        self.full_at = old.full_at.min(now) + Duration::from_nanos_u128(nanos);
        self.last_full = old.last_full;
        self.taken = old.taken;
    }

    pub(crate) fn add(&mut self, now: Time, amount: u64) {
        if self.full_at + MAX_TRANSIT <= now {
            self.last_full = now;
            self.taken = 0;
        }
        self.taken = self.taken.saturating_add(amount);
        self.full_at = (self.full_at.max(now) + self.time_for(amount)).min(now + FOREVER);
    }

    pub(crate) fn amend(&mut self, booked: Time, change: i64) {
        let amount = change.unsigned_abs();
        if change > 0 {
            self.add(booked, amount);
        } else if booked >= self.last_full {
            self.taken = self.taken.saturating_sub(amount);
            self.full_at = self.full_at.saturating_sub(self.time_for(amount));
        }
    }

    pub(crate) fn used(&self, time: Time) -> u64 {
        let missing = self.full_at.saturating_sub(time).as_nanos();
        let missing = missing.saturating_mul(self.refill.into()).div_ceil(self.window.as_nanos());
        missing.min(self.taken.into()) as u64
    }

    pub(crate) fn falls_to(&self, level: u64) -> Time {
        if self.taken <= level {
            return Time::ZERO;
        }
        self.full_at.saturating_sub(self.time_for(level))
    }

    fn time_for(&self, amount: u64) -> Duration {
        let nanos = u128::from(amount) * self.window.as_nanos() / u128::from(self.refill);
        Duration::from_nanos_u128(nanos.min(FOREVER.as_nanos()))
    }
}
