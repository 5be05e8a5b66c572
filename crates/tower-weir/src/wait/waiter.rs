//! One call's wait, from the caller's side.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep_until};

use super::not_until::NotUntil;
use super::queue::{Asker, Decided, Joining, WaitLimit};
use super::rank::{Flow, Rank};
use super::resource::{Denial, GaveUp, Resource, counted};
use super::{crowding, driver};
use crate::call::{Call, Refusal};
use crate::support::clock::Time;

/// How a layer wants its calls to wait. A call's deadline applies in any case.
#[derive(Clone, Copy, Default)]
pub(crate) struct WaitRules {
    /// The longest that the call may wait. The time that it has spent in a shared call counts.
    pub(crate) max_wait: Option<Duration>,
    /// With no `max_wait`, the call is refused if the resource is sure to stay closed for this long.
    pub(crate) max_closed: Option<Duration>,
    /// Among its tenant's calls of one priority, it goes after all that have a lower handicap.
    pub(crate) handicap: u32,
}

/// Gets `call` a grant from `resource`, once it is its turn and there is room.
pub(crate) async fn acquire<R: Resource>(
    resource: &Arc<R>,
    call: &Call,
    need: R::Need,
    rules: WaitRules,
) -> Result<R::Grant, Refusal> {
    let rank = Rank::newcomer(Flow::new(call.tenant_id(), call.priority()), rules.handicap);
    resource.queue().group.note_tenant(rank.tenant());
    let denial = match ask(resource, call, &need, rank) {
        Ok(grant) => {
            resource.on_waited(Duration::ZERO);
            return Ok(grant);
        }
        Err(Denial::Refused(refusal)) => return Err(refusal),
        Err(denial) => denial,
    };
    // The wait is boxed, so that a call that goes at once does not carry its size.
    Box::pin(Wait::new(resource, call, need, rank, rules).run(denial)).await
}

/// Asks the resource for a call that is not in its queue.
fn ask<R: Resource>(
    resource: &Arc<R>,
    call: &Call,
    need: &R::Need,
    rank: Rank,
) -> Result<R::Grant, Denial<R::Cause>> {
    let grant = resource.try_grant(need, resource.queue().turn_of(rank))?;
    let asker = Asker { flow: rank.flow(), weight: call.weight(), waited_with: None };
    Ok(counted(&**resource, grant, asker))
}

type Decision<R> = Result<<R as Resource>::Grant, Refusal>;

/// Dropping this gives up the place in the queue, and any grant that came too late to be seen.
struct Wait<'a, R: Resource> {
    resource: &'a Arc<R>,
    call: &'a Call,
    need: R::Need,
    rank: Rank,
    since: Time,
    limit: WaitLimit,
    /// The call stops waiting this long before its deadline.
    lead: Duration,
    /// Set while the call is in the queue, or its decision is on the way.
    decision: Option<Decided<R::Grant>>,
}

impl<'a, R: Resource> Wait<'a, R> {
    fn new(
        resource: &'a Arc<R>,
        call: &'a Call,
        need: R::Need,
        rank: Rank,
        rules: WaitRules,
    ) -> Self {
        let group = &resource.queue().group;
        let (since, rank) = (group.clock.now(), rank.arrived_as(group.next_arrival()));
        let limit = match (rules.max_wait, rules.max_closed) {
            (Some(max_wait), _) => WaitLimit::Until(since + max_wait.saturating_sub(call.waited)),
            (None, Some(longest)) => WaitLimit::WhileOpenWithin(longest),
            (None, None) => WaitLimit::Unlimited,
        };
        // The call itself may be a quick one, so it may always wait for half of its time.
        let lead = call.urgency.deadline().map_or(Duration::ZERO, |deadline| {
            resource.time_needed(&need).min((deadline - group.clock.instant_of(since)) / 2)
        });
        Self { resource, call, need, rank, since, limit, lead, decision: None }
    }

    async fn run(mut self, mut denial: Denial<R::Cause>) -> Decision<R> {
        let (resource, mut may_ask_again) = (self.resource, true);
        loop {
            let (not_until, limit) = match denial {
                Denial::Refused(refusal) => return Err(refusal),
                Denial::NotYet(not_until) => (not_until, self.limit),
                Denial::Asking { not_until, timeout } => (not_until, self.limit_at_least(timeout)),
            };
            self.join(not_until, limit)?;
            match self.decided(limit).await {
                // The call asks again only once. A caller that is always slow to wake would
                // otherwise be granted and refunded for ever, if each grant needs the queue.
                Some(Ok(grant)) if may_ask_again && resource.has_lapsed(&grant) => {
                    may_ask_again = false;
                }
                Some(decision) => return decision,
                None if self.call.urgency.is_due_by(Instant::now()) => {
                    return Err(resource.refusal(GaveUp::Deadline(not_until)));
                }
                None => {}
            }
            // A call whose time is up still goes if it just can, and else learns why not.
            denial = match ask(resource, self.call, &self.need, self.rank) {
                Ok(grant) => return Ok(grant),
                Err(denial) => denial,
            };
        }
    }

