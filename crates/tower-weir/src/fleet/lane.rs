//! A lane as a member of a fleet.
//!
//! Its queue, its own count and what it learns stay as they are. A call that those would let go
//! must also be granted by the store, or while that is down, fit this process's share.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::membership::{Membership, Needs, answer_timeout};
use super::names::{Fleet, RecordUse};
use super::own_share::OwnShare;
use super::protocol::{
    Answer, ClaimDenial, Exchange, Health, Millis, Phase, RecordKind, RuleTerms,
};
use super::shared_quotas::SharedQuotas;
use super::sync::{Step, SyncTask};
use super::time::{Now, millis};
use crate::admission::rule::{INPUT_SAFETY, OUTPUT_SAFETY};
use crate::admission::{
    Blocked, Booking, Candidate, Cause, Estimate, LaneState, MAX_TRANSIT, NotUntil, Offer, Spent,
};
use crate::call::Priority;
use crate::provider::Unit;
use crate::support::clock::Time;
use crate::support::setting::Share;
use crate::wait::{ON_CHANGE, Rank};

/// The places of the two reports in an exchange.
const OWN: usize = 0;
const GLOBAL: usize = 1;

/// What the lanes of one limiter have in common as members.
pub(crate) struct FleetLimiter {
    fleet: Fleet,
    alert_at: Vec<Share>,
    /// Its lock is taken after a lane's, and before that of the global limits.
    global_share: Mutex<OwnShare>,
}

impl FleetLimiter {
    pub(crate) fn new(fleet: Fleet, alert_at: &[Share]) -> Arc<Self> {
        Arc::new(Self { fleet, alert_at: alert_at.to_vec(), global_share: Mutex::default() })
    }

    /// How long a call may wait for the store's answer, however short its `max_wait`.
    pub(crate) fn answer_timeout(&self) -> Duration {
        answer_timeout(self.fleet.store.0.health())
    }
}

pub(crate) struct FleetLane {
    limiter: Arc<FleetLimiter>,
    membership: Membership<Denied>,
    own: SharedQuotas,
    global: SharedQuotas,
    own_share: OwnShare,
    /// The first call waits for nothing but an answer from the store.
    is_asking: bool,
    /// The store keeps a place in line for the lane, which it must give up if no call needs it.
    is_in_line: bool,
    /// The last pause that the store knows of.
    paused_until: Time,
    /// The same on its clock, since the difference between the clocks wavers.
    paused_until_in_store: Millis,
    round_trip: Duration,
    /// For each unit, what the other processes had spent at the last exchange.
    by_peers: [u64; Unit::ALL.len()],
    _records: Vec<RecordUse>,
}

/// A call that asks the store for room.
#[derive(Clone, Copy)]
pub(crate) struct Claim {
    pub(crate) rank: Rank,
    pub(crate) candidate: Candidate,
}

/// The calls that wait for a lane.
pub(crate) struct Waiting {
    /// The first of them, which have the same priority, up to [`FleetLane::batch`].
    pub(crate) first: Vec<Claim>,
    /// How many have that priority.
    pub(crate) backlog: usize,
}

/// The store's last no. It holds for no call of a higher priority, or with less input.
struct Denied {
    not_until: NotUntil,
    priority: Priority,
    input: u64,
    is_global: bool,
}

/// What the lane remembers of an exchange that is out.
pub(crate) struct Asked {
    claims: Vec<Claim>,
    at: Time,
    health: Health,
    paused_until: Time,
}

/// How a call was booked in the fleet. It must be settled together with its [`Booking`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct Receipt {
    at: Millis,
    /// The outage in which it was booked, if it was.
    outage: Option<u64>,
    by_peers: [u64; Unit::ALL.len()],
}

impl Receipt {
    /// What the other processes had spent when the call was booked.
    pub(crate) fn spent_by_peers(&self, unit: Unit) -> u64 {
        self.by_peers[unit as usize]
    }
}

