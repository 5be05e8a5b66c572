//! The three kinds of counter, as a store keeps them.
//!
//! They differ from the limiter's own in that amounts come out of order, from many processes.

use crate::admission::MAX_TRANSIT;
use crate::admission::rule::Lapsing;
use crate::fleet::protocol::{CounterKind, CounterReport, Millis, Slice};
use crate::fleet::time::{duration, millis};
use crate::support::clock::Time;

/// A bucket carries debt, so one amount counts as no more than this many quotas.
pub(super) const MOST_DEBT: f64 = 10.0;
/// Amounts within one of this many parts of a window lapse together with the last of them.
const SLICES: f64 = 256.0;

/// A counter has no limits of its own. Each exchange brings them, as the `terms` of its report.
#[derive(Clone, Debug, Default)]
pub(super) struct StoredCounter {
    /// All that counts. For a bucket, all that has been taken since it was last full.
    sum: f64,
    /// Of a sliding window.
    pub(super) slices: Vec<Slice>,
    /// When a bucket was last taken from, and what it lacked then.
    taken_at: Millis,
    lacking: f64,
    /// When it was last full. `None` if it is.
    began: Option<Millis>,
    period_ends: Millis,
    /// When an even flow lets the next call go.
    pub(super) paced: Option<Millis>,
    peak: f64,
    peak_ends: Millis,
    pub(super) expires: Millis,
}

impl StoredCounter {
    /// Forgets what has lapsed.
    pub(super) fn advance(&mut self, terms: &CounterReport, now: Millis) {
        let long_ago = now - millis(MAX_TRANSIT);
        match terms.kind {
            CounterKind::Sliding | CounterKind::Generated => {
                let lapsed = self.slices.partition_point(|it| it.at + terms.window <= long_ago);
                self.sum -= self.slices.drain(..lapsed).map(|slice| slice.amount).sum::<f64>();
            }
            CounterKind::Bucket if self.full_at(terms) <= long_ago => {
                *self = Self { sum: 0.0, lacking: 0.0, taken_at: 0.0, began: None, ..self.clone() };
            }
            CounterKind::Period if self.period_ends <= now => {
                let is_over = terms.period_ends <= now;
                self.period_ends = if is_over { terms.next_period_ends } else { terms.period_ends };
                self.sum = 0.0;
            }
            CounterKind::Bucket | CounterKind::Period => {}
        }
    }

    /// Raises a period's count to what the member has seen of it.
    pub(super) fn restore(&mut self, terms: &CounterReport) {
        if terms.kind == CounterKind::Period && terms.period_ends == self.period_ends {
            self.sum = self.sum.max(terms.at_least);
        }
    }

    /// An amount below zero corrects what was added at that time.
    pub(super) fn add(&mut self, terms: &CounterReport, at: Millis, amount: f64) {
        match terms.kind {
            CounterKind::Sliding | CounterKind::Generated => self.add_to_slice(terms, at, amount),
            CounterKind::Bucket => self.take_from_bucket(terms, at, amount),
            CounterKind::Period => self.sum = (self.sum + amount).max(0.0),
        }
    }

    fn add_to_slice(&mut self, terms: &CounterReport, at: Millis, amount: f64) {
        let slot_of = |time: Millis| (time / (terms.window / SLICES)).floor();
        let index = self.slices.partition_point(|slice| slot_of(slice.at) < slot_of(at));
        match self.slices.get_mut(index).filter(|slice| slot_of(slice.at) == slot_of(at)) {
            Some(slice) => {
                let change = amount.max(-slice.amount);
                if change != 0.0 {
                    *slice = Slice { at: slice.at.max(at), amount: slice.amount + change };
                    self.sum += change;
                }
            }
            None if amount > 0.0 => {
                self.slices.insert(index, Slice { at, amount });
                self.sum += amount;
            }
            None => {}
        }
    }

    fn take_from_bucket(&mut self, terms: &CounterReport, at: Millis, amount: f64) {
        let amount = amount.min(terms.size.max(MOST_DEBT * terms.allowed));
        if amount > 0.0 {
            self.lacking = self.used(terms, at);
            self.taken_at = self.taken_at.max(at);
            self.began = Some(self.began.map_or(at, |began| began.min(at)));
        } else if self.began.is_none_or(|began| at < began) {
            // What was taken then has been refilled, and gets no refund.
            return;
        }
        self.sum = (self.sum + amount).max(0.0);
        self.lacking = (self.lacking + amount).max(0.0);
    }

    pub(super) fn used(&self, terms: &CounterReport, now: Millis) -> f64 {
        match terms.kind {
            CounterKind::Bucket => {
                let refilled = (now - self.taken_at).max(0.0) * terms.allowed / terms.window;
                (self.lacking - refilled).max(0.0)
            }
            _ => self.sum,
        }
    }

    /// When it will have nothing to keep.
    pub(super) fn ends(&self, terms: &CounterReport, now: Millis) -> Millis {
        match terms.kind {
            CounterKind::Sliding | CounterKind::Generated => now + terms.window,
            // Members remember a window's spending, and would tell it again to a record that is gone.
            CounterKind::Bucket => self.full_at(terms).max(now + terms.window),
            CounterKind::Period => self.period_ends,
        }
    }

    /// The most that has counted lately. A threshold is passed only on the way to a new peak, so
    /// the fleet raises it once in a window.
    pub(super) fn update_peak(&mut self, terms: &CounterReport, now: Millis) -> f64 {
        let used = self.used(terms, now);
        if self.peak_ends <= now || used > self.peak {
            self.peak = used;
            self.peak_ends = self.ends(terms, now);
        }
        self.peak
    }

    fn full_at(&self, terms: &CounterReport) -> Millis {
        self.taken_at + self.lacking * terms.window / terms.allowed
    }
}

/// A counter together with its terms, for the rule. Its times count from the Unix epoch.
pub(super) struct Count<'a> {
    pub(super) counter: &'a StoredCounter,
    pub(super) terms: &'a CounterReport,
}

impl Lapsing for Count<'_> {
    fn falls_to(&self, level: u64) -> Time {
        let (Self { counter, terms }, level) = (self, level as f64);
        if counter.sum <= level {
            return Time::ZERO;
        }
        duration(match terms.kind {
            CounterKind::Sliding | CounterKind::Generated => {
                let mut left = counter.sum;
                let last_to_lapse = counter.slices.iter().find(|slice| {
                    left -= slice.amount;
                    left <= level
                });
                last_to_lapse.map_or(0.0, |slice| slice.at + terms.window)
            }
            CounterKind::Bucket => {
                counter.taken_at + (counter.lacking - level) * terms.window / terms.allowed
            }
            CounterKind::Period => counter.period_ends,
        })
    }
}
