//! Counting what has been spent, and foreseeing what a call will spend. Limits and budgets share it.

mod alert;
mod bucket;
mod calendar;
mod pacer;
mod sizes;
mod sliding;

use std::time::Duration;

pub use alert::Alert;
pub(crate) use alert::{Alarm, OnAlert};
pub(crate) use bucket::Bucket;
pub(crate) use calendar::{Calendar, DailyReset, Period};
pub(crate) use pacer::Pacer;
pub(crate) use sizes::{Forecast, Sizes};
pub(crate) use sliding::Sliding;

use crate::support::clock::Time;

/// The longest that a call is taken to need to reach the provider, whose window starts only then.
/// Counters can be asked about a moment this far back.
pub(crate) const MAX_TRANSIT: Duration = Duration::from_millis(250);

/// What has been spent of one quota.
#[derive(Debug)]
pub(crate) enum Counter {
    Sliding(Sliding),
    Bucket(Bucket),
    Period(Period),
}

macro_rules! each {
    ($counter:expr, $it:ident => $call:expr) => {
        match $counter {
            Counter::Sliding($it) => $call,
            Counter::Bucket($it) => $call,
            Counter::Period($it) => $call,
        }
    };
}

impl Counter {
    pub(crate) fn add(&mut self, now: Time, amount: u64) {
        if amount > 0 {
            each!(self, counter => counter.add(now, amount));
        }
    }

    /// Corrects what was added at `booked`. What has already lapsed stays as it was.
    pub(crate) fn amend(&mut self, booked: Time, change: i64) {
        if change != 0 {
            each!(self, counter => counter.amend(booked, change));
        }
    }

    /// What still counts at `time`, if nothing is added.
    pub(crate) fn used(&self, time: Time) -> u64 {
        each!(self, counter => counter.used(time))
    }

    /// From when on at most `level` counts, if nothing is added. That may be in the past.
    pub(crate) fn falls_to(&self, level: u64) -> Time {
        each!(self, counter => counter.falls_to(level))
    }
}

#[cfg(test)]
mod tests;