/// A call that may go.
pub(crate) struct Granted {
    pub(crate) booking: Booking,
    pub(crate) receipt: Receipt,
}

/// Admitting and settling calls.
impl FleetLane {
    pub(crate) fn new(limiter: Arc<FleetLimiter>, name: &str, lane: &LaneState) -> Self {
        let fleet = &limiter.fleet;
        let own_use = fleet.note_use(Some(name), &lane.quotas.limits);
        let global_limits = lane.global.read(|global| global.limits.clone());
        let global_use = global_limits.map(|limits| fleet.note_use(None, &limits));
        Self {
            membership: Membership::new(fleet),
            own: SharedQuotas::new(fleet.record(RecordKind::Lane, Some(name))),
            global: SharedQuotas::new(fleet.record(RecordKind::Global, None)),
            own_share: OwnShare::default(),
            is_asking: false,
            is_in_line: false,
            paused_until: Time::ZERO,
            paused_until_in_store: 0.0,
            round_trip: Duration::ZERO,
            by_peers: Default::default(),
            _records: global_use.into_iter().chain([own_use]).collect(),
            limiter,
        }
    }

    pub(crate) fn task(&self) -> &Arc<SyncTask> {
        &self.membership.task
    }

    /// How many calls the next exchange may claim.
    pub(crate) fn batch(&self) -> usize {
        self.membership.batch
    }

    /// True if the first call waits for nothing but an answer from the store.
    pub(crate) fn is_asking(&self) -> bool {
        self.is_asking
    }

    /// True unless all goes by the store, so that the lane must look at its queue now and then.
    pub(crate) fn is_degraded(&self) -> bool {
        self.membership.health().phase != Phase::Sharing
    }

    /// Corrects what the lane's own count offers a call, by what is known of the fleet.
    pub(crate) fn correct(&mut self, offer: Offer, lane: &LaneState, claim: &Claim) -> Offer {
        let by_share = self.share_not_until(lane, &claim.candidate, self.membership.health());
        let by_store = self.denial_for(claim).unwrap_or(NotUntil::NOW);
        let room = self.own.room(self.membership.now(claim.candidate.now()).store);
        Offer {
            not_until: offer.not_until.and(by_share).and(by_store),
            room: offer.room.into_iter().chain(room).reduce(f64::min),
            ..offer
        }
    }

    /// Another call than before wants to claim.
    pub(crate) fn note_waiting(&mut self, now: Time) {
        self.membership.note_call(now);
        self.membership.task.wake();
    }

    /// Goes on with a call that is next, and that the lane's own count has room for. It is booked
    /// here only while the store is down. Otherwise it must wait for [`receive`](Self::receive).
    pub(crate) fn admit(
        &mut self,
        lane: &mut LaneState,
        claim: &Claim,
    ) -> Result<Granted, Blocked> {
        let (candidate, health) = (&claim.candidate, self.membership.health());
        let now = candidate.now();
        self.membership.note_call(now);
        lane.check_global(candidate, claim.rank)?;
        let by_share = self.share_not_until(lane, candidate, health);
        let not_until = match health.phase {
            Phase::Down if health.refuses => NotUntil::uncertain(ON_CHANGE, Cause::StoreDown),
            _ if by_share.likely > now => by_share,
            Phase::Down => return self.book_without_store(lane, claim, health),
            Phase::Sharing | Phase::Resuming => self.denial_for(claim).unwrap_or_else(|| {
                self.membership.task.wake();
                NotUntil::uncertain(ON_CHANGE, Cause::Store)
            }),
        };
        self.is_asking = matches!(not_until.cause, Cause::Store);
        // Of the lanes that wait for the global limits, only the first in line asks the store.
        let is_global = health.phase == Phase::Sharing
            && self.membership.last_denial().is_some_and(|denied| denied.is_global);
        Err(Blocked { not_until, is_global })
    }

