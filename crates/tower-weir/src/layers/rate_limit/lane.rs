//! A lane that many calls share: its state under a lock, its queue, and the permits that it grants.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

use super::common::Common;
use super::line::{Line, Place};
use super::refusal::refusal_for;
use crate::admission::{
    Blocked, Booking, CallEnding, Cause, Credentials, DEFAULT_PREFIXES, Demand, LaneState, Limits,
    MAX_TRANSIT, NotUntil, Observation, Offer, PromptCache, Scarce, Scarcity,
};
use crate::call::{MemberState, Refusal, RefusalKind};
use crate::endpoint::{EntryName, GLOBAL, Idle};
use crate::fleet::{Claim, FleetLane, Receipt, SyncTask};
use crate::provider::{Host, Summary, Verdict};
use crate::support::clock::Time;
use crate::support::telemetry;
use crate::wait::{
    Charged, Denial, GaveUp, ON_CHANGE, PendingCharge, Rank, Resource, Turn, WaitQueue,
};

/// A model that answers keeps its lane for this long after a call, even in a full table. Otherwise
/// invented names could take its place between two calls, and it would share their lane and pauses.
const IN_USE_FOR: Duration = Duration::from_secs(60);

pub(super) struct Lane {
    pub(super) name: EntryName,
    /// The model or pool whose limits apply.
    model: Option<Box<str>>,
    pub(super) common: Arc<Common>,
    /// A call of this lane has succeeded, so its name is not an invented one.
    pub(super) is_proven: AtomicBool,
    pub(super) queue: WaitQueue<Demand, Permit>,
    pub(super) host: &'static Host,
    /// It is never locked together with `state`.
    pub(super) credentials: Mutex<Credentials<Arc<Self>>>,
    state: Mutex<State>,
    /// The version of its member's settings that it has taken on.
    member_version: AtomicU64,
    /// Set in a fleet.
    sync: Option<Arc<SyncTask>>,
}

pub(super) struct State {
    pub(super) admission: LaneState,
    pub(super) fleet: Option<Box<FleetLane>>,
    pub(super) groups: Line<Permit>,
    /// What its member has of its own, if it is a member's lane.
    member_limits: Option<Box<Limits>>,
    /// Every call so far was turned away as the caller's error, as those to an unknown model are.
    has_only_rejections: bool,
    last_used: Time,
}

impl Lane {
    pub(super) fn new(
        name: EntryName,
        model: Option<&str>,
        member: Option<&MemberState>,
        host: &'static Host,
        common: Arc<Common>,
    ) -> Self {
        let Common { settings, tables, global, queues, fleet, clock, .. } = &*common;
        let member_version = member.map_or(0, MemberState::version).into();
        let member_limits = member.and_then(MemberState::setting::<Limits>).map(Box::new);
        let limits = tables.lock().limits_with(member_limits.as_deref(), model);
        let mut quotas = settings.quota_set(limits, *clock);
        quotas.is_shared = fleet.is_some();
        let mut admission = if settings.is_inbound {
            LaneState::inbound(quotas, global.clone())
        } else {
            LaneState::outbound(quotas, global.clone(), host)
        };
        admission.prompts = PromptCache::new(settings.max_prefixes.unwrap_or(DEFAULT_PREFIXES));
        let fleet = fleet.clone().map(|it| Box::new(FleetLane::new(it, &name.shown, &admission)));
        Self {
            name,
            model: model.map(Box::from),
            is_proven: false.into(),
            host,
            credentials: Mutex::default(),
            queue: WaitQueue::new(queues.clone()),
            sync: fleet.as_ref().map(|fleet| fleet.task().clone()),
            state: Mutex::new(State {
                admission,
                fleet,
                groups: Line::new(),
                member_limits,
                has_only_rejections: true,
                last_used: clock.now(),
            }),
            member_version,
            common,
        }
    }

