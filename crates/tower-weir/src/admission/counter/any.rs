//! A counter of any of the three kinds.

use super::bucket::Bucket;
use super::calendar::Period;
use super::sliding::Sliding;
use crate::support::clock::Time;

/// What has been spent of one quota.
#[derive(Debug)]
pub(crate) enum Counter {
    /// Each amount lapses one window after it was spent.
    Sliding(Sliding),
    /// Spending lapses at an even rate.
    Bucket(Bucket),
    /// All of it lapses at set times.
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
