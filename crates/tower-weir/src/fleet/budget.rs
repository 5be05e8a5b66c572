//! A budget as a member of a fleet.
//!
//! The store's record has what the fleet has spent in this period, and what each member's calls in
//! flight hold. It grants a claim if anything is left. Amounts are in billionths.
//!
//! A second counter has the period's top-ups. Each member adds those that it has seen to the limit
//! that it tells the store, so the store needs no rule for them.
//!
//! Money that is spent twice does not come back with the next window, as quota does. So once the
//! store has lost its records, a budget claims nothing until all processes have had time to tell it
//! again what they spent.

use std::sync::Arc;
use std::time::Duration;

use super::membership::{Membership, Needs, answer_timeout};
use super::names::{Fleet, RecordUse};
use super::protocol::{
    Answer, Exchange, Health, Millis, Phase, RECOVERY, RecordKind, TICK, Weight,
};
use super::shared_counter::{Shape, SharedCounter};
use super::shared_record::SharedRecord;
use super::sync::{Step, SyncTask};
use super::time::{Now, duration, millis};
use crate::admission::{Balance, Calendar, Held};
use crate::support::clock::Time;
use crate::support::setting::Share;

/// The places of the record's counters.
const COST: usize = 0;
const TOP_UPS: usize = 1;

pub(crate) struct FleetBudget {
    limit: u64,
    membership: Membership<AllHeld>,
    record: SharedRecord,
    /// When this budget's own record was last found to be gone, or zero.
    lost_at: Millis,
    /// The store's count of outages at the last answer.
    outages: u64,
    /// When the store last answered.
    seen_at: Option<Time>,
    /// How many exchanges have begun, and the number of the last that was answered.
    begun: u64,
    answered: u64,
    _record: RecordUse,
}

/// The store has found nothing left.
struct AllHeld;

/// Why a budget does not let a call go.
pub(crate) enum BudgetDenial {
    /// The calls in flight hold all that is left.
    AllHeld,
    /// The store is being asked, and should answer within this time.
    Asking(Duration),
    /// The store is down, and the user wants no call to go then.
    StoreDown,
}

/// An exchange that has been asked for.
pub(crate) struct Asking {
    exchange: u64,
    /// The store should answer within this time.
    pub(crate) timeout: Duration,
}

/// What came of an exchange.
#[derive(Default)]
pub(crate) struct BudgetAnswer {
    /// How many of the claims may go. What they hold has been added to the member's holds.
    pub(crate) granted: usize,
    /// The alert thresholds that it has passed.
    pub(crate) thresholds: Vec<f64>,
}

impl FleetBudget {
    /// What the names of a budget's records begin with. It is part of the stored format.
    pub(crate) fn class_of(per: &Calendar) -> String {
        match per {
            Calendar::Every(period) => period.as_millis().to_string(),
            other => other.to_string(),
        }
    }

    pub(crate) fn new(
        fleet: &Fleet,
        name: &str,
        limit: u64,
        per: Calendar,
        alert_at: &[Share],
    ) -> Self {
        let mut record = fleet.record(RecordKind::Budget, Some(name));
        record.counters = vec![
            SharedCounter::new("cost", Shape::Period(per.clone()), alert_at),
            SharedCounter::new("top_ups", Shape::Period(per), &[]),
        ];
        let mut membership = Membership::new(fleet);
        // A budget's spending counts for long, and there may be very many budgets.
        membership.linger = TICK / 2;
        let (outages, _record) = (membership.health().outages, fleet.note_use(Some(name), &limit));
        Self {
            limit,
            membership,
            record,
            lost_at: 0.0,
            outages,
            seen_at: None,
            begun: 0,
            answered: 0,
            _record,
        }
    }

    pub(crate) fn task(&self) -> &Arc<SyncTask> {
        &self.membership.task
    }

    /// How many calls the next exchange may claim.
    pub(crate) fn batch(&self) -> usize {
        self.membership.batch
    }

    /// True unless all goes by the store, so that the budget must look at its queue now and then.
    pub(crate) fn is_degraded(&self) -> bool {
        self.membership.health().phase != Phase::Sharing
    }

