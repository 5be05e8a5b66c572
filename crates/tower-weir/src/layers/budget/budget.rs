//! One budget that many calls share: its state under a lock, its queue, and the holds that it grants.
//!
//! Amounts are in billionths.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::settings::Settings;
use crate::admission::{Balance, BudgetState, Crossing, Held};
use crate::call::{Refusal, RefusalKind};
use crate::endpoint::{EntryName, Idle};
use crate::fleet::{BudgetDenial, Fleet, FleetBudget, SyncTask, store_is_down};
use crate::money::Cost;
use crate::support::clock::{Clock, Time};
use crate::support::telemetry::snapshot;
use crate::wait::{Denial, GaveUp, NotUntil, QueueGroup, Resource, Turn, WaitQueue};

/// A call that has waited this long, with nothing spent meanwhile, is refused. Its caller may be the
/// very one who keeps the calls in flight open.
pub(super) const STANDSTILL: Duration = Duration::from_secs(300);
/// What a refusal tells its caller to wait, since a call in flight may end at any moment.
const SOON: Duration = Duration::from_secs(1);
/// The only thing that a call waits for here.
const ALL_HELD: &str = "held by calls in flight";

pub(super) struct Budget {
    name: EntryName,
    settings: Arc<Settings>,
    pub(super) clock: Clock,
    pub(super) queue: WaitQueue<Need, Hold>,
    pub(super) state: Mutex<State>,
    /// Set in a fleet.
    sync: Option<Arc<SyncTask>>,
}

pub(super) struct State {
    pub(super) spending: Spending,
    pub(super) held: Held,
    /// What had been spent when a call last asked.
    last_spent: u64,
    /// When that last changed, or a call went.
    pub(super) moved_at: Time,
}

pub(super) enum Spending {
    Own(BudgetState),
    Shared(Box<FleetBudget>),
}

/// What a budget must know of a call.
#[derive(Clone, Copy)]
pub(super) struct Need {
    pub(super) amount: u64,
    /// When its [`STANDSTILL`] is over, if the budget does not move.
    pub(super) gives_up_at: Time,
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

impl Budget {
    pub(super) fn new(
        name: EntryName,
        settings: Arc<Settings>,
        queues: Arc<QueueGroup>,
        fleet: Option<&Fleet>,
    ) -> Self {
        let (limit, per, clock) = (settings.nanos(), settings.per.clone(), queues.clock);
        let (spending, sync) = match fleet {
            None => (Spending::Own(BudgetState::new(limit, per, &settings.alert_at, clock)), None),
            Some(fleet) => {
                let shared = FleetBudget::new(fleet, &name.shown, limit, per, &settings.alert_at);
                let sync = shared.task().clone();
                (Spending::Shared(Box::new(shared)), Some(sync))
            }
        };
        let state = State { spending, held: Held::default(), last_spent: 0, moved_at: Time::ZERO };
        let queue = WaitQueue::new(queues);
        Self { name, settings, clock, queue, state: Mutex::new(state), sync }
    }

    /// Holds what the call needs, unless nothing is left. So the last call may run past the limit.
    fn hold(&self, need: &Need, turn: Turn) -> Result<(), Denial<&'static str>> {
        let (state, limit) = (&mut *self.state.lock(), self.settings.nanos());
        let now = self.clock.now();
        let balance = state.balance(now);
        if balance.spent >= limit {
            return Err(Denial::Refused(self.refusal_as("spent", balance.resets_in)));
        }
        if std::mem::replace(&mut state.last_spent, balance.spent) != balance.spent {
            state.moved_at = now;
        }
        let gives_up_at = need.gives_up_at.max(state.moved_at + STANDSTILL);
        let not_until = NotUntil::uncertain(gives_up_at.min(now + balance.resets_in), ALL_HELD);
        let room = match &mut state.spending {
            Spending::Own(_) if balance.has_room(limit) => Ok(()),
            Spending::Own(_) => Err(BudgetDenial::AllHeld),
            Spending::Shared(shared) => shared.check(state.held, now),
        };
        match room {
            Ok(()) if turn.is_next => {
                state.held.add(need.amount);
                state.moved_at = now;
                Ok(())
            }
            Err(BudgetDenial::StoreDown) => Err(Denial::Refused(store_is_down())),
            _ if gives_up_at <= now => Err(Denial::Refused(self.refusal_as(ALL_HELD, SOON))),
            Err(BudgetDenial::Asking(timeout)) => Err(Denial::Asking { not_until, timeout }),
            Ok(()) | Err(BudgetDenial::AllHeld) => Err(Denial::NotYet(not_until)),
        }
    }

