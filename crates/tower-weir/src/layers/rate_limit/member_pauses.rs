//! One credential's pauses at the members of a group.
//!
//! A member's lane is not paused by what is one credential's alone, so the group's queue cannot see
//! such a pause there. This tells it, as a gate: the call goes to a member at which its credential
//! is not paused. If there is none, it leaves the group's queue, where it would hold up the calls
//! behind it, and waits in its credential's own lane.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::common::Common;
use super::exceptions::{LaneUser, Sender};
use super::group::{GroupDemand, MemberLane};
use super::lane::Lane;
use crate::admission::Path;
use crate::call::{Call, Candidate, CredentialId, Gate, Refusal, RefusalKind};
use crate::support::clock::Time;

pub(super) struct MemberPauses {
    /// One for each candidate.
    members: Vec<UsedLane>,
    found: Mutex<Found>,
}

struct UsedLane {
    lane: Arc<Lane>,
    user: LaneUser,
}

/// What the group's queue has come upon for this call.
#[derive(Default)]
struct Found {
    /// The call tests a long pause at the member that it was bound to.
    is_probe: bool,
    /// The call was turned out of the queue, and this candidate's pause ends first.
    turned_out_by: Option<usize>,
}

impl MemberPauses {
    /// Also tells each member's lane that the call has come.
    pub(super) fn new(call: &Call, demand: &GroupDemand, common: &Common) -> Arc<Self> {
        let (shares_lane, now) = (!common.settings.per_credential, common.clock.now());
        let used = |(Candidate { member, .. }, MemberLane { lane, demand }): (&_, &_)| {
            let user = if member.destination.is_anonymous(&call.head) {
                LaneUser { credential: CredentialId::OF_MEMBER, shares_lane: false }
            } else {
                LaneUser { credential: call.credential_id(), shares_lane }
            };
            user.announce(lane, demand, now);
            UsedLane { lane: lane.clone(), user }
        };
        let members = demand.group.candidates.list.iter().zip(&demand.lanes).map(used).collect();
        Arc::new(Self { members, found: Mutex::default() })
    }

    /// The candidate at whose own lane the call should wait, if this gate has turned it out.
    pub(super) fn take_turned_out(&self) -> Option<usize> {
        self.found.lock().turned_out_by.take()
    }

    /// The credential's own lane at this candidate, if it is an exception there.
    pub(super) fn own_lane(&self, index: usize) -> Option<Arc<Lane>> {
        let UsedLane { lane, user } = &self.members[index];
        lane.credentials.lock().own_lane(user.credential, lane.common.clock.now())
    }

    /// The sender of an attempt that has been bound to this candidate.
    pub(super) fn sender_of(&self, attempt: &Call, index: usize) -> Result<Sender, Refusal> {
        let UsedLane { lane, user } = &self.members[index];
        let sender = Sender::of_member(attempt, *user, self.found.lock().is_probe);
        // A member whose own key is rejected rests, and is probed by its group.
        if user.credential != CredentialId::OF_MEMBER {
            sender.check_rejections(lane, lane.common.clock.now())?;
        }
        Ok(sender)
    }
}

impl Gate for MemberPauses {
    fn closed_until(&self, index: usize) -> Option<Instant> {
        let paused_until = pause_of(&*self.own_lane(index)?)?;
        let UsedLane { lane, user } = &self.members[index];
        let (clock, now) = (lane.common.clock, lane.common.clock.now());
        let next_probe = lane.credentials.lock().next_probe(user.credential, now);
        let until = next_probe.map_or(paused_until, |probe| probe.min(paused_until));
        (until > now).then(|| clock.instant_of(until))
    }

    fn is_callers_own(&self, index: usize) -> bool {
        self.members[index].user.credential != CredentialId::OF_MEMBER
    }

    /// The caller never sees this refusal, since the call goes on to wait in its own lane.
    fn refusal(&self, index: usize) -> Option<Refusal> {
        self.found.lock().turned_out_by = Some(index);
        Some(Refusal::new(RefusalKind::RateLimited, "the credential is paused at every member"))
    }

    fn enter(&self, index: usize) -> bool {
        let UsedLane { lane, user } = &self.members[index];
        let path = lane.credentials.lock().path_for(user.credential, lane.common.clock.now());
        self.found.lock().is_probe = matches!(path, Path::Probe);
        !matches!(path, Path::Own(own_lane) if pause_of(&own_lane).is_some())
    }
}

/// When the lane's pause ends, if it is paused.
fn pause_of(lane: &Lane) -> Option<Time> {
    lane.update(|state, now| Some(state.admission.paused_until()).filter(|&until| until > now))
}