    pub(super) fn label(&self) -> &'static str {
        // A label for each tenant would leave none for the models.
        if self.common.settings.is_of_plans {
            return "(plan)";
        }
        telemetry::label(&self.name.shown, self.is_proven.load(Relaxed))
    }

    /// Runs `change` under the lock, and then raises the alerts that it has caused.
    pub(super) fn update<T>(&self, change: impl FnOnce(&mut State, Time) -> T) -> T {
        let Common { settings, clock, global, .. } = &*self.common;
        let mut state = self.state.lock();
        let result = change(&mut state, clock.now());
        if settings.alert_at.is_empty() {
            return result;
        }
        let own = std::mem::take(&mut state.admission.quotas.crossings);
        drop(state);
        for crossing in own {
            crossing.raise(&self.name, settings.on_alert.as_ref());
        }
        for crossing in global.take_crossings() {
            let name = EntryName { shown: GLOBAL.into(), key: GLOBAL.into() };
            crossing.raise(&name, settings.on_alert.as_ref());
        }
        result
    }

    /// Like [`Self::update`], for a change that may let a waiting call go.
    pub(super) fn release<T>(&self, change: impl FnOnce(&mut State, Time) -> T) -> T {
        let result = self.update(|state, now| {
            let result = change(state, now);
            state.groups.wake();
            result
        });
        self.queue.wake();
        result
    }

    /// Takes on the limits that are now in force.
    pub(super) fn reconfigure(&self) {
        self.release(|state, now| {
            let (own, model) = (state.member_limits.as_deref(), self.model.as_deref());
            let limits = self.common.tables.lock().limits_with(own, model);
            state.admission.quotas.configure(limits, now);
        });
    }

    /// Takes on the limits of the member whose lane this is, if they have changed.
    pub(super) fn follow(&self, member: &MemberState) {
        let version = member.version();
        if self.member_version.load(Relaxed) != version {
            self.state.lock().member_limits = member.setting::<Limits>().map(Box::new);
            self.reconfigure();
            self.member_version.store(version, Relaxed);
        }
    }

    /// Gives a tenant's lane the limits of its plan.
    pub(super) fn set_own_limits(&self, limits: Limits) {
        self.release(|state, now| state.admission.quotas.configure(limits, now));
    }

    /// True in a fleet.
    pub(super) fn is_shared(&self) -> bool {
        self.sync.is_some()
    }

    /// What the lane could do for a call of this rank. This books nothing.
    pub(super) fn offer(&self, demand: &Demand, rank: Rank) -> Result<Offer, Refusal> {
        self.update(|state, now| {
            Self::check_size(state, &demand.request, now)?;
            let claim = self.claim(state, demand, rank, now);
            let admission = &state.admission;
            let is_next = self.queue.is_ahead_of_all(rank) && !state.groups.has_ahead_of(rank);
            let prompt = demand.request.prefixes.as_deref();
            let offer = Offer {
                not_until: admission.not_until(&claim.candidate),
                seen: prompt.map(|prompt| admission.prompts.seen(prompt, now)).unwrap_or_default(),
                room: admission.quotas.room(now),
                in_flight: admission.quotas.in_flight.calls(),
                last_turn: 0,
            };
            let offer = match &mut state.fleet {
                Some(fleet) => fleet.correct(offer, &state.admission, &claim),
                None => offer,
            };
            let must_wait_anyway = is_next || offer.not_until.likely > now;
            Ok(if must_wait_anyway {
                offer
            } else {
                Offer { not_until: state.behind_others(), ..offer }
            })
        })
    }

    /// Books a call if it is next and there is room.
    pub(super) fn book(self: &Arc<Self>, demand: &Demand, turn: Turn) -> Result<Permit, Denied> {
        let booked = self.update(|state, now| {
            // A call that has been let into the queue is not refused for a limit learned since.
            if !turn.is_queued {
                Self::check_size(state, &demand.request, now).map_err(Denied::refused)?;
            }
            let claim = self.claim(state, demand, turn.rank, now);
            let booked = state.book(&claim, turn.is_next && !state.groups.has_ahead_of(turn.rank));
            if let Some(blocked) = booked.as_ref().err().filter(|_| turn.is_next) {
                state.admission.note_blocked(blocked);
            }
            if turn.is_queued {
                let waits_globally = booked.as_ref().is_err_and(|blocked| blocked.is_global);
                let place = waits_globally.then_some(turn.rank);
                state.admission.stand_in_line(self.queue.driver(), place);
                if booked.is_err() {
                    self.queue.note_common_wait(waits_globally);
                }
                // The call that the groups stood behind may have gone.
                state.groups.wake();
            }
            booked.map_err(|Blocked { not_until, is_global }| Denied {
                denial: self.common.denial(not_until),
                is_global,
            })
        });
        if let Some(sync) = &self.sync {
            sync.start(self);
        }
        Ok(Permit::new(self.clone(), booked?, demand.request.clone()))
    }

    pub(super) fn claim(&self, state: &State, demand: &Demand, rank: Rank, now: Time) -> Claim {
        let share = self.common.settings.share_for(rank.priority());
        Claim { rank, candidate: state.admission.candidate(demand, share, now) }
    }

    /// The provider is about to cache this request's prompt.
    pub(super) fn note_prompt(&self, request: &Summary) {
        if let Some(prompt) = &request.prefixes {
            self.update(|state, now| state.admission.prompts.note_sent(prompt, now));
        }
    }

    /// Puts a group's first call in the lane's line. Returns false if it is there already.
    pub(super) fn join_line(self: &Arc<Self>, place: Place<Permit>) -> bool {
        let is_new = self.update(|state, now| {
            let is_new = state.groups.join(place);
            if let Some(fleet) = state.fleet.as_mut().filter(|_| is_new) {
                fleet.note_waiting(now);
            }
            is_new
        });
        if let Some(sync) = &self.sync {
            sync.start(self);
        }
        is_new
    }

    pub(super) fn leave_line(&self, rank: Rank) {
        self.release(|state, _| drop(state.groups.take(rank)));
    }

    fn check_size(state: &State, request: &Summary, now: Time) -> Result<(), Refusal> {
        let Some(quota) = state.admission.too_small_for(request, now) else { return Ok(()) };
        let input = request.sure_input;
        let message = format!("an input of {input} tokens can never fit the quota of {quota}");
        Err(Refusal::new(RefusalKind::TooLarge, message))
    }
}