    /// Notes how a call has ended, for the next exchange to tell the store.
    pub(crate) fn settle(&mut self, booking: &Booking, receipt: &Receipt, spent: Spent, now: Time) {
        let span = receipt.at..self.membership.now(now).store;
        let in_global = booking.global_estimate();
        self.own.settle(&booking.estimate, spent, span.clone());
        if let Some(estimate) = &in_global {
            self.global.settle(estimate, spent, span);
        }
        if let Some(outage) = receipt.outage {
            self.own_share.settle(outage, &booking.estimate, spent, now);
            if let Some(estimate) = &in_global {
                self.limiter.global_share.lock().settle(outage, estimate, spent, now);
            }
        }
        if self.own.counts_in_flight() || self.global.counts_in_flight() || spent == Spent::Nothing
        {
            self.membership.note_release(now);
        } else if spent == Spent::Request {
            // A call that was turned away may have paused the lane.
            self.membership.task.wake();
        }
    }

    /// The store's last no, if it holds for this call too.
    fn denial_for(&self, claim: &Claim) -> Option<NotUntil> {
        let denied = self.membership.denial_at(claim.candidate.now())?;
        let applies = claim.rank.priority() <= denied.priority
            && claim.candidate.estimate.forecast.input >= denied.input;
        applies.then_some(denied.not_until)
    }

    /// When a call fits this process's share, which binds until sharing has fully resumed.
    fn share_not_until(&mut self, lane: &LaneState, call: &Candidate, health: Health) -> NotUntil {
        if health.phase == Phase::Sharing {
            return NotUntil::NOW;
        }
        let now = self.membership.now(call.now());
        let mut global_share = self.limiter.global_share.lock();
        let global = lane
            .global
            .read(|whole| global_share.not_until(whole, &call.under(&whole.limits), health, now));
        let own = self.own_share.not_until(&lane.quotas, call, health, now);
        own.and(global.unwrap_or(NotUntil::NOW))
    }

    /// Books a call of which the store will hear only once it is back.
    fn book_without_store(
        &mut self,
        lane: &mut LaneState,
        claim: &Claim,
        health: Health,
    ) -> Result<Granted, Blocked> {
        let now = self.membership.now(claim.candidate.now());
        self.is_asking = false;
        self.follow(lane, now);
        let granted = self.book(lane, claim, health, now.store)?;
        self.own.spend_upfront(&granted.booking.estimate, now.store);
        if let Some(estimate) = granted.booking.global_estimate() {
            self.global.spend_upfront(&estimate, now.store);
        }
        self.membership.note_change();
        Ok(granted)
    }

    /// Books a call in the lane, among the member's calls in flight, and in the share if that binds.
    fn book(
        &mut self,
        lane: &mut LaneState,
        claim: &Claim,
        health: Health,
        at: Millis,
    ) -> Result<Granted, Blocked> {
        let booking = lane.book(&claim.candidate, claim.rank)?;
        let outage = (health.phase != Phase::Sharing).then_some(health.outages);
        self.own.begin(&booking.estimate);
        if let Some(outage) = outage {
            self.own_share.book(outage, &booking.estimate);
        }
        if let Some(estimate) = booking.global_estimate() {
            self.global.begin(&estimate);
            if let Some(outage) = outage {
                self.limiter.global_share.lock().book(outage, &estimate);
            }
        }
        let receipt = Receipt { at, outage, by_peers: self.by_peers };
        Ok(Granted { booking, receipt })
    }

    /// Brings the shared counters in line with the lane's quotas.
    fn follow(&mut self, lane: &LaneState, now: Now) {
        let alert_at = &self.limiter.alert_at;
        self.own.follow(&lane.quotas, alert_at, |state| state.counter.used(now.local), now.store);
        // Every lane would tell the store of the same spending, so none does.
        lane.global.read(|global| self.global.follow(global, alert_at, |_| 0, now.store));
    }
}

