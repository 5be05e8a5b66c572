//! Finding a limit that nobody states, from the refusals that it causes.
//!
//! This is congestion control. Between two runs of refusals the provider accepted calls at some
//! rate, so the limit is about that. The lane paces itself just below it, and then raises the rate,
//! slowly at first, until it is refused again or the limit has evidently gone.

use std::time::Duration;

use crate::admission::counter::{Pacer, Sliding};
use crate::admission::limits::MINUTE;
use crate::support::clock::Time;

/// One refusal may be chance. Another within this time, which covers two windows, is a limit.
const RECURRENCE: Duration = Duration::from_secs(120);
/// Fewer calls than this in a minute say nothing about a rate.
const CALLS_NEEDED: u64 = 10;
/// A cut never goes below this share of what the provider accepted in the last minute.
const FLOOR: f64 = 0.8;
/// The least and the most that one cut takes off the rate.
const SMALLEST_CUT: f64 = 0.03;
const LARGEST_CUT: f64 = 0.33;
/// With no refusal for this long, the rate has grown over twentyfold, and is no longer held.
const LIFETIME: Duration = Duration::from_secs(360);
/// No call waits longer than this many seconds for the pace, as a minute's quota is whole by then.
const LONGEST_GAP: f64 = 60.0;

/// The calls that the provider has accepted, and the rate at which it seems to accept them.
#[derive(Debug)]
pub(super) struct RateGuess {
    calls: Sliding,
    tokens: Sliding,
    since_refusal: Option<Accepted>,
    rate: Option<Rate>,
    pacer: Pacer,
}

/// What the provider has accepted since the last run of refusals began.
#[derive(Debug)]
struct Accepted {
    since: Time,
    calls: u64,
    tokens: u64,
}

/// The rate that the lane keeps to.
#[derive(Debug)]
struct Rate {
    /// Calls of the mean size in a second.
    per_second: f64,
    mean_tokens: f64,
    since: Time,
}

impl Rate {
    /// It creeps up at first, while the limit is near, and then ever faster.
    fn at(&self, now: Time) -> f64 {
        let minutes = now.saturating_sub(self.since).as_secs_f64() / 60.0;
        self.per_second * (1.0 + 0.1 * minutes + 0.02 * minutes.powi(4))
    }

    /// The limit may be on calls or on tokens, so a call weighs half as one and half by its size.
    fn weight(&self, calls: u64, tokens: u64) -> f64 {
        if self.mean_tokens < 1.0 {
            return calls as f64;
        }
        (calls as f64 + tokens as f64 / self.mean_tokens) / 2.0
    }
}

impl RateGuess {
    pub(super) fn new() -> Self {
        Self {
            calls: Sliding::new(MINUTE),
            tokens: Sliding::new(MINUTE),
            since_refusal: None,
            rate: None,
            pacer: Pacer::default(),
        }
    }

    pub(super) fn calls_since(&self, time: Time) -> u64 {
        self.calls.since(time)
    }

    /// When the next call may go. One that has been refused before first lets room build up, or a
    /// large one might never get by.
    pub(super) fn next(&self, tokens: u64, attempts: u32) -> Time {
        let own_gap = self.rate.as_ref().map_or(0.0, |it| it.weight(1, tokens) / it.per_second);
        self.pacer.next()
            + Duration::from_secs_f64((own_gap * f64::from(attempts)).min(LONGEST_GAP))
    }

    pub(super) fn book(&mut self, tokens: u64, now: Time) {
        self.calls.add(now, 1);
        self.tokens.add(now, tokens);
        if let Some(accepted) = &mut self.since_refusal {
            accepted.calls += 1;
            accepted.tokens = accepted.tokens.saturating_add(tokens);
        }
        self.rate.take_if(|rate| now > rate.since + LIFETIME);
        if let Some(rate) = &self.rate {
            self.pacer.take(now, (rate.weight(1, tokens) / rate.at(now)).min(LONGEST_GAP));
        }
    }

    /// The provider did not accept this call after all.
    pub(super) fn unbook(&mut self, tokens: u64, booked_at: Time) {
        self.calls.amend(booked_at, -1);
        self.tokens.amend(booked_at, -(tokens as i64));
        if let Some(accepted) = self.since_refusal.as_mut().filter(|it| it.since < booked_at) {
            accepted.calls = accepted.calls.saturating_sub(1);
            accepted.tokens = accepted.tokens.saturating_sub(tokens);
        }
    }

    /// A new run of refusals has begun.
    pub(super) fn cut(&mut self, now: Time) {
        let fresh = Accepted { since: now, calls: 0, tokens: 0 };
        let Some(accepted) = self.since_refusal.replace(fresh) else { return };
        let (last_minute, elapsed) = (self.calls.used(now), now.saturating_sub(accepted.since));
        if last_minute < CALLS_NEEDED || (self.rate.is_none() && elapsed > RECURRENCE) {
            return;
        }
        let mean_tokens = self.tokens.used(now) as f64 / last_minute as f64;
        let mut rate = Rate { per_second: 0.0, mean_tokens, since: now };
        let measured = rate.weight(accepted.calls, accepted.tokens) / elapsed.as_secs_f64();
        let refused_at = self.rate.as_ref().map_or(measured, |old| old.at(now).min(measured));
        // The sooner the refusals came back, the further off the rate was.
        let cut = (1.0 / (accepted.calls + 2) as f64).clamp(SMALLEST_CUT, LARGEST_CUT);
        rate.per_second = (refused_at * (1.0 - cut)).max(FLOOR * last_minute as f64 / 60.0);
        self.rate = Some(rate);
    }
}
