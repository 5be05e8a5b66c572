//! One call's dealings with what its lane knows of its credential.
//!
//! `admission/credentials` decides. This takes a call through its credential's own lane, if there is
//! one, and then through the shared lane, and gives each answer to the lanes that it is about.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::common::MAX_CLOSED;
use super::lane::{Lane, Permit};
use crate::admission::{Applies, CallEnding, Demand, Observation, Path, Source, UNCONFIRMED_PAUSE};
use crate::call::{Call, CallerId, CredentialId, Refusal, RefusalKind};
use crate::endpoint::EntryName;
use crate::provider::{Judgement, Refund};
use crate::support::clock::Time;
use crate::wait::{self, WaitRules};

/// The credential with which a call would use a lane.
#[derive(Clone, Copy)]
pub(super) struct LaneUser {
    pub(super) credential: CredentialId,
    /// False if the lane is this credential's alone. That then needs an exception only for a pause so
    /// long that it must be tested.
    pub(super) shares_lane: bool,
}

impl LaneUser {
    /// Tells the lane that a call has come, which frees that call of what is another credential's.
    pub(super) fn announce(self, lane: &Lane, demand: &Demand, now: Time) {
        if !self.shares_lane {
            return;
        }
        let source = lane.credentials.lock().note_call(self.credential, now);
        if let Some(source) = source {
            hand_back(lane, source, demand);
        }
    }
}

/// Who makes an attempt, and its permit from that credential's own lane.
pub(super) struct Sender {
    caller: CallerId,
    user: LaneUser,
    /// False if the credential is added below the layers, so that callers cannot be told apart.
    is_known: bool,
    is_probe: bool,
    own: Option<Permit>,
}

impl Sender {
    pub(super) fn of(call: &Call, shares_lane: bool) -> Self {
        Self {
            caller: call.caller(),
            user: LaneUser { credential: call.credential_id(), shares_lane },
            is_known: call.credential().is_some(),
            is_probe: false,
            own: None,
        }
    }

    /// For an attempt that the queue of its group has admitted, and that passes no own lane.
    pub(super) fn of_member(attempt: &Call, user: LaneUser, is_probe: bool) -> Self {
        Self { user, is_probe, ..Self::of(attempt, user.shares_lane) }
    }

    /// Refuses the call if the provider keeps rejecting its credential, unless a probe is due.
    pub(super) fn check_rejections(&self, lane: &Lane, now: Time) -> Result<(), Refusal> {
        let Some(wait) = lane.credentials.lock().refuses(self.caller, now) else { return Ok(()) };
        let message = "the provider keeps rejecting this credential";
        Err(Refusal::new(RefusalKind::CredentialRejected, message).with_retry_after(wait))
    }

    /// Waits until the call may go, and returns its permit from the shared `lane`.
    pub(super) async fn admit(
        &mut self,
        lane: &Arc<Lane>,
        call: &Call,
        demand: Demand,
        mut rules: WaitRules,
    ) -> Result<Permit, Refusal> {
        loop {
            let began = Instant::now();
            let own_lane = self.arrive(lane, &demand, lane.common.clock.time_of(began))?;
            if let Some(own_lane) = &own_lane {
                let waiting = Box::pin(wait::acquire(own_lane, call, demand.clone(), rules));
                self.own = Some(waiting.await?);
            }
            let left = rules.max_wait.map(|max_wait| max_wait.saturating_sub(began.elapsed()));
            let shared_rules = WaitRules { max_wait: left, ..rules };
            let permit = wait::acquire(lane, call, demand.clone(), shared_rules).await?;
            // The credential may have been paused while the call stood in the shared queue.
            if !self.is_held_back(lane) {
                return Ok(permit);
            }
            self.own = None;
            rules.max_wait = rules.max_wait.map(|it| it.saturating_sub(began.elapsed()));
        }
    }

    /// The own lane that the call must pass first, if any.
    fn arrive(
        &mut self,
        lane: &Lane,
        demand: &Demand,
        now: Time,
    ) -> Result<Option<Arc<Lane>>, Refusal> {
        self.check_rejections(lane, now)?;
        self.user.announce(lane, demand, now);
        let path = lane.credentials.lock().path_for(self.user.credential, now);
        self.is_probe = matches!(path, Path::Probe);
        Ok(if let Path::Own(own_lane) = path { Some(own_lane) } else { None })
    }

    fn is_held_back(&self, lane: &Lane) -> bool {
        let now = lane.common.clock.now();
        let own_lane = lane.credentials.lock().own_lane(self.user.credential, now);
        let is_paused =
            |own: Arc<Lane>| own.update(|state, now| state.admission.paused_until() > now);
        !self.is_probe && own_lane.is_some_and(is_paused)
    }

