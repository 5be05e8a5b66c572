//! One budget that many calls share: its state under a lock, its queue, and the holds that it grants.
//!
//! Amounts are in billionths.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::timeout;

use super::settings::Settings;
use crate::admission::{Balance, BudgetState, Crossing, Held};
use crate::call::{Call, Refusal, RefusalKind};
use crate::endpoint::{EntryName, Idle};
use crate::fleet::{BudgetDenial, Fleet, FleetBudget, SyncTask, store_is_down};
use crate::money::Cost;
use crate::support::clock::{Clock, Time};
use crate::support::telemetry::snapshot;
use crate::wait::{
    Charged, Costs, Denial, GaveUp, NotUntil, PendingCharge, QueueGroup, Resource, Turn, WaitQueue,
};

/// A call that has waited this long, with nothing spent meanwhile, is refused. Its caller may be the
/// very one who keeps the calls in flight open.
const STANDSTILL: Duration = Duration::from_secs(300);
/// What a refusal tells its caller to wait, since a call in flight may end at any moment.
const SOON: Duration = Duration::from_secs(1);
/// The only thing that a call waits for here.
pub(super) const ALL_HELD: &str = "held by calls in flight";
/// The limit of a budget that only counts. It is above any that a user can set.
const NO_LIMIT: u64 = u64::MAX;

pub(super) struct Budget {
    pub(super) name: EntryName,
    settings: Arc<Settings>,
    /// A copy of the tally's, so that a call sees with no lock that it has not changed.
    limit: AtomicU64,
    pub(super) clock: Clock,
    pub(super) queue: WaitQueue<Need, Hold>,
    pub(super) state: Mutex<State>,
    /// Set in a fleet.
    sync: Option<Arc<SyncTask>>,
    pub(super) on_answer: Notify,
}

pub(super) struct State {
    pub(super) tally: Tally,
    pub(super) held: Held,
    /// What had been spent when a call last asked.
    last_spent: u64,
    /// When that last changed, or a call went.
    pub(super) moved_at: Time,
}

/// Where the spending is counted.
pub(super) enum Tally {
    Own(BudgetState),
    Shared(Box<FleetBudget>),
}

/// What a budget must know of a call.
#[derive(Clone, Copy)]
pub(super) struct Need {
    pub(super) amount: u64,
    /// When its [`STANDSTILL`] is over, if the budget does not move.
    gives_up_at: Time,
}

snapshot! {
    /// One budget, at one moment.
    BudgetSnapshot {
        /// `(global)`, or a digest of the tenant's name or of the key that your closure gave.
        name: String => &str,
        /// The period, as in `month` or `1day`.
        per: String => &str,
        /// What may be spent in this period, with its top-ups.
        limit: Cost => Cost,
        /// What has been spent in this one.
        spent: Cost => Cost,
        /// What the calls in flight may cost.
        held: Cost => Cost,
        /// What is neither spent nor held.
        left: Cost => Cost,
        /// The time until the next period.
        resets_in_seconds: f64 => f64,
    }
}

/// Holding and paying.
impl Budget {
    /// With no `limit`, it only counts.
    pub(super) fn new(
        name: EntryName,
        limit: Option<u64>,
        settings: Arc<Settings>,
        queues: Arc<QueueGroup>,
        fleet: Option<&Fleet>,
    ) -> Self {
        let (limit, per, clock) = (limit.unwrap_or(NO_LIMIT), settings.per.clone(), queues.clock);
        let (tally, sync) = match fleet {
            None => (Tally::Own(BudgetState::new(limit, per, &settings.alert_at, clock)), None),
            Some(fleet) => {
                let shared = FleetBudget::new(fleet, &name.shown, limit, per, &settings.alert_at);
                let sync = shared.task().clone();
                (Tally::Shared(Box::new(shared)), Some(sync))
            }
        };
        let state = State { tally, held: Held::default(), last_spent: 0, moved_at: Time::ZERO };
        Self {
            name,
            settings,
            limit: limit.into(),
            clock,
            queue: WaitQueue::new(queues),
            state: Mutex::new(state),
            sync,
            on_answer: Notify::new(),
        }
    }

    /// What a call asks for that would hold `amount`, and that begins to wait now.
    pub(super) fn need_of(&self, call: &Call, amount: u64) -> Need {
        Need { amount, gives_up_at: self.clock.now() + STANDSTILL.saturating_sub(call.waited) }
    }

