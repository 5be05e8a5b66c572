//! One budget: what has been spent in this period, and what the calls in flight hold.
//!
//! A call holds the most that it is likely to cost, and pays what it did cost when it ends. A call
//! may go while anything is left, so the last one can run past the limit. Amounts are in billionths.

use std::time::Duration;

use super::alert::{Rise, Thresholds};
use super::counter::{Calendar, Period};
use crate::support::clock::{Clock, Time};
use crate::support::setting::Share;

/// A budget at one moment.
#[derive(Clone, Copy)]
pub(crate) struct Balance {
    /// With the top-ups of this period.
    pub(crate) limit: u64,
    pub(crate) spent: u64,
    pub(crate) held: u64,
    pub(crate) resets_in: Duration,
}

impl Balance {
    /// What is neither spent nor held. A call may go if that is anything.
    pub(crate) fn left(&self) -> u64 {
        self.limit.saturating_sub(self.spent.saturating_add(self.held))
    }

    pub(crate) fn is_spent(&self) -> bool {
        self.spent >= self.limit
    }
}

/// What this process's calls in flight hold.
#[derive(Clone, Copy, Default)]
pub(crate) struct Held {
    pub(crate) calls: u64,
    pub(crate) amount: u64,
}

impl Held {
    pub(crate) fn add(&mut self, amount: u64) {
        self.calls += 1;
        self.amount = self.amount.saturating_add(amount);
    }

    pub(crate) fn remove(&mut self, amount: u64) {
        self.calls -= 1;
        self.amount = self.amount.saturating_sub(amount);
    }
}

/// The spending of a budget that no other process shares.
pub(crate) struct BudgetState {
    limit: u64,
    spent: Period,
    /// Few budgets are ever topped up.
    topped_up: Option<Box<Period>>,
    thresholds: Thresholds,
}

impl BudgetState {
    pub(crate) fn new(limit: u64, per: Calendar, alert_at: &[Share], clock: Clock) -> Self {
        let (spent, thresholds) = (Period::new(per, clock), Thresholds::new(alert_at));
        Self { limit, spent, topped_up: None, thresholds }
    }

    pub(crate) fn balance(&self, held: Held, now: Time) -> Balance {
        let resets_in = self.spent.ends(now) - now;
        Balance {
            limit: self.limit_at(now),
            spent: self.spent.used(now),
            held: held.amount,
            resets_in,
        }
    }

    /// Pays for a call. Returns the alert thresholds that this passes.
    pub(crate) fn spend(&mut self, cost: u64, now: Time) -> Vec<f64> {
        let limit = self.limit_at(now) as f64;
        let from = self.spent.used(now) as f64 / limit;
        self.spent.add(now, cost);
        let rise = Rise { from, to: self.spent.used(now) as f64 / limit };
        self.thresholds.passed(rise, now..self.spent.ends(now)).collect()
    }

    pub(crate) fn set_limit(&mut self, limit: u64) {
        self.limit = limit;
        self.thresholds.rearm();
    }

    /// Raises the limit until the end of this period.
    pub(crate) fn top_up(&mut self, amount: u64, clock: Clock, now: Time) {
        let new = || Box::new(Period::new(self.spent.calendar.clone(), clock));
        self.topped_up.get_or_insert_with(new).add(now, amount);
        self.thresholds.rearm();
    }

    /// Starts this period afresh.
    pub(crate) fn reset(&mut self) {
        self.spent.clear();
        self.topped_up = None;
        self.thresholds.rearm();
    }

    /// True if forgetting the budget would lose nothing.
    pub(crate) fn is_untouched(&self, now: Time) -> bool {
        self.spent.used(now) == 0 && self.limit_at(now) == self.limit
    }

    fn limit_at(&self, now: Time) -> u64 {
        self.limit.saturating_add(self.topped_up.as_ref().map_or(0, |period| period.used(now)))
    }
}
