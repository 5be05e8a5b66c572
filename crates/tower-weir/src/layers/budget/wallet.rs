//! One budget: what has been spent in this period, and what calls in flight hold.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::fleet::Member;
use super::line::Line;
use super::settings::Settings;
use crate::admission::{Alarm, Alert, Period};
use crate::call::{Refusal, RefusalKind};
use crate::endpoint::Idle;
use crate::money::Cost;
use crate::support::clock::{Clock, Time};
use crate::support::telemetry::snapshot;

/// `None` while calls in flight hold all that is left.
pub(super) type Offer = Result<Option<Aside>, Refusal>;

pub(super) struct Wallet {
    /// Safe to show.
    pub(super) name: Box<str>,
    /// For the user's callback alone.
    key: Box<str>,
    pub(super) settings: Arc<Settings>,
    pub(super) clock: Clock,
    pub(super) state: Mutex<State>,
    pub(super) line: Mutex<Line>,
    pub(super) on_settle: Notify,
}

/// Amounts are in billionths.
pub(super) struct State {
    spent: Period,
    pub(super) held: Held,
    alarm: Alarm,
    /// Takes the place of `spent` and `alarm`.
    pub(super) fleet: Option<Box<Member>>,
}

/// This process's calls in flight.
#[derive(Default)]
pub(super) struct Held {
    pub(super) calls: u64,
    pub(super) amount: u64,
}

pub(super) struct Balance {
    pub(super) spent: u64,
    pub(super) held: u64,
    pub(super) resets_in: Duration,
}

/// An amount that is set aside. Dropping it frees that, and pays `cost`.
pub(super) struct Aside {
    wallet: Arc<Wallet>,
    amount: u64,
    pub(super) cost: u64,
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
        /// What the calls in flight may cost.
        held: Cost => Cost,
        /// The time until the next period.
        resets_in_seconds: f64 => f64,
    }
}

impl Wallet {
    pub(super) fn new(name: &str, key: Box<str>, settings: Arc<Settings>, clock: Clock) -> Self {
        let state = Mutex::new(State {
            spent: Period::new(settings.per.clone(), clock),
            held: Held::default(),
            alarm: Alarm::new(&settings.alert_at),
            fleet: Member::new(name, &settings),
        });
        let (line, on_settle) = Default::default();
        Self { name: name.into(), key, settings, clock, state, line, on_settle }
    }

    /// Sets `amount` aside, unless nothing is left. So the last call may run past the limit.
    pub(super) async fn try_hold(self: &Arc<Self>, amount: u64) -> Offer {
        if self.settings.store.is_some() {
            return Box::pin(self.hold_in_fleet(amount)).await;
        }
        let mut state = self.state.lock();
        let balance = state.balance(self.clock.now());
        self.decide(&balance, &mut state.held, amount)
    }

    pub(super) fn decide(
        self: &Arc<Self>,
        balance: &Balance,
        held: &mut Held,
        amount: u64,
    ) -> Offer {
        if balance.spent.saturating_add(balance.held) >= self.settings.nanos() {
            return self.deny(balance);
        }
        Ok(Some(self.set_aside(held, amount)))
    }

    pub(super) fn set_aside(self: &Arc<Self>, held: &mut Held, amount: u64) -> Aside {
        *held = Held { calls: held.calls + 1, amount: held.amount.saturating_add(amount) };
        Aside { wallet: self.clone(), amount, cost: 0 }
    }

    pub(super) fn deny(&self, balance: &Balance) -> Offer {
        match balance.spent >= self.settings.nanos() {
            true => Err(self.refusal("spent").with_retry_after(balance.resets_in)),
            false => Ok(None),
        }
    }

    pub(super) fn all_is_held(&self) -> Refusal {
        self.refusal("held by calls in flight").with_retry_after(Duration::from_secs(1))
    }

    fn refusal(&self, how: &str) -> Refusal {
        let (limit, per) = (Cost::from_nanos(self.settings.nanos()), &self.settings.per);
        let message = format!("the budget of {limit} per {per} for {} is {how}", self.name);
        Refusal::new(RefusalKind::BudgetExceeded, message)
    }

    fn settle(&self, amount: u64, cost: u64) {
        let mut state = self.state.lock();
        let (now, State { spent, alarm, held, fleet }) = (self.clock.now(), &mut *state);
        *held = Held { calls: held.calls - 1, amount: held.amount.saturating_sub(amount) };
        if let Some(member) = fleet {
            return member.spend(cost, now);
        }
        let share = |spent: &Period| spent.used(now) as f64 / self.settings.nanos() as f64;
        let before = share(spent);
        spent.add(now, cost);
        let passed: Vec<_> = alarm.passed((before, share(spent)), now..spent.ends(now)).collect();
        drop(state);
        self.raise(passed);
    }

    /// No lock may be held.
    pub(super) fn raise(&self, thresholds: Vec<f64>) {
        for threshold in thresholds {
            let (key, limit) = (self.key.clone(), self.settings.limit.0);
            let alert = Alert { key, unit: "cost", threshold, limit };
            alert.raise(&self.name, self.settings.on_alert.as_ref());
        }
    }

    pub(super) fn spent(&self) -> u64 {
        self.state.lock().balance(self.clock.now()).spent
    }

    pub(super) fn snapshot(&self) -> BudgetSnapshot {
        let balance = self.state.lock().balance(self.clock.now());
        BudgetSnapshot {
            name: self.name.to_string(),
            limit: Cost::from_nanos(self.settings.nanos()),
            spent: Cost::from_nanos(balance.spent),
            held: Cost::from_nanos(balance.held),
            resets_in_seconds: balance.resets_in.as_secs_f64(),
        }
    }
}

impl State {
    fn balance(&mut self, now: Time) -> Balance {
        let Self { spent, held: Held { amount: held, .. }, fleet, .. } = self;
        match fleet {
            Some(member) => member.balance(*held, now),
            None => {
                Balance { spent: spent.used(now), held: *held, resets_in: spent.ends(now) - now }
            }
        }
    }
}

impl Drop for Aside {
    fn drop(&mut self) {
        self.wallet.settle(self.amount, self.cost);
        self.wallet.on_settle.notify_waiters();
    }
}

impl Idle for Wallet {
    fn idle_since(&self, now: Time) -> Option<Time> {
        (self.state.lock().balance(now).spent == 0).then_some(Time::ZERO)
    }
}
