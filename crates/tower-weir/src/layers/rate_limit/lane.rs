//! A lane that many calls share: its state under a lock, its queue, and the permits that it grants.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

use super::common::Common;
use crate::admission::{
    Blocked, Booking, CallEnding, Cause, Demand, LaneState, MAX_TRANSIT, NotUntil, Observation,
    QuotaSet,
};
use crate::call::{Refusal, RefusalKind};
use crate::endpoint::{EntryName, GLOBAL, Idle};
use crate::fleet::{Claim, FleetLane, Receipt, SyncTask, store_is_down};
use crate::provider::{Host, Summary};
use crate::support::clock::Time;
use crate::support::telemetry;
use crate::wait::{Denial, GaveUp, ON_CHANGE, Resource, Turn, WaitQueue};

/// What a refusal tells its caller to wait, if it depends on other calls when there will be room.
const SOON: Duration = Duration::from_secs(1);

pub(super) struct Lane {
    pub(super) name: EntryName,
    /// The model or pool whose limits apply.
    pub(super) model: Option<Box<str>>,
    pub(super) common: Arc<Common>,
    /// A call of this lane has succeeded, so its name is not an invented one.
    pub(super) is_proven: AtomicBool,
    pub(super) queue: WaitQueue<Demand, Permit>,
    state: Mutex<State>,
    /// Set in a fleet.
    sync: Option<Arc<SyncTask>>,
}

pub(super) struct State {
    pub(super) admission: LaneState,
    pub(super) fleet: Option<Box<FleetLane>>,
    last_used: Time,
}

impl Lane {
    pub(super) fn new(
        name: EntryName,
        model: Option<&str>,
        host: &'static Host,
        common: Arc<Common>,
    ) -> Self {
        let Common { settings, tables, global, queues, fleet, clock } = &*common;
        let quotas = QuotaSet::new(tables.lock().limits_of(model), settings.own_alerts(), *clock);
        let admission = if settings.is_inbound {
            LaneState::inbound(quotas, global.clone())
        } else {
            LaneState::outbound(quotas, global.clone(), host)
        };
        let fleet = fleet.clone().map(|it| Box::new(FleetLane::new(it, &name.shown, &admission)));
        Self {
            name,
            model: model.map(Box::from),
            is_proven: false.into(),
            queue: WaitQueue::new(queues.clone()),
            sync: fleet.as_ref().map(|fleet| fleet.task().clone()),
            state: Mutex::new(State { admission, fleet, last_used: clock.now() }),
            common,
        }
    }

    pub(super) fn label(&self) -> &'static str {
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
        let result = self.update(change);
        self.queue.wake();
        result
    }

    /// Books a call if it is next and there is room.
    fn book(&self, state: &mut State, claim: &Claim, turn: Turn) -> Result<Booked, Blocked> {
        let Claim { candidate, rank } = claim;
        state.admission.not_until(candidate).check(candidate.now()).map_err(Blocked::by_lane)?;
        if !turn.is_next {
            let is_asking = state.fleet.as_ref().is_some_and(|fleet| fleet.is_asking());
            let cause = if is_asking { Cause::Store } else { Cause::Queue };
            return Err(Blocked::by_lane(NotUntil::uncertain(ON_CHANGE, cause)));
        }
        match &mut state.fleet {
            None => Ok(Booked { booking: state.admission.book(candidate, *rank)?, receipt: None }),
            Some(fleet) => {
                let granted = fleet.admit(&mut state.admission, claim)?;
                Ok(Booked { booking: granted.booking, receipt: Some(granted.receipt) })
            }
        }
    }

    fn check_size(state: &State, request: &Summary, now: Time) -> Result<(), Refusal> {
        let Some(quota) = state.admission.too_small_for(request, now) else { return Ok(()) };
        let input = request.sure_input;
        let message = format!("an input of {input} tokens can never fit the quota of {quota}");
        Err(Refusal::new(RefusalKind::TooLarge, message))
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
        let booked = self.update(|state, now| {
            // A call that has been let into the queue is not refused for a limit learned since.
            if !turn.is_queued {
                Self::check_size(state, &demand.request, now).map_err(Denial::Refused)?;
            }
            let share = self.common.settings.share_for(turn.rank.priority());
            let candidate = state.admission.candidate(demand, share, now);
            let booked = self.book(state, &Claim { rank: turn.rank, candidate }, turn);
            if turn.is_queued {
                let waits_globally = booked.as_ref().is_err_and(|blocked| blocked.is_global);
                let place = waits_globally.then_some(turn.rank);
                state.admission.stand_in_line(self.queue.driver(), place);
            }
            booked.map_err(|Blocked { not_until, .. }| match (not_until.cause, &state.fleet) {
                (Cause::StoreDown, _) => Denial::Refused(store_is_down()),
                (Cause::Store, Some(it)) => {
                    Denial::Asking { not_until, timeout: it.answer_timeout() }
                }
                _ => Denial::NotYet(not_until),
            })
        });
        if let Some(sync) = &self.sync {
            sync.start(self);
        }
        Ok(Permit::new(self.clone(), booked?, demand.request.clone()))
    }

    fn refusal(&self, why: GaveUp<Cause>) -> Refusal {
        let not_until = match why {
            GaveUp::TooLong(not_until) => not_until,
            GaveUp::Deadline(_) => return Refusal::deadline(),
            GaveUp::Full(bound) => {
                let message = format!("waiting calls fill {bound}");
                return Refusal::new(RefusalKind::QueueFull, message).with_retry_after(SOON);
            }
        };
        let (NotUntil { likely, earliest, cause }, now) = (not_until, self.common.clock.now());
        let depends_on_others = likely == ON_CHANGE || matches!(cause, Cause::Held(_));
        let wait = if depends_on_others {
            earliest.saturating_sub(now).max(SOON)
        } else {
            likely.saturating_sub(now)
        };
        let message = format!("the call cannot wait long enough for {}: {cause}", self.name.shown);
        Refusal::new(RefusalKind::RateLimited, message).with_retry_after(wait)
    }

    /// The provider would count a call that leaves this late in a later window than we have.
    fn has_lapsed(&self, permit: &Permit) -> bool {
        permit.booked_at().is_some_and(|at| self.common.clock.now() > at + MAX_TRANSIT)
    }

    fn on_wait(&self, cause: Cause) {
        tracing::debug!(lane = &*self.name.shown, %cause, "waiting for quota");
    }

    fn on_waited(&self, time: Duration) {
        telemetry::QUEUE_WAIT.record(&[("lane", self.label())], time);
    }

    fn on_empty(&self) {
        self.state.lock().admission.stand_in_line(self.queue.driver(), None);
    }
}

impl Idle for Lane {
    fn idle_since(&self, now: Time) -> Option<Time> {
        let state = self.state.lock();
        (!state.admission.is_needed(now)).then_some(state.last_used)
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
}

impl Permit {
    pub(super) fn new(lane: Arc<Lane>, booked: Booked, request: Arc<Summary>) -> Self {
        Self { lane, request, booked: Some(Box::new(booked)) }
    }

    fn booked_at(&self) -> Option<Time> {
        self.booked.as_ref().map(|booked| booked.booking.estimate.at)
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
            }
            let Some(ending) = ending else { return };
            let spent = state.admission.settle(booking, &self.request, ending, now);
            state.last_used = now;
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
