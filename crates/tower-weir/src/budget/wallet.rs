//! One budget: what has been spent in this period, and what calls in flight hold.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::settings::Settings;
use crate::clock::{Clock, Time};
use crate::keyed::Idle;
use crate::money::Cost;
use crate::quota::{Alarm, Alert, Period};
use crate::reply::{Refusal, RefusalKind};
use crate::telemetry::snapshot;

pub(super) struct Wallet {
    /// Safe to show.
    name: Box<str>,
    /// For the user's callback alone.
    key: Box<str>,
    settings: Arc<Settings>,
    clock: Clock,
    state: Mutex<State>,
}

/// Amounts are in billionths.
struct State {
    spent: Period,
    held: u64,
    alarm: Alarm,
}

snapshot! {
    /// One budget, at one moment.
    BudgetSnapshot {
        /// `(global)`, or a digest of the key that your closure gave.
        name: String => &str,
        /// What may be spent in a period.
        limit: Cost => Cost,
        /// What has been spent in this one.
        spent: Cost => Cost,
        /// What the calls in flight are expected to cost.
        held: Cost => Cost,
        /// The time until the next period.
        resets_in_seconds: f64 => f64,
    }
}

impl Wallet {
    pub(super) fn new(name: &str, key: Box<str>, settings: Arc<Settings>, clock: Clock) -> Self {
        let (spent, alarm) =
            (Period::new(settings.per.clone(), clock), Alarm::new(&settings.alert_at));
        let state = Mutex::new(State { spent, held: 0, alarm });
        Self { name: name.into(), key, settings, clock, state }
    }

    /// Sets `amount` aside, unless nothing is left. So the last call may run past the limit.
    pub(super) fn hold(&self, amount: u64) -> Result<(), Refusal> {
        let (mut state, now, limit) = (self.state.lock(), self.clock.now(), self.settings.nanos());
        let spent = state.spent.used(now);
        let (how, wait) = if spent >= limit {
            ("spent", state.spent.ends(now) - now)
        } else if spent.saturating_add(state.held) >= limit {
            ("held by calls in flight", Duration::from_secs(1))
        } else {
            state.held = state.held.saturating_add(amount);
            return Ok(());
        };
        let (limit, per) = (Cost::from_nanos(limit), &self.settings.per);
        let message = format!("the budget of {limit} per {per} for {} is {how}", self.name);
        Err(Refusal::new(RefusalKind::BudgetExceeded, message).after(wait))
    }

    pub(super) fn settle(&self, held: u64, cost: u64) {
        let mut state = self.state.lock();
        let (now, State { spent, alarm, held: all_held }) = (self.clock.now(), &mut *state);
        let share = |spent: &Period| spent.used(now) as f64 / self.settings.nanos() as f64;
        let before = share(spent);
        *all_held = all_held.saturating_sub(held);
        spent.add(now, cost);
        let passed: Vec<_> = alarm.passed((before, share(spent)), now..spent.ends(now)).collect();
        drop(state);
        for threshold in passed {
            let (key, limit) = (self.key.clone(), self.settings.limit.0);
            let alert = Alert { key, unit: "cost", threshold, limit };
            alert.raise(&self.name, self.settings.on_alert.as_ref());
        }
    }

    pub(super) fn snapshot(&self) -> BudgetSnapshot {
        let (state, now) = (self.state.lock(), self.clock.now());
        BudgetSnapshot {
            name: self.name.to_string(),
            limit: Cost::from_nanos(self.settings.nanos()),
            spent: Cost::from_nanos(state.spent.used(now)),
            held: Cost::from_nanos(state.held),
            resets_in_seconds: (state.spent.ends(now) - now).as_secs_f64(),
        }
    }
}

impl Idle for Wallet {
    fn idle_since(&self, now: Time) -> Option<Time> {
        (self.state.lock().spent.used(now) == 0).then_some(Time::ZERO)
    }
}