/// Exchanges with the store.
impl FleetLane {
    /// The next exchange, if one is due.
    pub(crate) fn prepare(&mut self, lane: &LaneState, waiting: Waiting, now: Time) -> Step<Asked> {
        let (health, now) = (self.membership.health(), self.membership.now(now));
        let is_any_waiting = !waiting.first.is_empty();
        let can_claim = health.phase != Phase::Down
            && waiting.first.first().is_some_and(|first| self.has_room_for(lane, first, health));
        let claims = if can_claim { waiting.first } else { Vec::new() };
        let must_ask = claims.first().is_some_and(|first| self.denial_for(first).is_none());
        // A call that is about to join an empty queue may have just been told that it is asking.
        if is_any_waiting {
            self.is_asking = must_ask;
        }
        if health.phase == Phase::Sharing && is_any_waiting && !can_claim {
            self.membership.batch = 1;
        }

        self.follow(lane, now);
        let paused_until = lane.paused_until();
        let has_paused = paused_until > self.paused_until.max(now.local);
        let in_use = [Some(&self.own), lane.global.is_limited().then_some(&self.global)];
        let in_use = || in_use.iter().flatten();
        let needs = Needs {
            is_due: must_ask
                || has_paused
                || (self.is_in_line && !can_claim)
                || in_use().any(|quotas| quotas.record.has_unsent()),
            is_busy: lane.quotas.in_flight.calls() > 0 || is_any_waiting,
            holds: in_use().any(|quotas| quotas.holds()),
            has_spent: in_use().any(|quotas| quotas.record.has_spending()),
        };
        if let Some(rest) = self.membership.rest(health, &needs, now.local) {
            return rest;
        }

        let mut exchange = self.exchange_for(lane, &claims, now);
        exchange.backlog = if can_claim { waiting.backlog.max(claims.len()) } else { 0 };
        exchange.reports[OWN].paused_until = has_paused.then(|| now.to_store(paused_until));
        Step::Ask(exchange, Asked { claims, at: now.local, health, paused_until })
    }

    /// Takes in the store's answer. Returns the calls that may go, each with what `take_waiter`
    /// has taken out of the queue for it. That gives `None` for a call that has left.
    pub(crate) fn receive<W>(
        &mut self,
        lane: &mut LaneState,
        exchange: &Exchange,
        asked: &Asked,
        answer: Option<Answer>,
        mut take_waiter: impl FnMut(Rank) -> Option<W>,
        now: Time,
    ) -> Vec<(W, Granted)> {
        self.round_trip = now - asked.at;
        if let Some(answer) = &answer {
            self.own.record.confirm(exchange, OWN, answer);
            self.global.record.confirm(exchange, GLOBAL, answer);
        }
        let Some(answer) = self.membership.end_exchange(answer) else { return Vec::new() };
        let now = Now { store: answer.now, local: now };
        self.learn_from(lane, &answer, now);
        self.paused_until = self.paused_until.max(asked.paused_until);
        self.is_in_line = exchange.backlog > answer.granted;
        if asked.claims.is_empty() {
            return Vec::new();
        }

        let mut granted = Vec::new();
        for claim in asked.claims.iter().take(answer.granted) {
            let claim = Claim { candidate: claim.candidate.at(now.local), ..*claim };
            // The call may have left, or the lane may have been paused, while the exchange was out.
            let has_room = self.has_room_for(lane, &claim, asked.health);
            let call = has_room.then(|| take_waiter(claim.rank)).flatten().and_then(|waiter| {
                Some((waiter, self.book(lane, &claim, asked.health, now.store).ok()?))
            });
            match call {
                Some(call) => granted.push(call),
                None => self.give_back(lane, &claim.candidate.estimate, exchange, now.store),
            }
        }
        let denied = answer.denial.as_ref().zip(asked.claims.get(answer.granted));
        let denied = denied.map(|(denial, claim)| self.denied(denial, claim, now));
        self.is_asking &= denied.is_none();
        self.membership.note_claims(&answer, granted.len(), |_| denied, now);
        granted
    }