    /// The fleet's balance as last seen, with what this process has done since.
    pub(crate) fn balance(&mut self, held: Held, now: Time) -> Balance {
        let now = self.membership.now(now).store;
        self.record.advance(now);
        let counter = &self.record.counters[COST];
        Balance {
            limit: self.limit_with_top_ups(),
            spent: self.total(COST),
            held: held.amount.saturating_add(counter.fleet.held_by_others as u64),
            resets_in: duration(counter.ends(now) - now),
        }
    }

    /// Whether a call may go without the store's leave, which it may only while that is down.
    pub(crate) fn check(&mut self, held: Held, now: Time) -> Result<(), BudgetDenial> {
        self.membership.note_call(now);
        let health = self.membership.health();
        match health.phase {
            Phase::Down if health.refuses => Err(BudgetDenial::StoreDown),
            Phase::Down if self.has_room_in_share(held, health, now) => {
                self.membership.note_change();
                Ok(())
            }
            Phase::Down => Err(BudgetDenial::AllHeld),
            _ if !self.can_claim(held, health, now) => Err(BudgetDenial::AllHeld),
            _ => {
                self.membership.task.wake();
                Err(BudgetDenial::Asking(answer_timeout(health)))
            }
        }
    }

    /// Pays for a call that has ended.
    pub(crate) fn spend(&mut self, cost: u64, now: Time) {
        self.add(cost.try_into().unwrap_or(i64::MAX), 0, now);
    }

    /// A call has gone with no leave, since there is no limit. The store hears of it afterwards.
    pub(crate) fn note_hold(&mut self, now: Time) {
        self.membership.note_call(now);
        self.membership.note_change();
    }

    pub(crate) fn set_limit(&mut self, limit: u64, now: Time) {
        self.limit = limit;
        self.record.counters[COST].rearm_alerts();
        self.membership.note_release(now);
    }

    /// Raises the whole fleet's limit until the end of this period.
    pub(crate) fn top_up(&mut self, amount: u64, now: Time) {
        self.record.counters[COST].rearm_alerts();
        self.add(0, amount.try_into().unwrap_or(i64::MAX), now);
    }

    /// Takes back all that the fleet was last seen to have spent and topped up.
    pub(crate) fn reset(&mut self, now: Time) {
        self.record.counters[COST].rearm_alerts();
        self.add(-(self.total(COST) as i64), -(self.total(TOP_UPS) as i64), now);
    }

    /// True if another process may have topped the budget up or reset it, unseen.
    pub(crate) fn is_stale(&self, now: Time) -> bool {
        self.membership.health().phase == Phase::Sharing
            && self.seen_at.is_none_or(|seen_at| now > seen_at + TICK)
    }

    /// Asks for an exchange, and returns its number. `None` if the store is down.
    pub(crate) fn ask_afresh(&mut self, now: Time) -> Option<Asking> {
        let health = self.membership.health();
        self.note_hold(now);
        let asking = Asking { exchange: self.begun + 1, timeout: answer_timeout(health) };
        (health.phase != Phase::Down).then_some(asking)
    }

    pub(crate) fn has_answered(&self, asking: &Asking) -> bool {
        self.answered >= asking.exchange
    }

    /// True if the store knows all that this member does, so that it can be read there again.
    pub(crate) fn is_stored(&self) -> bool {
        !self.record.has_unsent() && !self.is_degraded()
    }

    pub(crate) fn has_spending(&self) -> bool {
        self.record.has_spending()
    }

    fn add(&mut self, cost: i64, top_up: i64, now: Time) {
        let at = self.membership.now(now).store;
        self.record.advance(at);
        self.record.spend(at, |counter| if counter.unit == "cost" { cost } else { top_up });
        self.membership.note_release(now);
    }

    /// The fleet's count as last seen, with what this process has added since.
    fn total(&self, counter: usize) -> u64 {
        let counter = &self.record.counters[counter];
        (counter.fleet.used + counter.unsent()) as u64
    }

    fn limit_with_top_ups(&self) -> u64 {
        self.limit.saturating_add(self.total(TOP_UPS))
    }

