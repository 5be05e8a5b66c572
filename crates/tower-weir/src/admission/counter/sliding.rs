//! A sliding window in fixed memory.
//!
//! It is the default, since what it admits also fits a bucket or a fixed window of the same size.

use std::collections::VecDeque;
use std::time::Duration;

use super::transit::MAX_TRANSIT;
use crate::support::clock::Time;

/// Amounts this close together, as a share of the window, lapse together with the last of them.
/// That wastes at most 0.4% of a quota, and never exceeds it.
const SLICES: u32 = 256;

#[derive(Debug)]
pub(crate) struct Sliding {
    pub(crate) window: Duration,
    slices: VecDeque<Slice>,
    sum: u64,
}

/// The amounts that were added from `first` to `last`.
#[derive(Debug)]
struct Slice {
    first: Time,
    last: Time,
    amount: u64,
}

/// An amount that stops counting.
pub(crate) struct Lapse {
    pub(crate) at: Time,
    pub(crate) amount: u64,
}

impl Sliding {
    pub(crate) fn new(window: Duration) -> Self {
        Self { window, slices: VecDeque::new(), sum: 0 }
    }

    pub(crate) fn add(&mut self, now: Time, amount: u64) {
        self.sum += amount;
        if let Some(slice) = self.slices.back_mut()
            && now < slice.first + self.window / SLICES
        {
            slice.last = slice.last.max(now);
            slice.amount += amount;
            return;
        }
        let kept_for = self.window + MAX_TRANSIT;
        while let Some(lapsed) = self.slices.pop_front_if(|slice| slice.last + kept_for <= now) {
            self.sum -= lapsed.amount;
        }
        self.slices.push_back(Slice { first: now, last: now, amount });
    }

    pub(crate) fn amend(&mut self, booked: Time, change: i64) {
        let index = self.slices.partition_point(|slice| slice.last < booked);
        // With nothing booked at that moment, a further charge goes to the next that has some.
        let has_lapsed = self.slices.back().is_some_and(|last| booked + self.window < last.first);
        match self.slices.get_mut(index) {
            Some(slice) if slice.first <= booked || (change > 0 && !has_lapsed) => {
                let amount = slice.amount.saturating_add_signed(change);
                self.sum = self.sum - slice.amount + amount;
                slice.amount = amount;
            }
            None if change > 0 => self.add(booked, change.unsigned_abs()),
            _ => {}
        }
    }

    /// Lets this much of the oldest amounts lapse now.
    pub(crate) fn forget(&mut self, mut amount: u64) {
        for slice in &mut self.slices {
            let part = slice.amount.min(amount);
            slice.amount -= part;
            self.sum -= part;
            amount -= part;
        }
    }

    pub(crate) fn used(&self, time: Time) -> u64 {
        let lapsed = self.slices.iter().take_while(|slice| slice.last + self.window <= time);
        self.sum - lapsed.map(|slice| slice.amount).sum::<u64>()
    }

    pub(crate) fn falls_to(&self, level: u64) -> Time {
        let (mut left, mut time) = (self.sum, Time::ZERO);
        for slice in &self.slices {
            if left <= level {
                break;
            }
            left -= slice.amount;
            time = slice.last + self.window;
        }
        time
    }

    /// When each amount lapses that still counts at `time`, from the first on.
    pub(crate) fn lapses_after(&self, time: Time) -> impl Iterator<Item = Lapse> {
        let lapse = |slice: &Slice| Lapse { at: slice.last + self.window, amount: slice.amount };
        self.slices.iter().map(lapse).filter(move |lapse| lapse.at > time)
    }

    /// What was added at `time` or later, and perhaps a little from before it.
    pub(crate) fn since(&self, time: Time) -> u64 {
        let later = self.slices.iter().rev().take_while(|slice| slice.last >= time);
        later.map(|slice| slice.amount).sum()
    }
}