    /// True if nothing but the store can hold a call back. The lane's configured limits are left to
    /// that, so that a lane which has filled them keeps its place in the store's line.
    fn has_room_for(&mut self, lane: &LaneState, claim: &Claim, health: Health) -> bool {
        let candidate = &claim.candidate;
        let by_share = self.share_not_until(lane, candidate, health);
        lane.learned_not_until(candidate).and(by_share).likely <= candidate.now()
            && lane.check_global(candidate, claim.rank).is_ok()
    }

    fn exchange_for(&mut self, lane: &LaneState, claims: &[Claim], now: Now) -> Exchange {
        let mut exchange = self.membership.begin_exchange(now.local);
        let mut share = 1.0;
        if let Some(first) = claims.first() {
            exchange.claims = claims.len();
            exchange.priority = first.rank.priority().get();
            exchange.terms = rule_terms(&first.candidate, self.round_trip);
            share = first.candidate.share;
        }
        let calls: Vec<_> = claims.iter().map(|claim| claim.candidate.estimate).collect();
        exchange.reports.push(self.own.report(&lane.quotas, &calls, share, now));
        exchange.reports.extend(lane.global.read(|global| {
            // The limits may have changed since they were last followed.
            self.global.follow(global, &self.limiter.alert_at, |_| 0, now.store);
            self.global.report(global, &calls, share, now)
        }));
        exchange
    }

    /// Takes in the state of the fleet.
    fn learn_from(&mut self, lane: &mut LaneState, answer: &Answer, now: Now) {
        if let Some(own) = answer.records.get(OWN) {
            self.own_share.note(&self.own.record);
            lane.quotas.crossings.extend(self.own.crossings(&own.counters, now.store));
            self.by_peers = Unit::ALL.map(|unit| self.own.spent_by_peers(&lane.quotas, unit));
            if own.paused_until > now.store.max(self.paused_until_in_store) {
                self.paused_until_in_store = own.paused_until;
                self.paused_until = now.to_local(own.paused_until);
                lane.pause_until(self.paused_until);
            }
        }
        if let Some(global) = answer.records.get(GLOBAL) {
            self.limiter.global_share.lock().note(&self.global.record);
            lane.global.add_crossings(self.global.crossings(&global.counters, now.store));
        }
    }

    /// Returns what the store has booked for a call that will not use it.
    fn give_back(&mut self, lane: &LaneState, call: &Estimate, exchange: &Exchange, at: Millis) {
        self.own.refund_upfront(call, at);
        if exchange.reports.len() > GLOBAL
            && let Some(call) = lane.global.read(|global| call.under(&global.limits))
        {
            self.global.refund_upfront(&call, at);
        }
        self.membership.note_change();
    }

    fn denied(&self, denial: &ClaimDenial, claim: &Claim, now: Now) -> Denied {
        let is_global = denial.record == GLOBAL;
        let cause = match denial {
            ClaimDenial { counter: None, likely: Some(_), .. } => Cause::Throttled,
            _ if is_global => self.global.cause(denial.counter),
            _ => self.own.cause(denial.counter),
        };
        let likely = denial.likely.map_or(ON_CHANGE, |time| now.to_local(time));
        let is_by_size = matches!(cause, Cause::Quota(quota) if quota.unit != Unit::Requests);
        Denied {
            not_until: NotUntil { likely, earliest: now.to_local(denial.earliest), cause },
            priority: claim.rank.priority(),
            input: if is_by_size { claim.candidate.estimate.forecast.input } else { 0 },
            is_global,
        }
    }
}

/// A call is booked when the store grants it, so the answer's way back is part of its transit.
fn rule_terms(candidate: &Candidate, round_trip: Duration) -> RuleTerms {
    let transit = match candidate.transit {
        Duration::ZERO => Duration::ZERO,
        transit => (transit + round_trip).min(MAX_TRANSIT),
    };
    RuleTerms {
        transit: millis(transit),
        duration: millis(candidate.estimate.forecast.duration),
        input_safety: INPUT_SAFETY,
        output_safety: OUTPUT_SAFETY,
    }
}
