//! Following an admitted call to its end.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::sleep;

use super::exceptions::Sender;
use super::lane::{Lane, Permit};
use crate::admission::{Booking, CallEnding, MAX_TRANSIT, Observation, Pause};
use crate::call::{Call, Next, Reply, SendWatch};
use crate::provider::{Ending, Judgement, Owner, Verdict, quota_readings};
use crate::support::delay::{Delay, Delays};
use crate::support::telemetry;

/// Settles its permit exactly once: when the response ends, or else when it is dropped.
pub(super) struct Reservation {
    permit: Permit,
    send: SendWatch,
    /// Set if the lane tells credentials apart.
    sender: Option<Sender>,
}

impl Reservation {
    pub(super) fn new(permit: Permit, call: &Call) -> Self {
        Self { permit, send: SendWatch::start(&call.state), sender: None }
    }

    pub(super) fn sent_by(mut self, sender: Option<Sender>) -> Self {
        self.sender = sender;
        self
    }

    /// Passes the call on, and tells the lane if it is held up before it leaves.
    pub(super) async fn send<E>(&mut self, call: &mut Call, next: &Next<E>) -> Result<Reply, E> {
        let delays = call.delays();
        let (mut sending, permit) = (next.call(call), &mut self.permit);
        let mut watching: Option<BoxFuture<'_, ()>> = None;
        poll_fn(|cx| {
            let polled = sending.poll_unpin(cx);
            if polled.is_pending() && watching.is_none() && delays.is_waiting_for(Delay::Departure)
            {
                watching = Some(Self::watch_delay(permit, &delays).boxed());
            }
            watching.take_if(|watching| watching.poll_unpin(cx).is_ready());
            polled
        })
        .await
    }

    /// A delay within the time that a call may take to reach the provider is of no account.
    fn watch_delay<'a>(
        permit: &Permit,
        delays: &'a Delays,
    ) -> impl Future<Output = ()> + Send + use<'a> {
        let (lane, booking) = (permit.lane.clone(), permit.booking().copied());
        async move {
            sleep(MAX_TRANSIT).await;
            let booking = booking.filter(|_| delays.is_waiting_for(Delay::Departure));
            let booking = booking.filter(|_| lane.update(|state, _| state.admission.begin_delay()));
            let mut delayed = booking.map(|booking| DelayedCall { lane, booking, has_left: false });
            delays.departed().await;
            if let Some(delayed) = &mut delayed {
                delayed.has_left = true;
            }
        }
    }

    /// Learns from the response's head now, and settles when its body ends.
    pub(super) fn follow(mut self, reply: &mut Reply) {
        // The provider has not seen a call that a cache below has answered. An inbound limit is on
        // what callers ask of the user's service, however that service gets its answers.
        if reply.refusal().is_some() || !(self.send.is_sent() || self.is_inbound()) {
            return;
        }
        let mut seen = self.observe(reply.judgement());
        // An exhausted quota may be one credential's alone, and a failing server may say anything.
        if !matches!(seen.verdict, Verdict::QuotaExhausted | Verdict::Failed) {
            seen.readings = quota_readings(&reply.head.headers);
        }
        if let Some((_, ending)) = reply.as_whole() {
            return self.report(Some(&seen), Some(CallEnding::Answered(ending)));
        }
        self.report(Some(&seen), None);
        let has_paused = seen.pause.is_some();
        reply.on_end(move |ending: &Ending| {
            // A throttle can also come as an event, or in trailers.
            let late = (!has_paused).then(|| self.observe(ending.judgement()));
            let late = late.filter(|seen| seen.pause.is_some());
            self.report(late.as_ref(), Some(CallEnding::Answered(ending)));
        });
    }

    fn report(&mut self, seen: Option<&Observation>, ending: Option<CallEnding<'_>>) {
        let Some(sender) = &mut self.sender else { return self.permit.report(seen, ending) };
        if let Some(CallEnding::Answered(ending)) = ending {
            sender.note_result(&self.permit.lane, ending.judgement());
        }
        sender.report(&mut self.permit, seen, ending);
    }

    fn observe(&self, judgement: Judgement) -> Observation {
        let Judgement { verdict, advice, .. } = judgement;
        let Permit { lane, request, .. } = &self.permit;
        if verdict == Verdict::Throttled {
            telemetry::THROTTLED.add(&[("lane", lane.label())], 1);
        } else if verdict == Verdict::Success && !lane.is_proven.load(Relaxed) {
            lane.is_proven.store(true, Relaxed);
        }
        let is_pushback = request.format.is_grpc() && advice.wait.is_some();
        let is_pause = verdict == Verdict::Throttled || is_pushback;
        let is_credentials_own = judgement.owner() == Some(Owner::Credential);
        let pause = is_pause.then_some(Pause { hint: advice.wait, is_credentials_own });
        Observation { verdict, pause, readings: Default::default() }
    }

    fn is_inbound(&self) -> bool {
        self.permit.lane.common.settings.is_inbound
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if self.permit.booking().is_none() {
            return;
        }
        let ending = if self.send.is_sent() {
            CallEnding::Unanswered
        } else if self.is_inbound() {
            CallEnding::TurnedAway
        } else {
            CallEnding::Unsent
        };
        self.report(None, Some(ending));
    }
}

/// An admitted call that has not left yet. Its lane admits no others until this is dropped.
struct DelayedCall {
    lane: Arc<Lane>,
    booking: Booking,
    has_left: bool,
}

impl Drop for DelayedCall {
    fn drop(&mut self) {
        // A call that is dropped while it waits stays at its old time, from which it is refunded.
        let left = self.has_left.then_some(&self.booking);
        self.lane.release(|state, now| state.admission.end_delay(left, now));
    }
}