impl State {
    fn book(&mut self, claim: &Claim, is_next: bool) -> Result<Booked, Blocked> {
        let Claim { candidate, rank } = claim;
        self.admission.not_until(candidate).check(candidate.now()).map_err(Blocked::by_lane)?;
        if !is_next {
            return Err(Blocked::by_lane(self.behind_others()));
        }
        match &mut self.fleet {
            None => Ok(Booked { booking: self.admission.book(candidate, *rank)?, receipt: None }),
            Some(fleet) => {
                let granted = fleet.admit(&mut self.admission, claim)?;
                Ok(Booked { booking: granted.booking, receipt: Some(granted.receipt) })
            }
        }
    }

    /// For a call that only the calls ahead of it hold back.
    fn behind_others(&self) -> NotUntil {
        let is_asking = self.fleet.as_ref().is_some_and(|fleet| fleet.is_asking());
        NotUntil::uncertain(ON_CHANGE, if is_asking { Cause::Store } else { Cause::Queue })
    }
}

/// Why a lane has not booked a call.
pub(super) struct Denied {
    pub(super) denial: Denial<Cause>,
    /// The call waits only for the global limits.
    pub(super) is_global: bool,
}

impl Denied {
    fn refused(refusal: Refusal) -> Self {
        Self { denial: Denial::Refused(refusal), is_global: false }
    }
}

impl Resource for Lane {
    type Need = Demand;
    type Grant = Permit;
    type Cause = Cause;

    fn queue(&self) -> &WaitQueue<Demand, Permit> {
        &self.queue
    }

    fn try_grant(self: &Arc<Self>, demand: &Demand, turn: Turn) -> Result<Permit, Denial<Cause>> {
        self.book(demand, turn).map_err(|denied| denied.denial)
    }

    fn charge(&self, permit: &mut Permit, pending: PendingCharge) {
        permit.charge(pending, None);
    }

    fn refusal(&self, why: GaveUp<Cause>) -> Refusal {
        let is_of_plan = self.common.settings.is_of_plans;
        refusal_for(
            if is_of_plan { "the tenant's plan" } else { &self.name.shown },
            why,
            self.common.clock.now(),
        )
    }

    fn time_needed(&self, _: &Demand) -> Duration {
        self.state.lock().admission.quotas.slow_duration()
    }

    fn has_lapsed(&self, permit: &Permit) -> bool {
        permit.has_lapsed()
    }

    fn on_wait(&self, cause: Cause) {
        tracing::debug!(lane = &*self.name.shown, %cause, "waiting for quota");
    }

    fn on_waited(&self, time: Duration) {
        telemetry::QUEUE_WAIT.record(&[("lane", self.label())], time);
    }