    fn limit_at_least(&self, wait: Duration) -> WaitLimit {
        match self.limit {
            WaitLimit::Until(end) => WaitLimit::Until(end.max(self.since + wait)),
            other => other,
        }
    }

    /// Joins the queue, unless waiting would be in vain or there is no room.
    fn join(&mut self, not_until: NotUntil<R::Cause>, limit: WaitLimit) -> Result<(), Refusal> {
        let (resource, urgency) = (self.resource, &self.call.urgency);
        let (queue, clock) = (resource.queue(), resource.queue().group.clock);
        let now = clock.now();
        if urgency.is_due_by(clock.instant_of(now)) {
            return Err(resource.refusal(GaveUp::Deadline(not_until)));
        }
        if limit.rules_out(&not_until, now)
            || urgency.is_due_by(clock.instant_of(not_until.earliest))
            || urgency.is_due_by(clock.instant_of(now) + self.lead)
        {
            return Err(resource.refusal(GaveUp::TooLong(not_until)));
        }
        let joining = Joining {
            rank: self.rank,
            weight: self.call.weight(),
            need: self.need.clone(),
            limit: self.limit,
            body_len: self.call.body_len(),
        };
        self.decision = Some(crowding::push(resource, &joining)?);
        resource.on_wait(not_until.cause);
        if !driver::start(resource) && queue.is_next(self.rank) {
            queue.wake();
        }
        Ok(())
    }

    /// Waits for the driver's decision. `None` if the call's time is up, or it has lost its place.
    async fn decided(&mut self, limit: WaitLimit) -> Option<Decision<R>> {
        let urgency = &self.call.urgency;
        let mut raised = pin!(urgency.raised());
        let mut timer: Option<Pin<Box<Sleep>>> = None;
        let mut is_first_poll = true;
        let decision = poll_fn(|cx| {
            while raised.as_mut().as_pin_mut().is_some_and(|raised| raised.poll(cx).is_ready()) {
                raised.set(urgency.raised());
            }
            self.follow_priority();
            if let Some(Poll::Ready(sent)) = self.decision.as_mut().map(|d| Pin::new(d).poll(cx)) {
                self.decision = None;
                return Poll::Ready(sent.ok());
            }
            // The future may have been moved to a runtime that has no driver yet.
            if !std::mem::take(&mut is_first_poll) {
                driver::start(self.resource);
            }
            // A caller that joins this call can put its deadline off, so this is asked each time.
            let Some(due) = self.due(limit) else { return Poll::Pending };
            timer.take_if(|timer| timer.deadline() != due);
            let timer = timer.get_or_insert_with(|| Box::pin(sleep_until(due)));
            timer.as_mut().poll(cx).map(|()| None)
        })
        .await;
        self.leave();
        decision
    }

    /// When the call stops waiting.
    fn due(&self, limit: WaitLimit) -> Option<Instant> {
        let end = match limit {
            WaitLimit::Until(end) => Some(self.resource.queue().group.clock.instant_of(end)),
            WaitLimit::WhileOpenWithin(_) | WaitLimit::Unlimited => None,
        };
        let deadline = self.call.urgency.deadline();
        end.into_iter().chain(deadline.map(|deadline| deadline - self.lead)).min()
    }

    /// Moves the call up if a more urgent caller has joined it.
    fn follow_priority(&mut self) {
        let raised = self.rank.raised_to(self.call.priority());
        if raised != self.rank {
            self.resource.queue().promote(self.rank, raised);
            self.rank = raised;
        }
    }

    fn leave(&mut self) {
        // A grant that is already in the channel is dropped with it.
        let Some(_decision) = self.decision.take() else { return };
        let queue = self.resource.queue();
        let was_first = queue.is_next(self.rank);
        if queue.take(self.rank).is_some() && (was_first || queue.is_next(self.rank)) {
            // The next call may need less.
            queue.wake();
        }
    }
}

impl<R: Resource> Drop for Wait<'_, R> {
    fn drop(&mut self) {
        self.leave();
        let waited = self.resource.queue().group.clock.now().saturating_sub(self.since);
        self.call.state.add_queued(waited);
        self.resource.on_waited(waited);
    }
}
