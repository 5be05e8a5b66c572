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
    pub(crate) spent: u64,
    pub(crate) held: u64,
    pub(crate) resets_in: Duration,
}

impl Balance {
    /// True if a call may go under `limit`.
    pub(crate) fn has_room(&self, limit: u64) -> bool {
        self.spent.saturating_add(self.held) < limit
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
    thresholds: Thresholds,
}

impl BudgetState {
    pub(crate) fn new(limit: u64, per: Calendar, alert_at: &[Share], clock: Clock) -> Self {
        Self { limit, spent: Period::new(per, clock), thresholds: Thresholds::new(alert_at) }
    }

    pub(crate) fn balance(&self, held: Held, now: Time) -> Balance {
        let resets_in = self.spent.ends(now) - now;
        Balance { spent: self.spent.used(now), held: held.amount, resets_in }
    }

    /// Pays for a call. Returns the alert thresholds that this passes.
    pub(crate) fn spend(&mut self, cost: u64, now: Time) -> Vec<f64> {
        let share = |spent: &Period| spent.used(now) as f64 / self.limit as f64;
        let from = share(&self.spent);
        self.spent.add(now, cost);
        let rise = Rise { from, to: share(&self.spent) };
        self.thresholds.passed(rise, now..self.spent.ends(now)).collect()
    }
}