    /// Notes how the provider has taken the credential.
    pub(super) fn note_result(&self, lane: &Lane, judgement: Judgement) {
        let now = lane.common.clock.now();
        let mut credentials = lane.credentials.lock();
        if let Some(fault) = judgement.fault {
            if fault.refund == Refund::TokensAndRequest && self.is_known {
                credentials.note_rejected(self.caller, fault.is_sure, now);
            }
            return;
        }
        credentials.note_accepted(self.caller, now);
        let ended = self.is_probe.then(|| credentials.end_exception(self.user.credential));
        drop(credentials);
        // Calls with a long `max_wait` may be sitting out the pause that the probe has disproved.
        if let Some(own_lane) = ended.flatten() {
            own_lane.release(|state, now| state.admission.forget_learned(now, now));
        }
    }

    /// Like [`Permit::report`], but `shared` is told only of what is about all credentials.
    pub(super) fn report(
        &mut self,
        shared: &mut Permit,
        seen: Option<&Observation>,
        ending: Option<CallEnding<'_>>,
    ) {
        let may_be_own = |seen: &Observation| self.user.shares_lane || hint_in(seen) > MAX_CLOSED;
        let is_own = seen.is_some_and(|seen| may_be_own(seen) && !self.route(shared, seen));
        // That a call was accepted still shows that the provider has room.
        let bare = seen.filter(|_| is_own).map(|seen| Observation {
            verdict: seen.verdict,
            pause: None,
            readings: Default::default(),
        });
        let for_all = bare.as_ref().or(seen);
        if let Some(own) = &mut self.own {
            own.report(seen, ending);
        }
        shared.report(for_all, ending);
    }

    /// Makes an exception of the credential if `seen` calls for that. Returns false if it does.
    fn route(&self, shared: &Permit, seen: &Observation) -> bool {
        let (lane, now) = (&shared.lane, shared.lane.common.clock.now());
        let mut credentials = lane.credentials.lock();
        let applies = credentials.judge(self.user.credential, seen, now);
        if applies == Applies::ToAll {
            return true;
        }
        let hint = hint_in(seen);
        let own_lane = credentials.except(self.user.credential, hint, now, || own_lane_of(lane));
        if hint > MAX_CLOSED {
            credentials.start_probing(self.user.credential, now);
        }
        drop(credentials);
        if hint > MAX_CLOSED {
            let (lane, seconds) = (&*lane.name.shown, hint.as_secs());
            tracing::warn!(lane, seconds, "a credential has a long pause, which will be tested");
        }

        if let Some(booking) = shared.booking().filter(|_| self.own.is_none()) {
            own_lane.release(|state, now| state.admission.observe(booking, seen, |_| 0, now));
        }
        if applies == Applies::PerhapsToAll {
            let own_pause = own_lane.update(|state, _| state.admission.paused_until());
            let until = own_pause.min(now + UNCONFIRMED_PAUSE);
            lane.update(|state, _| state.admission.pause_until(until));
        }
        false
    }
}

/// The pause that the provider has named, or zero.
fn hint_in(seen: &Observation) -> Duration {
    seen.pause.and_then(|pause| pause.hint).unwrap_or_default()
}

/// Frees a newcomer from what the lane has learned from one other credential alone, if that would
/// keep it out. The pause stays with that credential, and its own lane learns its limits anew.
fn hand_back(lane: &Lane, source: Source, newcomer: &Demand) {
    let pause = lane.release(|state, now| {
        let is_kept_out = state.admission.is_kept_out(newcomer, MAX_CLOSED, now);
        is_kept_out.then(|| state.admission.forget_learned(source.at + UNCONFIRMED_PAUSE, now))
    });
    let Some(paused_until) = pause else { return };
    let now = lane.common.clock.now();
    let mut credentials = lane.credentials.lock();
    credentials.forget_sources();
    let pause = paused_until.saturating_sub(now);
    let own_lane = credentials.except(source.credential, pause, now, || own_lane_of(lane));
    drop(credentials);
    own_lane.update(|state, _| state.admission.pause_until(paused_until));
}

fn own_lane_of(shared: &Lane) -> Arc<Lane> {
    let shown: Box<str> = format!("{} (one credential)", shared.name.shown).into();
    let name = EntryName { key: shown.clone(), shown };
    Arc::new(Lane::new(name, None, None, shared.host, Arc::new(shared.common.without_limits())))
}