    fn on_empty(&self) {
        let mut state = self.state.lock();
        state.admission.stand_in_line(self.queue.driver(), None);
        state.groups.wake();
    }
}

impl Idle for Lane {
    fn idle_since(&self, now: Time) -> Option<Time> {
        let state = self.state.lock();
        let settings = &self.common.settings;
        let is_of_a_model = settings.key.is_none() && !settings.is_of_plans;
        // A model that has never answered may be an invented one. What was spent on it must not
        // keep its lane for a day, or a few thousand such names would fill the table.
        if is_of_a_model && state.has_only_rejections {
            return Some(state.last_used);
        }
        let is_in_use = is_of_a_model && now < state.last_used + IN_USE_FOR;
        (!is_in_use && !state.admission.is_needed(now)).then_some(state.last_used)
    }
}

/// What has been booked for a call, here and in the fleet.
pub(super) struct Booked {
    pub(super) booking: Booking,
    pub(super) receipt: Option<Receipt>,
}

/// Leave for one attempt to go. Dropping it unsettled gives back all that was booked.
pub(super) struct Permit {
    pub(super) lane: Arc<Lane>,
    pub(super) request: Arc<Summary>,
    /// `None` once it is settled. It is boxed, so that a call that waits does not carry its size.
    booked: Option<Box<Booked>>,
    share: Option<Box<TenantShare>>,
}

/// What a call has added to its tenant's share, and in which terms.
struct TenantShare {
    charged: Charged,
    scarcity: Scarcity,
}

impl Permit {
    pub(super) fn new(lane: Arc<Lane>, booked: Booked, request: Arc<Summary>) -> Self {
        Self { lane, request, booked: Some(Box::new(booked)), share: None }
    }

    /// Counts the call toward its tenant's share, by its estimate until it has ended. A call that
    /// has waited for a group is counted in what is scarce there.
    pub(super) fn charge(&mut self, pending: PendingCharge, in_group: Option<Scarce>) {
        let Some(booked) = &self.booked else { return };
        let scarcity = self.lane.state.lock().admission.scarcity(in_group);
        let charged = pending.charge(scarcity.expected_costs(&booked.booking.estimate));
        self.share = Some(Box::new(TenantShare { charged, scarcity }));
    }

    /// The provider would count a call that leaves this late in a later window than we have.
    pub(super) fn has_lapsed(&self) -> bool {
        let booked_at = self.booked.as_ref().map(|booked| booked.booking.estimate.at);
        booked_at.is_some_and(|at| self.lane.common.clock.now() > at + MAX_TRANSIT)
    }

    /// `None` once it is settled.
    pub(super) fn booking(&self) -> Option<&Booking> {
        self.booked.as_deref().map(|booked| &booked.booking)
    }

    /// Tells the lane what a response has shown, or how the call has ended, or both at once.
    pub(super) fn report(&mut self, seen: Option<&Observation>, ending: Option<CallEnding<'_>>) {
        let settled = self.booked.take_if(|_| ending.is_some());
        let Some(Booked { booking, receipt }) = settled.as_deref().or(self.booked.as_deref())
        else {
            return;
        };
        self.lane.release(|state, now| {
            if let Some(seen) = seen {
                let by_peers = |unit| receipt.map_or(0, |receipt| receipt.spent_by_peers(unit));
                state.admission.observe(booking, seen, by_peers, now);
                if seen.verdict == Verdict::Success {
                    state.admission.note_answered(booking, &self.request, now);
                }
            }
            let Some(ending) = ending else { return };
            let spent = state.admission.settle(booking, &self.request, ending, now);
            state.last_used = now;
            if let Some(TenantShare { charged, scarcity }) = self.share.as_deref() {
                let took = now.saturating_sub(booking.estimate.at);
                charged.correct(scarcity.real_costs(&booking.estimate, spent, took));
            }
            state.has_only_rejections &= match ending {
                CallEnding::Answered(ending) => ending.verdict == Verdict::CallerError,
                other => matches!(other, CallEnding::Unsent),
            };
            if let (Some(fleet), Some(receipt)) = (&mut state.fleet, receipt) {
                fleet.settle(booking, receipt, spent, now);
            }
        });
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.report(None, Some(CallEnding::Unsent));
    }
}
