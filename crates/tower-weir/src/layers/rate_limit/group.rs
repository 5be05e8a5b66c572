//! The queue of a group, whose calls can go to any of several lanes.
//!
//! Its first call asks every lane for an offer, and is booked on the best one at the moment when
//! that has room. So no backlog sticks to a member that turns out to be slow, small or down.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

use super::common::{Common, MAX_CLOSED};
use super::lane::{Lane, Permit};
use super::line::{Claimant, Place};
use super::refusal::refusal_for;
use crate::admission::{self, Cause, Demand, NotUntil, Offer, Scarce};
use crate::call::{Choices, GroupCall, Preference, Refusal, RefusalKind};
use crate::support::clock::Time;
use crate::support::telemetry;
use crate::wait::{
    self, Denial, GaveUp, ON_CHANGE, PendingCharge, Rank, Resource, Turn, WaitQueue,
};

pub(super) struct GroupQueue {
    /// `(group NAME)`.
    pub(super) name: Box<str>,
    common: Arc<Common>,
    /// It is for the calls of one caller that cannot use all of its members.
    is_apart: bool,
    pub(super) queue: WaitQueue<Arc<GroupDemand>, MemberPermit>,
    /// Held by whichever driver is deciding on the first call.
    standing: Mutex<Standing>,
    /// What its calls wait for, and so what its tenants get shares of.
    scarce: Mutex<Scarce>,
}

/// The lines in which the queue's first call stands.
#[derive(Default)]
struct Standing {
    rank: Option<Rank>,
    lanes: Vec<Arc<Lane>>,
    is_in_global_line: bool,
}

/// What the queue must know of a call.
pub(super) struct GroupDemand {
    pub(super) group: GroupCall,
    /// One for each candidate.
    pub(super) lanes: Vec<MemberLane>,
    /// Until then it would rather wait for a member that has its prompt cached than go to another.
    pub(super) waits_for_cache_until: Time,
    /// Set once it has been found unable to use a member that other calls can.
    pub(super) must_wait_apart: AtomicBool,
}

pub(super) struct MemberLane {
    pub(super) lane: Arc<Lane>,
    pub(super) demand: Demand,
}

/// Leave for one attempt to go to the candidate at `index`.
pub(super) struct MemberPermit {
    pub(super) index: usize,
    pub(super) permit: Permit,
}

/// The offers of the members that a call likes best.
#[derive(Default)]
struct Offers {
    offers: Vec<Offer>,
    /// The candidate that each is from.
    indexes: Vec<usize>,
    /// Some other member can never take a call of this size.
    has_too_small: bool,
}

/// Why a call has no permit, and what it waits for.
struct Waits {
    denial: Denial<Cause>,
    /// The candidates at whose lanes it should stand in line.
    indexes: Vec<usize>,
    is_global: bool,
}

impl From<Denial<Cause>> for Waits {
    fn from(denial: Denial<Cause>) -> Self {
        Self { denial, indexes: Vec::new(), is_global: false }
    }
}

impl GroupQueue {
    pub(super) fn new(group: &str, is_apart: bool, common: Arc<Common>) -> Self {
        let (name, queue) =
            (format!("(group {group})").into(), WaitQueue::new(common.queues.clone()));
        Self { name, common, is_apart, queue, standing: Mutex::default(), scarce: Mutex::default() }
    }

