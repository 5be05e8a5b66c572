//! A call's wait for its lane.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{Instant, Sleep, sleep_until};

use super::lane::{Lane, State};
use super::ledger::{Booking, End};
use super::queue::{Decision, Rank, is_hopeless};
use crate::admission::MAX_TRANSIT;
use crate::call::Call;
use crate::call::Refusal;
use crate::support::clock::Time;
use crate::support::telemetry;

/// Books the call, once it is its turn and there is room.
pub(super) async fn admit(lane: &Arc<Lane>, call: &Call) -> Decision {
    let request = call.summary();
    let at_once = lane.update(|state, now| {
        lane.check_size(state, request, now)?;
        Ok(lane.admit(state, request, Rank::last_of(call), now).ok().map(Box::new))
    })?;
    match at_once {
        Some(booking) => {
            telemetry::QUEUE_WAIT.record(&lane.label(), Duration::ZERO);
            Ok(booking)
        }
        None => Box::pin(Wait::new(lane, call).run()).await,
    }
}

/// Dropping this gives up the place in the queue, or the booking that came too late to be seen.
struct Wait<'a> {
    lane: &'a Arc<Lane>,
    call: &'a Call,
    rank: Rank,
    since: Time,
    /// When the call's `max_wait` is over.
    latest: Option<Time>,
    /// That, or later while it waits only for the shared store to answer.
    waits_until: Option<Time>,
    decision: Option<oneshot::Receiver<Decision>>,
}

impl<'a> Wait<'a> {
    fn new(lane: &'a Arc<Lane>, call: &'a Call) -> Self {
        let common = &lane.common;
        let mut rank = Rank::last_of(call);
        rank.arrival = common.arrivals.fetch_add(1, Relaxed);
        let since = common.clock.now();
        let max_wait = common.settings.max_wait.map(|wait| wait.get()).into_iter();
        let max_wait = max_wait.chain(call.max_wait).min();
        let latest = max_wait.map(|wait| since + wait.saturating_sub(call.waited));
        Self { lane, call, rank, since, latest, waits_until: latest, decision: None }
    }

    async fn run(mut self) -> Decision {
        let (lane, request) = (self.lane, self.call.summary());
        loop {
            if let Some(decision) = lane.update(|state, now| self.join(state, now).transpose()) {
                return decision;
            }
            lane.drive(self.rank);
            match self.decided().await {
                // The caller was not polling, and the provider would see the call in a later window.
                Some(Ok(booking)) if lane.common.clock.now() > booking.entry.at + MAX_TRANSIT => {
                    lane.loosen(|state, now| {
                        lane.settle(state, (&booking, request), End::Unsent, now);
                    });
                }
                Some(decision) => return decision,
                None => {}
            }
        }
    }

    /// Joins the queue, unless the call can go at once or cannot wait.
    fn join(&mut self, state: &mut State, now: Time) -> Result<Option<Box<Booking>>, Refusal> {
        let Self { lane, call, rank, latest, .. } = *self;
        let opening = match lane.admit(state, call.summary(), rank, now) {
            Ok(booking) => return Ok(Some(booking.into())),
            Err(blocked) => blocked.opening,
        };
        let earliest = lane.common.clock.instant_of(opening.earliest.max(now));
        let asking = state.fleet.as_ref().filter(|_| opening.is_pending());
        let answered_by = asking.map_or(Time::ZERO, |member| self.since + member.patience());
        self.waits_until = latest.map(|latest| latest.max(answered_by));
        if is_hopeless(self.waits_until, &opening, now) || call.urgency.is_due_by(earliest) {
            return Err(opening.refusal(&lane.names.lane, now));
        }
        let request = (call.summary().clone(), call.body_len());
        self.decision = Some(state.queue.push(rank, request, latest, &lane.common.room)?);
        tracing::debug!(lane = &*lane.names.lane, cause = %opening.cause, "waiting for quota");
        Ok(None)
    }

    /// `None` if the call has lost its place, and should join again.
    async fn decided(&mut self) -> Option<Decision> {
        let mut timer: Option<Pin<Box<Sleep>>> = None;
        let call = self.call;
        let mut raised = std::pin::pin!(call.urgency.raised());
        let decision = poll_fn(|cx| {
            while let Some(signal) = raised.as_mut().as_pin_mut()
                && signal.poll(cx).is_ready()
            {
                raised.set(call.urgency.raised());
            }
            self.follow_priority();
            if let Some(Poll::Ready(sent)) = self.decision.as_mut().map(|d| Pin::new(d).poll(cx)) {
                self.decision = None;
                return Poll::Ready(sent.ok());
            }
            // A caller that joins this call can put its deadline off.
            let Some(due) = self.due() else { return Poll::Pending };
            timer.take_if(|timer| timer.deadline() != due);
            let timer = timer.get_or_insert_with(|| Box::pin(sleep_until(due)));
            timer.as_mut().poll(cx).map(|()| None)
        })
        .await;
        // Joining again lets the call go if it just can, and else tells why not.
        self.leave();
        match decision {
            None if self.call.urgency.is_due_by(Instant::now()) => Some(Err(Refusal::deadline())),
            decision => decision,
        }
    }

    fn due(&self) -> Option<Instant> {
        let latest = self.waits_until.map(|latest| self.lane.common.clock.instant_of(latest));
        latest.into_iter().chain(self.call.urgency.deadline()).min()
    }

    fn follow_priority(&mut self) {
        let (old, new) = (self.rank, self.rank.raised_to(self.call.urgency.priority()));
        if new != old {
            self.rank = new;
            self.lane.loosen(|State { queue, .. }, _| {
                let waiter = queue.waiters.remove(&old);
                queue.waiters.extend(waiter.map(|waiter| (new, waiter)));
            });
        }
    }

    fn leave(&mut self) {
        let Some(mut decision) = self.decision.take() else { return };
        let (lane, request) = (self.lane, self.call.summary());
        lane.update(|state, now| {
            let was_first = state.queue.first() == Some(self.rank);
            let was_waiting = state.queue.waiters.remove(&self.rank).is_some();
            if let Ok(Ok(booking)) = decision.try_recv() {
                lane.settle(state, (&booking, request), End::Unsent, now);
            }
            if was_first || !was_waiting {
                lane.wake();
            }
        });
    }
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        self.leave();
        let waited = self.lane.common.clock.now() - self.since;
        self.call.state.add_queued(waited);
        telemetry::QUEUE_WAIT.record(&self.lane.label(), waited);
    }
}