    fn refusal_as(&self, how: &str, retry_after: Duration) -> Refusal {
        let (limit, per) = (Cost::from_nanos(self.settings.nanos()), &self.settings.per);
        let message = format!("the budget of {limit} per {per} for {} is {how}", self.name.shown);
        Refusal::new(RefusalKind::BudgetExceeded, message).with_retry_after(retry_after)
    }

    /// Frees an `amount` that was held, and pays `cost`.
    fn settle(&self, amount: u64, cost: u64) {
        let mut state = self.state.lock();
        let now = self.clock.now();
        state.held.remove(amount);
        let passed = match &mut state.spending {
            Spending::Own(own) => own.spend(cost, now),
            // The store tells which thresholds the fleet has passed.
            Spending::Shared(shared) => {
                shared.spend(cost, now);
                Vec::new()
            }
        };
        drop(state);
        self.queue.wake();
        self.raise(passed);
    }

    /// Tells the user of the thresholds that have been passed. No lock may be held.
    pub(super) fn raise(&self, thresholds: Vec<f64>) {
        for threshold in thresholds {
            let crossing = Crossing { unit: "cost", threshold, limit: self.settings.limit.0 };
            crossing.raise(&self.name, self.settings.on_alert.as_ref());
        }
    }

    pub(super) fn snapshot(&self) -> BudgetSnapshot {
        let balance = self.state.lock().balance(self.clock.now());
        BudgetSnapshot {
            name: self.name.shown.to_string(),
            limit: Cost::from_nanos(self.settings.nanos()),
            spent: Cost::from_nanos(balance.spent),
            held: Cost::from_nanos(balance.held),
            resets_in_seconds: balance.resets_in.as_secs_f64(),
        }
    }
}

impl State {
    fn balance(&mut self, now: Time) -> Balance {
        match &mut self.spending {
            Spending::Own(own) => own.balance(self.held, now),
            Spending::Shared(shared) => shared.balance(self.held, now),
        }
    }
}

impl Resource for Budget {
    type Need = Need;
    type Grant = Hold;
    type Cause = &'static str;

    fn queue(&self) -> &WaitQueue<Need, Hold> {
        &self.queue
    }

    fn try_grant(self: &Arc<Self>, need: &Need, turn: Turn) -> Result<Hold, Denial<&'static str>> {
        let held = self.hold(need, turn);
        if let Some(sync) = &self.sync {
            sync.start(self);
        }
        held.map(|()| Hold::new(self.clone(), need.amount))
    }

    fn refusal(&self, why: GaveUp<&'static str>) -> Refusal {
        match why {
            GaveUp::Deadline(_) => Refusal::deadline(),
            GaveUp::TooLong(_) | GaveUp::Full(_) => self.refusal_as(ALL_HELD, SOON),
        }
    }

    fn on_wait(&self, _: &'static str) {
        tracing::debug!(budget = &*self.name.shown, "waiting for calls in flight");
    }
}

/// A budget that has spending must not be forgotten, or its owner would get a fresh one.
impl Idle for Budget {
    fn idle_since(&self, now: Time) -> Option<Time> {
        (self.state.lock().balance(now).spent == 0).then_some(Time::ZERO)
    }
}

/// An amount that a budget holds for one attempt. Dropping it frees that, and pays `cost`.
pub(super) struct Hold {
    budget: Arc<Budget>,
    amount: u64,
    pub(super) cost: u64,
}

impl Hold {
    /// `amount` must have been added to what the budget holds.
    pub(super) fn new(budget: Arc<Budget>, amount: u64) -> Self {
        Self { budget, amount, cost: 0 }
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.budget.settle(self.amount, self.cost);
    }
}
