//! Slowing a lane down when the provider refuses its calls.
//!
//! Many calls are out when a limit is reached, so refusals come in runs. Only the first of a run
//! teaches anything: the others were sent before the lane could know. Every refusal pauses the lane.
//! If the headers do not explain it, the cause is either a minute's limit that is enforced second by
//! second, or a limit that nobody has stated. But where one call alone is refused again and again, the
//! cause is more likely that call, and the lane goes on.

use std::time::Duration;

use super::ramp::Ramp;
use super::unstated::{Counted, UnstatedLimit};
use crate::admission::cause::{Cause, NotUntil};
use crate::admission::counter::Pacer;
use crate::admission::limits::{DAY, MINUTE};
use crate::support::clock::Time;

/// The pause when the provider names none. It doubles with each run until a call gets by.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
/// That stops at 16 s, so that a lane finds the start of a provider's next minute soon enough.
const MOST_DOUBLINGS: u32 = 4;
/// Evenly sent calls arrive unevenly, so each further refusal widens the gaps by this factor.
const GAP_STEP: f64 = 1.04;
/// The network's jitter cannot explain a need for wider gaps than these.
const WIDEST_GAP: f64 = 1.3;
/// The time in which half of that widening wears off. Finding it again costs refusals.
const GAP_HALF_LIFE: Duration = Duration::from_secs(3600);

#[derive(Debug)]
pub(crate) struct Throttle {
    paused_until: Time,
    /// When the last run of refusals began. Calls that were already out belong to it.
    run_began: Option<Time>,
    /// Runs of refusals with no call accepted in between.
    runs: u32,
    /// Too many calls within one second explain the last run.
    is_by_second: bool,
    /// How many calls those runs have refused on their first attempt.
    first_attempts: u32,
    ramp: Ramp,
    /// Set if a minute's requests are enforced by the second: the factor on the even gap.
    gap_factor: Option<f64>,
    by_second: Pacer,
    unstated: UnstatedLimit,
}

/// A call that the provider has throttled.
pub(crate) struct ThrottledCall {
    pub(crate) counted: Counted,
    /// It has been tried before.
    pub(crate) is_repeat: bool,
    /// How long the provider says to wait.
    pub(crate) hint: Option<Duration>,
    /// The response shows a quota that had no room for the call.
    pub(crate) is_explained: bool,
    /// The lane's limit of requests per minute, if one is known.
    pub(crate) rpm: Option<u64>,
}

impl Throttle {
    /// `is_paced` says that the host is known to enforce a minute's requests by the second.
    pub(crate) fn new(has_limits: bool, is_paced: bool) -> Self {
        Self {
            paused_until: Time::ZERO,
            run_began: None,
            runs: 0,
            is_by_second: false,
            first_attempts: 0,
            ramp: if has_limits { Ramp::Done } else { Ramp::Blind { sent: 0 } },
            gap_factor: is_paced.then_some(1.0),
            by_second: Pacer::default(),
            unstated: UnstatedLimit::new(),
        }
    }

    /// When a call of this many `tokens` may go.
    pub(crate) fn not_until(&self, tokens: u64, in_flight: u64, now: Time) -> NotUntil {
        NotUntil::certain(self.paused_until.max(self.by_second.next()), Cause::Throttled)
            .and(self.unstated.not_until(tokens, now))
            .and(self.ramp.not_until(in_flight))
    }

    pub(crate) fn book(
        &mut self,
        tokens: u64,
        rpm: impl FnOnce() -> Option<u64>,
        now: Time,
    ) -> Counted {
        self.ramp.book(now);
        if let Some(factor) = self.gap_factor(now)
            && let Some(rpm) = rpm()
        {
            self.by_second.take(now, factor * 60.0 / rpm as f64);
        }
        self.unstated.book(tokens, now)
    }

    /// The call has used these tokens. With `None`, it was never sent or was turned away.
    pub(crate) fn settle(&mut self, call: &Counted, tokens: Option<u64>) {
        self.unstated.settle(call, tokens);
    }

    /// The provider has accepted a call, and perhaps announced its limits.
    pub(crate) fn note_accepted(&mut self, call: &Counted, has_announced: bool, now: Time) {
        self.unstated.note_accepted(call);
        if self.is_after_run(call.booked_at) {
            self.runs = 0;
            self.ramp.note_accepted(has_announced, now);
        }
    }

    pub(crate) fn note_throttled(&mut self, call: &ThrottledCall, now: Time) {
        if self.is_about_one_call(call, now) {
            return;
        }
        let begins_run = self.is_after_run(call.counted.booked_at);
        if begins_run {
            self.is_by_second = !call.is_explained && self.pace_by_the_second(call, now);
            self.run_began = Some(now);
            self.runs = self.runs.saturating_add(1);
        }
        if !call.is_repeat {
            let is_new = begins_run && self.runs == 1;
            self.first_attempts = if is_new { 1 } else { self.first_attempts.saturating_add(1) };
        }
        if !call.is_explained && !self.is_by_second {
            self.unstated.note_refused(&call.counted, begins_run, now);
        }
        let doublings = self.runs.saturating_sub(1).min(MOST_DOUBLINGS);
        let pause = call.hint.unwrap_or(FIRST_PAUSE * (1 << doublings));
        self.pause_until(now + pause.clamp(Duration::from_millis(1), DAY));
    }

    /// The calls that have gone in the last minute, without those that were turned away.
    pub(crate) fn recent_calls(&self, now: Time) -> u64 {
        self.unstated.calls_since(now.saturating_sub(MINUTE))
    }

    pub(crate) fn paused_until(&self) -> Time {
        self.paused_until
    }

    pub(crate) fn pause_until(&mut self, time: Time) {
        if time > self.paused_until {
            self.paused_until = time;
            self.ramp = Ramp::after_pause(time);
        }
    }

    /// True if the one call that was refused before is refused again, and nothing says why.
    fn is_about_one_call(&self, call: &ThrottledCall, now: Time) -> bool {
        let has_reason = call.hint.is_some() || call.is_explained || self.unstated.is_held(now);
        call.is_repeat && self.first_attempts == 1 && !has_reason
    }

    /// True for a call that was sent with the last run of refusals already known.
    fn is_after_run(&self, booked_at: Time) -> bool {
        self.run_began.is_none_or(|began| booked_at > began)
    }

    /// Returns false unless too many calls within one second explain the refusal.
    fn pace_by_the_second(&mut self, call: &ThrottledCall, now: Time) -> bool {
        let Some(rpm) = call.rpm.filter(|&rpm| rpm >= 60) else { return false };
        let second_before = call.counted.booked_at.saturating_sub(Duration::from_secs(1));
        let (burst, even) = (self.unstated.calls_since(second_before) as f64, rpm as f64 / 60.0);
        let factor = match self.gap_factor(now) {
            None if burst > even => 1.0,
            Some(factor) if burst * WIDEST_GAP >= even && factor * GAP_STEP <= WIDEST_GAP => {
                factor * GAP_STEP
            }
            _ => return false,
        };
        self.gap_factor = Some(factor);
        true
    }

    /// The factor on the even gap, less what has worn off since the last refusal.
    fn gap_factor(&self, now: Time) -> Option<f64> {
        let factor = self.gap_factor?;
        let quiet = now.saturating_sub(self.run_began.unwrap_or(now));
        Some(1.0 + (factor - 1.0) * 0.5_f64.powf(quiet.div_duration_f64(GAP_HALF_LIFE)))
    }
}
