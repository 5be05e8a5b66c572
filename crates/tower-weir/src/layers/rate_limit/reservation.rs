//! Following an admitted call to its end.

use std::sync::atomic::Ordering::Relaxed;

use super::lane::Permit;
use crate::admission::{CallEnding, Observation, Pause};
use crate::call::{Call, Reply, SendWatch};
use crate::provider::{Ending, Judgement, Verdict, quota_readings};
use crate::support::telemetry;

/// Settles its permit exactly once: when the response ends, or else when it is dropped.
pub(super) struct Reservation {
    permit: Permit,
    send: SendWatch,
}

impl Reservation {
    pub(super) fn new(permit: Permit, call: &Call) -> Self {
        Self { permit, send: SendWatch::start(&call.state) }
    }

    /// Learns from the response's head now, and settles when its body ends.
    pub(super) fn follow(mut self, reply: &mut Reply) {
        // The provider has not seen a call that a cache below has answered. An inbound limit is on
        // what callers ask of the user's service, however that service gets its answers.
        if reply.refusal().is_some() || !(self.send.is_sent() || self.is_inbound()) {
            return;
        }
        let readings = quota_readings(&reply.head.headers);
        let seen = Observation { readings, ..self.observe(reply.judgement()) };
        if let Some((_, ending)) = reply.as_whole() {
            return self.permit.report(Some(&seen), Some(CallEnding::Answered(ending)));
        }
        self.permit.report(Some(&seen), None);
        let has_paused = seen.pause.is_some();
        reply.on_end(move |ending: &Ending| {
            // A throttle can also come as an event, or in trailers.
            let late = (!has_paused).then(|| self.observe(ending.judgement()));
            let late = late.filter(|seen| seen.pause.is_some());
            self.permit.report(late.as_ref(), Some(CallEnding::Answered(ending)));
        });
    }

    fn observe(&self, Judgement { verdict, advice, .. }: Judgement) -> Observation {
        let Permit { lane, request, .. } = &self.permit;
        if verdict == Verdict::Throttled {
            telemetry::THROTTLED.add(&[("lane", lane.label())], 1);
        } else if verdict == Verdict::Success && !lane.is_proven.load(Relaxed) {
            lane.is_proven.store(true, Relaxed);
        }
        let is_pushback = request.format.is_grpc() && advice.wait.is_some();
        let is_pause = verdict == Verdict::Throttled || is_pushback;
        let pause = is_pause.then_some(Pause { hint: advice.wait });
        Observation { verdict, pause, readings: Default::default() }
    }

    fn is_inbound(&self) -> bool {
        self.permit.lane.common.settings.is_inbound
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let ending = if self.send.is_sent() {
            CallEnding::Unanswered
        } else if self.is_inbound() {
            CallEnding::TurnedAway
        } else {
            CallEnding::Unsent
        };
        self.permit.report(None, Some(ending));
    }
}
