//! An admitted call's hold on its lane.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::lane::Lane;
use super::ledger::{Answer, Booking, End};
use crate::call::Reply;
use crate::call::{Call, CallState, SendCount};
use crate::provider::{Ending, Judgement, Summary, Verdict, quota_readings};
use crate::support::telemetry;

/// Settles its booking exactly once: when the response ends, or else when it is dropped.
pub(super) struct Reservation {
    lane: Arc<Lane>,
    booking: Option<Box<Booking>>,
    request: Arc<Summary>,
    journey: Arc<CallState>,
    admitted: SendCount,
}

impl Reservation {
    pub(super) fn new(lane: Arc<Lane>, booking: Box<Booking>, call: &Call) -> Self {
        lane.keep_linked();
        let (request, journey) = (call.summary().clone(), call.state.clone());
        Self { lane, booking: Some(booking), request, admitted: journey.send_count(), journey }
    }

    /// Learns from the response's head now, and settles when its body ends.
    pub(super) fn follow(mut self, reply: &mut Reply) {
        if reply.refusal().is_some() || !self.journey.is_sent_since(self.admitted) {
            return;
        }
        let mut answer = self.answer(reply.judgement());
        answer.readings = quota_readings(&reply.head.headers);
        if let Some((_, ending)) = reply.as_whole() {
            return self.tell(Some(&answer), Some(End::Answered(ending)));
        }
        self.tell(Some(&answer), None);
        let has_paused = answer.pause.is_some();
        reply.on_end(move |ending: &Ending| {
            // A throttle can also come as an event, or in trailers.
            let late = (!has_paused).then(|| self.answer(ending.judgement()));
            let late = late.filter(|answer| answer.pause.is_some());
            self.tell(late.as_ref(), Some(End::Answered(ending)));
        });
    }

    fn answer(&self, Judgement { verdict, advice, .. }: Judgement) -> Answer {
        let is_pushback = self.request.format.is_grpc() && advice.wait.is_some();
        let pause = (verdict == Verdict::Throttled || is_pushback).then_some(advice.wait);
        if verdict == Verdict::Throttled {
            telemetry::THROTTLED.add(&self.lane.label(), 1);
        } else if verdict == Verdict::Success && !self.lane.is_proven.load(Relaxed) {
            self.lane.is_proven.store(true, Relaxed);
        }
        Answer { verdict, pause, readings: [None; 4] }
    }

    fn tell(&mut self, answer: Option<&Answer>, end: Option<End<'_>>) {
        let settled = self.booking.take_if(|_| end.is_some());
        let Some(booking) = settled.as_ref().or(self.booking.as_ref()) else { return };
        self.lane.loosen(|state, now| {
            if let Some(answer) = answer {
                state.ledger.answer(booking, answer, now);
            }
            if let Some(end) = end {
                self.lane.settle(state, (booking, &self.request), end, now);
            }
        });
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let is_sent = self.journey.is_sent_since(self.admitted);
        self.tell(None, Some(if is_sent { End::Unanswered } else { End::Unsent }));
    }
}