    /// The next exchange, if one is due. `waiting` has what the first calls in the queue would hold.
    pub(crate) fn prepare(&mut self, held: Held, waiting: &[u64], now: Time) -> Step<()> {
        let (health, now) = (self.membership.health(), self.membership.now(now));
        self.record.advance(now.store);
        let claims = if self.can_claim(held, health, now.local) { waiting } else { &[] };
        let needs = Needs {
            is_due: !claims.is_empty() || self.record.has_unsent(),
            is_busy: held.calls > 0 || !waiting.is_empty(),
            holds: held.amount > 0,
            has_spent: self.record.has_spending(),
        };
        if let Some(rest) = self.membership.rest(health, &needs, now.local) {
            return rest;
        }
        let mut report = self.record.report(now.store);
        if health.outages != self.outages && report.born.is_some() {
            for (told, seen) in report.counters.iter_mut().zip(&self.record.counters) {
                told.at_least = seen.fleet.used;
            }
        }
        report.counters[TOP_UPS].claims = vec![Weight::default(); claims.len()];
        self.begun += 1;
        let counter = &mut report.counters[COST];
        counter.size = self.limit_with_top_ups() as f64;
        counter.held = held_in_full(held.amount);
        counter.claims = claims.iter().copied().map(held_in_full).collect();
        let exchange = self.membership.begin_exchange(now.local);
        Step::Ask(Exchange { claims: claims.len(), reports: vec![report], ..exchange }, ())
    }

    /// Takes in the store's answer to claims for these `amounts`, and holds those that may go.
    pub(crate) fn receive(
        &mut self,
        held: &mut Held,
        exchange: &Exchange,
        amounts: &[u64],
        answer: Option<Answer>,
        now: Time,
    ) -> BudgetAnswer {
        if let Some(answer) = &answer {
            self.record.confirm(exchange, 0, answer);
            self.outages = self.membership.health().outages;
            if !answer.lost.is_empty() {
                self.lost_at = answer.now;
            }
        }
        let Some(answer) = self.membership.end_exchange(answer) else {
            return BudgetAnswer::default();
        };
        (self.seen_at, self.answered) = (Some(now), self.begun);
        let states = answer.records.iter().filter_map(|record| record.counters.get(COST));
        let limit = self.limit_with_top_ups() as f64;
        let counter = &mut self.record.counters[COST];
        let thresholds =
            states.flat_map(|state| counter.passed(state, limit, answer.now)).collect();

        let (health, mut granted) = (self.membership.health(), 0);
        for &amount in amounts.iter().take(answer.granted) {
            let is_sure =
                health.phase == Phase::Sharing || self.has_room_in_share(*held, health, now);
            if !is_sure || self.is_recovering(health, now) {
                // The store must learn that the rest is not held after all.
                self.membership.note_change();
                break;
            }
            held.add(amount);
            granted += 1;
        }
        if !amounts.is_empty() {
            let now = Now { store: answer.now, local: now };
            // A no that went by a lower limit than is now known does not hold.
            let has_risen = limit > exchange.reports[0].counters[COST].size;
            self.membership.note_claims(&answer, granted, |_| (!has_risen).then_some(AllHeld), now);
        }
        BudgetAnswer { granted, thresholds }
    }

    /// True if it is worth asking the store.
    fn can_claim(&mut self, held: Held, health: Health, now: Time) -> bool {
        self.membership.denial_at(now).is_none()
            && !self.is_recovering(health, now)
            && match health.phase {
                Phase::Sharing => true,
                Phase::Resuming => self.has_room_in_share(held, health, now),
                Phase::Down => false,
            }
    }

    /// True while the store's count may lack what other processes have spent.
    fn is_recovering(&self, health: Health, now: Time) -> bool {
        self.membership.now(now).store < self.lost_at.max(health.lost_at) + millis(RECOVERY)
    }

    /// While the store does not know it all, each of the other processes is taken to spend as much,
    /// unseen, as this one does.
    fn has_room_in_share(&mut self, held: Held, health: Health, now: Time) -> bool {
        let balance = self.balance(held, now);
        let unseen = held.amount.saturating_add(self.record.counters[COST].unsent() as u64);
        let by_others = unseen.saturating_mul(health.processes - 1);
        Balance { held: balance.held.saturating_add(by_others), ..balance }.left() > 0
    }
}

fn held_in_full(amount: u64) -> Weight {
    Weight { fixed_hold: amount as f64, ..Weight::default() }
}