    /// Holds what the call needs, unless nothing is left. So the last call may run past the limit.
    fn hold(&self, need: &Need, turn: Turn) -> Result<(), Denial<&'static str>> {
        let state = &mut *self.state.lock();
        let now = self.clock.now();
        let balance = state.balance(now);
        let is_stale = matches!(&state.tally, Tally::Shared(shared) if shared.is_stale(now));
        if balance.is_spent() && !is_stale {
            return Err(Denial::Refused(self.refusal_as("spent", &balance, balance.resets_in)));
        }
        if std::mem::replace(&mut state.last_spent, balance.spent) != balance.spent {
            state.moved_at = now;
        }
        let gives_up_at = need.gives_up_at.max(state.moved_at + STANDSTILL);
        let not_until = NotUntil::uncertain(gives_up_at.min(now + balance.resets_in), ALL_HELD);
        let room = match &mut state.tally {
            Tally::Own(_) if balance.left() > 0 => Ok(()),
            Tally::Own(_) => Err(BudgetDenial::AllHeld),
            Tally::Shared(shared) if balance.limit == NO_LIMIT => {
                shared.note_hold(now);
                Ok(())
            }
            Tally::Shared(shared) => shared.check(state.held, now),
        };
        match room {
            Ok(()) if turn.is_next => {
                state.held.add(need.amount);
                state.moved_at = now;
                Ok(())
            }
            Err(BudgetDenial::StoreDown) => Err(Denial::Refused(store_is_down())),
            _ if gives_up_at <= now => {
                Err(Denial::Refused(self.refusal_as(ALL_HELD, &balance, SOON)))
            }
            Err(BudgetDenial::Asking(timeout)) => Err(Denial::Asking { not_until, timeout }),
            Ok(()) | Err(BudgetDenial::AllHeld) => Err(Denial::NotYet(not_until)),
        }
    }

    fn refusal_as(&self, how: &str, balance: &Balance, retry_after: Duration) -> Refusal {
        let Settings { per, is_of_plans, .. } = &*self.settings;
        let limit = Cost::from_nanos(balance.limit);
        let owner = if *is_of_plans { "the tenant's plan" } else { &self.name.shown };
        let message = format!("the budget of {limit} per {per} for {owner} is {how}");
        let refusal =
            Refusal::new(RefusalKind::BudgetExceeded, message).with_retry_after(retry_after);
        if *is_of_plans { refusal.of_plan() } else { refusal }
    }

    /// Frees an `amount` that was held, and pays `cost`.
    fn settle(&self, amount: u64, cost: u64) {
        let mut state = self.state.lock();
        let now = self.clock.now();
        state.held.remove(amount);
        let passed = match &mut state.tally {
            Tally::Own(own) => own.spend(cost, now),
            // The store tells which thresholds the fleet has passed.
            Tally::Shared(shared) => {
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
            let limit = Cost::from_nanos(self.balance().limit).as_f64();
            let crossing = Crossing { unit: "cost", threshold, limit };
            crossing.raise(&self.name, self.settings.on_alert.as_ref());
        }
    }
}

/// Reading and changing it while it runs.
impl Budget {
    pub(super) fn balance(&self) -> Balance {
        self.state.lock().balance(self.clock.now())
    }

    pub(super) fn snapshot(&self) -> BudgetSnapshot {
        let balance = self.balance();
        BudgetSnapshot {
            name: self.name.shown.to_string(),
            per: self.settings.per.to_string(),
            limit: Cost::from_nanos(balance.limit),
            spent: Cost::from_nanos(balance.spent),
            held: Cost::from_nanos(balance.held),
            left: Cost::from_nanos(balance.left()),
            resets_in_seconds: balance.resets_in.as_secs_f64(),
        }
    }

    /// In a fleet, waits until the store has heard all that this process knows, and has answered.
    pub(super) async fn refresh(self: &Arc<Self>) -> Result<(), Refusal> {
        let Some(sync) = &self.sync else { return Ok(()) };
        let asking =
            self.with_shared(FleetBudget::ask_afresh).flatten().ok_or_else(store_is_down)?;
        sync.start(self);
        let answer = async {
            loop {
                let answered = self.on_answer.notified();
                if self.with_shared(|shared, _| shared.has_answered(&asking)) == Some(true) {
                    return;
                }
                answered.await;
            }
        };
        timeout(asking.timeout, answer).await.map_err(|_| store_is_down())
    }