    pub(super) fn label(&self) -> &'static str {
        telemetry::label(&self.name, true)
    }

    /// Books the call on the best member, if it is next and that member has room.
    fn book(&self, need: &GroupDemand, turn: Turn) -> Result<MemberPermit, Waits> {
        let (clock, now) = (self.common.clock, self.common.clock.now());
        let choices = need.group.choices(clock.instant_of(now));
        let changes_at = choices.changes_at.map_or(ON_CHANGE, |time| clock.time_of(time));
        let Offers { offers, indexes, has_too_small } = offers_for(need, &choices, turn.rank, now)?;
        if (has_too_small || choices.has_own_closed) && !self.is_apart {
            return Err(Denial::Refused(need.turn_out()).into());
        }
        let wait_for = |indexes: Vec<usize>, not_until: NotUntil| {
            let not_until = not_until.or(NotUntil::certain(changes_at, Cause::Members));
            Waits { denial: self.common.denial(not_until), indexes, is_global: false }
        };

        let Some(best) = admission::choose(&offers, need.waits_for_cache_until, now) else {
            let soonest = offers.iter().map(|offer| offer.not_until).reduce(NotUntil::or);
            let closed = NotUntil::certain(ON_CHANGE, Cause::Members);
            return Err(wait_for(indexes, soonest.unwrap_or(closed)));
        };
        let (index, not_until) = (indexes[best], offers[best].not_until);
        if not_until.likely > now {
            return Err(wait_for(
                vec![index],
                NotUntil::uncertain(not_until.likely, not_until.cause),
            ));
        }

        let MemberLane { lane, demand } = &need.lanes[index];
        match lane.book(demand, Turn { is_queued: false, ..turn }) {
            Ok(permit) => need.enter(index, permit).ok_or_else(|| {
                // Its circuit has just opened, so another member must be chosen.
                wait_for(Vec::new(), NotUntil::uncertain(now, Cause::Members))
            }),
            Err(denied) => {
                // A lane that is not what the call waits for must stay free for others.
                let indexes =
                    if denied.is_global && !lane.is_shared() { vec![] } else { vec![index] };
                Err(Waits { denial: denied.denial, indexes, is_global: denied.is_global })
            }
        }
    }

    /// Puts the first call in the lines that it waits in, and takes it out of all others.
    fn stand(
        self: &Arc<Self>,
        standing: &mut Standing,
        need: &GroupDemand,
        rank: Rank,
        waits: &Waits,
    ) {
        let driver = self.queue.driver();
        let wanted: Vec<_> = waits.indexes.iter().map(|&index| &need.lanes[index]).collect();
        for lane in &standing.lanes {
            if !wanted.iter().any(|member| Arc::ptr_eq(&member.lane, lane)) {
                lane.leave_line(rank);
            }
        }
        for MemberLane { lane, demand } in &wanted {
            let queue = Arc::downgrade(self) as _;
            if lane.join_line(Place { rank, demand: demand.clone(), driver: driver.clone(), queue })
            {
                // The lane may have changed since its offer, and had nobody to wake.
                driver.wake();
            }
        }
        if standing.is_in_global_line != waits.is_global {
            let place = |is_in_line: bool| is_in_line.then_some(rank);
            let (from, to) = (place(standing.is_in_global_line), place(waits.is_global));
            self.common.global.move_lane(driver, from, to);
        }
        let lanes = wanted.iter().map(|member| member.lane.clone()).collect();
        *standing = Standing { rank: Some(rank), lanes, is_in_global_line: waits.is_global };
    }

    fn note_scarcity(&self, waits: &Waits) {
        if let (Denial::NotYet(not_until), false) = (&waits.denial, waits.is_global) {
            self.scarce.lock().follow(not_until.cause);
        }
        self.queue.note_common_wait(waits.is_global);
    }

    fn leave_lines(&self, standing: &mut Standing) {
        let Standing { rank: Some(rank), lanes, is_in_global_line } = std::mem::take(standing)
        else {
            return;
        };
        lanes.iter().for_each(|lane| lane.leave_line(rank));
        if is_in_global_line {
            self.common.global.move_lane(self.queue.driver(), Some(rank), None);
        }
    }
}

/// The offers of the members that the call likes best, among those that it could ever use.
fn offers_for(
    need: &GroupDemand,
    choices: &Choices,
    rank: Rank,
    now: Time,
) -> Result<Offers, Waits> {
    #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
    struct Liking {
        is_closed_for_long: bool,
        preference: Preference,
    }

    let (mut best, mut found, mut refusal) = (None, Offers::default(), None);
    for choice in &choices.open {
        let MemberLane { lane, demand } = &need.lanes[choice.index];
        let offer = match lane.offer(demand, rank) {
            Ok(offer) => Offer { last_turn: choice.last_turn, ..offer },
            Err(refused) => {
                refusal = Some(refused);
                continue;
            }
        };
        let is_closed_for_long = offer.not_until.earliest > now + MAX_CLOSED;
        let liking = Liking { is_closed_for_long, preference: choice.preference };
        if best.is_none_or(|best| liking < best) {
            (best, found) = (Some(liking), Offers::default());
        }
        if best == Some(liking) {
            found.offers.push(offer);
            found.indexes.push(choice.index);
        }
    }
    found.has_too_small = refusal.is_some();
    let refusal = match best {
        Some(_) => None,
        None if choices.has_closed() => choices.refusal(),
        None => Some(refusal.unwrap_or_else(Refusal::no_member)),
    };
    refusal.map_or(Ok(found), |refusal| Err(Denial::Refused(refusal).into()))
}

