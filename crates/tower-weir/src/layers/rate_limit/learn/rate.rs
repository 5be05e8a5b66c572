//! Finding a limit that nobody states, from the refusals that it causes.

use std::time::Duration;

use crate::admission::{Pacer, Sliding};
use crate::layers::rate_limit::limits::MINUTE;
use crate::support::clock::Time;

/// One refusal may be chance. Another within this time is a limit.
const RECURRENCE: Duration = Duration::from_secs(120);
/// Fewer calls than this in a minute say nothing about a rate.
const CALLS_NEEDED: u64 = 10;
/// A cut never goes below this share of what the provider took in the last minute.
const FLOOR: f64 = 0.8;
/// With no refusal for this long, the rate is no longer held.
const LIFETIME: Duration = Duration::from_secs(360);

/// The calls that the provider has taken, and the rate at which it seems to take them.
#[derive(Debug)]
pub(super) struct RateGuess {
    pub(super) calls: Sliding,
    tokens: Sliding,
    /// When the last run of refusals began, and the calls and tokens that were taken since.
    spell: Option<(Time, u64, u64)>,
    held: Option<Held>,
    pacer: Pacer,
}

/// The limit may be on calls or on tokens, so a call weighs half as one and half by its size.
#[derive(Debug)]
struct Held {
    per_second: f64,
    mean_tokens: f64,
    since: Time,
}

impl Held {
    /// It creeps up at first, while the limit is near, and then ever faster.
    fn rate(&self, now: Time) -> f64 {
        let minutes = now.saturating_sub(self.since).as_secs_f64() / 60.0;
        self.per_second * (1.0 + 0.1 * minutes + 0.02 * minutes.powi(4))
    }

    fn weight(&self, calls: u64, tokens: u64) -> f64 {
        if self.mean_tokens < 1.0 {
            return calls as f64;
        }
        (calls as f64 + tokens as f64 / self.mean_tokens) / 2.0
    }
}

impl RateGuess {
    pub(super) fn new() -> Self {
        let (calls, tokens) = (Sliding::new(MINUTE), Sliding::new(MINUTE));
        Self { calls, tokens, spell: None, held: None, pacer: Pacer::default() }
    }

    /// A call that has been refused first lets room build up, or a large one might never get by.
    pub(super) fn next(&self, (tokens, attempts): (u64, u32)) -> Time {
        let own = self.held.as_ref().map_or(0.0, |held| held.weight(1, tokens) / held.per_second);
        self.pacer.next() + Duration::from_secs_f64((own * f64::from(attempts)).min(60.0))
    }

    pub(super) fn book(&mut self, tokens: u64, now: Time) {
        self.calls.add(now, 1);
        self.tokens.add(now, tokens);
        if let Some((_, calls, sum)) = &mut self.spell {
            (*calls, *sum) = (*calls + 1, sum.saturating_add(tokens));
        }
        self.held.take_if(|held| now > held.since + LIFETIME);
        if let Some(held) = &self.held {
            self.pacer.take(now, (held.weight(1, tokens) / held.rate(now)).min(60.0));
        }
    }

    /// The provider did not take this call after all.
    pub(super) fn unbook(&mut self, tokens: u64, booked: Time) {
        self.calls.amend(booked, -1);
        self.tokens.amend(booked, -(tokens as i64));
        if let Some((_, calls, sum)) = self.spell.as_mut().filter(|spell| spell.0 < booked) {
            (*calls, *sum) = (calls.saturating_sub(1), sum.saturating_sub(tokens));
        }
    }

    /// A new run of refusals has begun.
    pub(super) fn cut(&mut self, now: Time) {
        let Some((began, calls, tokens)) = self.spell.replace((now, 0, 0)) else { return };
        let (last_minute, elapsed) = (self.calls.used(now), now.saturating_sub(began));
        if last_minute < CALLS_NEEDED || (self.held.is_none() && elapsed > RECURRENCE) {
            return;
        }
        let mean_tokens = self.tokens.used(now) as f64 / last_minute as f64;
        let mut held = Held { per_second: 0.0, mean_tokens, since: now };
        let taken = held.weight(calls, tokens) / elapsed.as_secs_f64();
        let rate = self.held.as_ref().map_or(taken, |old| old.rate(now).min(taken));
        // The sooner the refusals came back, the further off the rate was.
        let cut = (1.0 / (calls + 2) as f64).clamp(0.03, 0.33);
        held.per_second = (rate * (1.0 - cut)).max(FLOOR * last_minute as f64 / 60.0);
        self.held = Some(held);
    }
}