    /// Applies `change` to each of `budgets`, unless their store cannot be reached.
    pub(super) async fn change_all(
        budgets: &[Arc<Self>],
        change: impl Fn(&Self),
    ) -> Result<(), Refusal> {
        try_join_all(budgets.iter().map(Self::refresh)).await?;
        budgets.iter().for_each(|budget| change(budget));
        // If the store fails now, it is told when it is back, so the caller must not try again.
        join_all(budgets.iter().map(Self::refresh)).await;
        Ok(())
    }

    pub(super) fn set_limit(&self, limit: Option<u64>) {
        let limit = limit.unwrap_or(NO_LIMIT);
        if self.limit.load(Relaxed) != limit {
            self.change(|tally, now| {
                self.limit.store(limit, Relaxed);
                match tally {
                    Tally::Own(own) => own.set_limit(limit),
                    Tally::Shared(shared) => shared.set_limit(limit, now),
                }
            });
        }
    }

    /// Raises the limit until the end of this period, if there is one.
    pub(super) fn top_up(&self, amount: u64) {
        self.change(|tally, now| match tally {
            _ if self.limit.load(Relaxed) == NO_LIMIT => {}
            Tally::Own(own) => own.top_up(amount, self.clock, now),
            Tally::Shared(shared) => shared.top_up(amount, now),
        });
    }

    /// Starts this period afresh.
    pub(super) fn reset(&self) {
        self.change(|tally, now| match tally {
            Tally::Own(own) => own.reset(),
            Tally::Shared(shared) => shared.reset(now),
        });
    }

    fn change(&self, change: impl FnOnce(&mut Tally, Time)) {
        change(&mut self.state.lock().tally, self.clock.now());
        self.queue.wake();
    }

    fn with_shared<T>(&self, visit: impl FnOnce(&mut FleetBudget, Time) -> T) -> Option<T> {
        let Tally::Shared(shared) = &mut self.state.lock().tally else { return None };
        Some(visit(shared, self.clock.now()))
    }
}

impl State {
    fn balance(&mut self, now: Time) -> Balance {
        match &mut self.tally {
            Tally::Own(own) => own.balance(self.held, now),
            Tally::Shared(shared) => shared.balance(self.held, now),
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

    fn charge(&self, hold: &mut Hold, pending: PendingCharge) {
        hold.share = Some(Box::new(pending.charge(Costs::both(hold.amount as f64))));
    }

    fn refusal(&self, why: GaveUp<&'static str>) -> Refusal {
        match why {
            GaveUp::Deadline(_) => Refusal::deadline(),
            GaveUp::TooLong(_) | GaveUp::Full(_) => {
                self.refusal_as(ALL_HELD, &self.balance(), SOON)
            }
        }
    }

    fn on_wait(&self, _: &'static str) {
        tracing::debug!(budget = &*self.name.shown, "waiting for calls in flight");
    }
}

/// A budget must not be forgotten while it alone knows its spending, or its owner would get a fresh
/// one.
impl Idle for Budget {
    fn idle_since(&self, now: Time) -> Option<Time> {
        match &mut self.state.lock().tally {
            Tally::Own(own) => own.is_untouched(now).then_some(Time::ZERO),
            Tally::Shared(shared) => {
                // This forgets a period that has ended.
                shared.balance(Held::default(), now);
                // It goes only to make room, since it could tell a store that loses its records.
                shared.is_stored().then_some(if shared.has_spending() { now } else { Time::ZERO })
            }
        }
    }
}

/// An amount that a budget holds for one attempt. Dropping it frees that, and pays `cost`.
pub(super) struct Hold {
    budget: Arc<Budget>,
    amount: u64,
    pub(super) cost: u64,
    /// What it has added to its tenant's share.
    share: Option<Box<Charged>>,
}

impl Hold {
    /// `amount` must have been added to what the budget holds.
    pub(super) fn new(budget: Arc<Budget>, amount: u64) -> Self {
        Self { budget, amount, cost: 0, share: None }
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        if let Some(share) = &self.share {
            share.correct(Costs::both(self.cost as f64));
        }
        self.budget.settle(self.amount, self.cost);
    }
}