impl GroupDemand {
    pub(super) fn must_wait_apart(&self) -> bool {
        self.must_wait_apart.load(Relaxed)
    }

    /// The caller never sees this refusal, since the call goes on to wait in its caller's own queue.
    fn turn_out(&self) -> Refusal {
        self.must_wait_apart.store(true, Relaxed);
        Refusal::new(RefusalKind::RateLimited, "the call cannot use every member")
    }

    /// Takes a member's turn, for a call that its lane has booked.
    fn enter(&self, index: usize, permit: Permit) -> Option<MemberPermit> {
        self.group.enter(index).then(|| {
            permit.lane.note_prompt(&permit.request);
            MemberPermit { index, permit }
        })
    }
}

impl Resource for GroupQueue {
    type Need = Arc<GroupDemand>;
    type Grant = MemberPermit;
    type Cause = Cause;

    fn queue(&self) -> &WaitQueue<Self::Need, MemberPermit> {
        &self.queue
    }

    fn time_needed(&self, need: &Self::Need) -> Duration {
        let members = need.lanes.iter().map(|member| member.lane.time_needed(&member.demand));
        members.min().unwrap_or_default()
    }

    fn try_grant(
        self: &Arc<Self>,
        need: &Self::Need,
        turn: Turn,
    ) -> Result<MemberPermit, Denial<Cause>> {
        if !turn.is_queued {
            return self.book(need, turn).map_err(|waits| waits.denial);
        }
        // It is taken out, since booking can call the user, and so must hold no lock.
        let mut standing = std::mem::take(&mut *self.standing.lock());
        if standing.rank != Some(turn.rank) {
            self.leave_lines(&mut standing);
            need.group.watch(self.queue.driver());
        }
        let booked = self.book(need, turn);
        match &booked {
            Ok(_) => self.leave_lines(&mut standing),
            Err(waits) => {
                self.stand(&mut standing, need, turn.rank, waits);
                self.note_scarcity(waits);
            }
        }
        // A driver on another runtime may have been here meanwhile.
        let mut replaced = std::mem::replace(&mut *self.standing.lock(), standing);
        if replaced.rank.is_some() {
            self.leave_lines(&mut replaced);
            self.queue.wake();
        }
        booked.map_err(|waits| waits.denial)
    }

    fn charge(&self, grant: &mut MemberPermit, pending: PendingCharge) {
        let scarce = *self.scarce.lock();
        grant.permit.charge(pending, Some(scarce));
    }

    fn refusal(&self, why: GaveUp<Cause>) -> Refusal {
        refusal_for(&self.name, why, self.common.clock.now())
    }

    fn has_lapsed(&self, grant: &MemberPermit) -> bool {
        grant.permit.has_lapsed()
    }

    fn on_wait(&self, cause: Cause) {
        tracing::debug!(lane = &*self.name, %cause, "waiting for quota");
    }

    fn on_waited(&self, time: Duration) {
        telemetry::QUEUE_WAIT.record(&[("lane", self.label())], time);
    }

    fn on_empty(&self) {
        let mut standing = std::mem::take(&mut *self.standing.lock());
        self.leave_lines(&mut standing);
    }
}

impl Claimant<Permit> for GroupQueue {
    fn deliver(&self, rank: Rank, permit: Permit) {
        if let Some(waiter) = self.queue.take(rank) {
            let need = waiter.need().clone();
            let index = need.lanes.iter().position(|it| Arc::ptr_eq(&it.lane, &permit.lane));
            // A waiter that is dropped joins the queue again, in its old place.
            if let Some(grant) = index.and_then(|index| need.enter(index, permit)) {
                wait::deliver(self, waiter, grant);
            }
        }
        self.queue.wake();
    }
}
