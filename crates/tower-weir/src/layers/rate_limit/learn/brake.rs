//! Slowing a lane down when the provider throttles it.

use std::time::Duration;

use super::ramp::Ramp;
use super::rate::RateGuess;
use crate::admission::Pacer;
use crate::layers::rate_limit::limits::DAY;
use crate::layers::rate_limit::opening::{Cause, Opening};
use crate::support::clock::Time;

/// The pause when the provider names none. It doubles, four times at most, until a call gets by.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
/// Evenly sent calls arrive unevenly, so each further refusal widens the gaps by this factor.
const WIDER: f64 = 1.04;
const WIDEST: f64 = 1.3;
/// The time in which half of that widening wears off.
const HALF_LIFE: Duration = Duration::from_secs(3600);

#[derive(Debug)]
pub(in crate::layers::rate_limit) struct Brake {
    pub(in crate::layers::rate_limit) paused_until: Time,
    /// When the last run of refusals began. Calls that were already out belong to it.
    episode: Option<Time>,
    /// Runs of refusals with no call taken in between.
    strikes: u32,
    ramp: Ramp,
    /// Set if a minute's requests are enforced by the second: the factor on the even gap.
    stretch: Option<f64>,
    by_second: Pacer,
    guess: RateGuess,
}

/// A call that the provider has throttled.
pub(in crate::layers::rate_limit) struct Throttle {
    pub(in crate::layers::rate_limit) booked: Time,
    pub(in crate::layers::rate_limit) hint: Option<Duration>,
    /// The response shows a quota that had no room for the call.
    pub(in crate::layers::rate_limit) is_explained: bool,
    pub(in crate::layers::rate_limit) rpm: Option<u64>,
}

impl Brake {
    pub(in crate::layers::rate_limit) fn new(is_blind: bool, is_paced: bool) -> Self {
        Self {
            paused_until: Time::ZERO,
            episode: None,
            strikes: 0,
            ramp: if is_blind { Ramp::Blind } else { Ramp::Done },
            stretch: is_paced.then_some(1.0),
            by_second: Pacer::default(),
            guess: RateGuess::new(),
        }
    }

    pub(in crate::layers::rate_limit) fn opening(
        &self,
        in_flight: u64,
        call: (u64, u32),
    ) -> Opening {
        let paced = self.by_second.next().max(self.guess.next(call));
        Opening::at(self.paused_until.max(paced), Cause::Throttled)
            .and(self.ramp.opening(in_flight))
    }

    pub(in crate::layers::rate_limit) fn book(
        &mut self,
        tokens: u64,
        rpm: impl FnOnce() -> Option<u64>,
        now: Time,
    ) {
        self.ramp.book(now);
        self.guess.book(tokens, now);
        if let Some(stretch) = self.stretch(now)
            && let Some(rpm) = rpm()
        {
            self.by_second.take(now, stretch * 60.0 / rpm as f64);
        }
    }

    /// The call was never sent, or was turned away.
    pub(in crate::layers::rate_limit) fn unbook(&mut self, tokens: u64, booked: Time) {
        self.guess.unbook(tokens, booked);
    }

    pub(in crate::layers::rate_limit) fn accept(
        &mut self,
        booked: Time,
        has_told: bool,
        now: Time,
    ) {
        if Some(booked) > self.episode {
            self.strikes = 0;
            self.ramp.accept(has_told, now);
        }
    }

    pub(in crate::layers::rate_limit) fn throttle(&mut self, throttle: &Throttle, now: Time) {
        if Some(throttle.booked) > self.episode {
            if !throttle.is_explained && !self.pace_by_the_second(throttle, now) {
                self.guess.cut(now);
            }
            (self.episode, self.strikes) = (Some(now), (self.strikes + 1).min(5));
        }
        let pause = throttle.hint.unwrap_or(FIRST_PAUSE * (1 << self.strikes.saturating_sub(1)));
        self.pause(now + pause.clamp(Duration::from_millis(1), DAY));
    }

    pub(in crate::layers::rate_limit) fn pause(&mut self, until: Time) {
        if until > self.paused_until {
            (self.paused_until, self.ramp) = (until, Ramp::after_pause(until));
        }
    }

    /// Returns false unless too many calls within one second explain the refusal.
    fn pace_by_the_second(&mut self, throttle: &Throttle, now: Time) -> bool {
        let Some(rpm) = throttle.rpm.filter(|&rpm| rpm >= 60) else { return false };
        let second = throttle.booked.saturating_sub(Duration::from_secs(1));
        let burst = self.guess.calls.since(second) as f64;
        let even = rpm as f64 / 60.0;
        let stretch = match self.stretch(now) {
            None if burst > even => 1.0,
            Some(stretch) if burst * WIDEST >= even && stretch * WIDER <= WIDEST => stretch * WIDER,
            _ => return false,
        };
        self.stretch = Some(stretch);
        true
    }

    fn stretch(&self, now: Time) -> Option<f64> {
        let stretch = self.stretch?;
        let quiet = now.saturating_sub(self.episode.unwrap_or(now));
        Some(1.0 + (stretch - 1.0) * 0.5_f64.powf(quiet.div_duration_f64(HALF_LIFE)))
    }
}
