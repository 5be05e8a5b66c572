//! Quotas that the provider announces, and the part of them that somebody else spends.

use std::time::Duration;

use super::window::WindowGuess;
use crate::admission::{Counter, MAX_TRANSIT, Pacer};
use crate::layers::rate_limit::account::Account;
use crate::layers::rate_limit::gate::Gate;
use crate::layers::rate_limit::limits::{MINUTE, Quota};
use crate::layers::rate_limit::load::Load;
use crate::provider::{QuotaReading, Unit};
use crate::support::clock::Time;

/// The provider's count differs from ours by up to this share with nobody else at work.
const NOISE: f64 = 0.03;
/// Answers come out of order, so what others spend is taken at its peak over the last two spans,
/// of which a window has this many.
const SPANS: u32 = 12;
/// Their spending is a sum of random calls, and drifts while the news of it ages. Over a span, its
/// standard deviation is about this times the root of the sum times one call.
const DRIFT: f64 = 0.55;
/// A quota this full is being used up. From then on it is spent steadily, since only our own
/// calls bring news of what others spend, and a burst would be out before the news is in.
const PRESSED: f64 = 0.8;
/// How much faster than evenly that is, and the share of a window that may go at once.
const STEADY: (f64, f64) = (1.5, 0.03);
/// A reading this old no longer shuts a lane: the provider's day may have ended, or it was wrong.
pub(in crate::layers::rate_limit) const STALE: Duration = Duration::from_secs(600);

#[derive(Debug)]
pub(in crate::layers::rate_limit) struct Announced {
    window: WindowGuess,
    /// A configured quota is at least as strict.
    is_covered: bool,
    contested_until: Time,
    read_at: Time,
    booked_at: Time,
    /// The most that others had spent, in this span and in the one before.
    peaks: [f64; 2],
    span_ends: Time,
    /// With no news by then, one call may go and fetch some.
    probe_at: Time,
    /// One call may go then whatever the count, since the window is in doubt.
    recheck_at: Option<Time>,
    pressed_until: Time,
    pacer: Pacer,
    /// The share of the quota that a call tends to take.
    mean_share: f64,
}

/// What we had spent of a quota when a call was booked, to compare with its response's reading.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::layers::rate_limit) struct Own {
    /// All but what was booked at that very moment, to which later calls may have added.
    earlier: f32,
    /// How much more the calls in flight may have been charged.
    doubt: f32,
}

impl Own {
    pub(in crate::layers::rate_limit) fn of(gate: &Gate, flying: Load, now: Time) -> Self {
        let Counter::Sliding(count) = &gate.counter else { return Self::default() };
        let earlier = gate.charged(flying, now) - count.since(now) as f64;
        let doubt = flying.firm + 2.0 * (flying.upfront_variance + flying.variance).sqrt();
        Self { earlier: earlier as f32, doubt: doubt as f32 }
    }
}

/// Adopts the reading that came with the answer to a call that was `booked` then. `peers` is
/// what the rest of our fleet has spent.
pub(in crate::layers::rate_limit) fn follow(
    account: &mut Account,
    reading: &QuotaReading,
    (own, booked): (Own, Time),
    peers: u64,
    now: Time,
) {
    let (unit, flying) = (reading.unit, account.flying(reading.unit));
    let gates = &mut account.gates;
    let found = gates.iter().position(|gate| gate.announced.is_some() && gate.quota.unit == unit);
    let known = found.and_then(|index| gates[index].announced.take());
    let mut announced = known.unwrap_or_else(|| Box::new(Announced::new(now)));
    let guess = announced.window.update(reading, now);
    let same = |quota: &Quota| (quota.unit, quota.amount) == (unit, reading.limit);
    let configured = account.limits.all_quotas().find(same).filter(|_| reading.window.is_none());
    let window = configured.map_or(guess, |quota| quota.window);
    announced.recheck_at = announced.window.doubt_ends.filter(|_| configured.is_none());
    let quota = Quota { unit, amount: reading.limit, window };
    announced.is_covered = account.limits.all_quotas().any(|configured| {
        (configured.unit, configured.window) == (unit, window) && configured.amount <= quota.amount
    });
    let gate = match found {
        Some(index) if gates[index].quota == quota => &mut gates[index],
        _ => {
            let old = found.map(|index| gates.remove(index));
            (announced.pacer, announced.pressed_until) = Default::default();
            account.open_gate(quota, true, old, now)
        }
    };
    let (own, then) = match booked > gate.began {
        true => (own, booked),
        false => (Own::of(gate, flying, now), now),
    };
    // Calls that left just after this one may have arrived before it.
    let alongside = match &gate.counter {
        Counter::Sliding(count) => count.since(then) - count.since(then + MAX_TRANSIT),
        _ => 0,
    };
    let spent = reading.remaining.map_or(0, |remaining| reading.limit - remaining);
    let foreign = spent.saturating_sub(peers) as f64 - alongside as f64 - f64::from(own.earlier);
    // Our window slides, while the provider's may have refilled or begun anew.
    if reading.remaining.is_some() && quota.window > STALE && announced.is_stale(now) {
        let lapsed = (f64::from(own.earlier) + alongside as f64 - spent as f64) as u64;
        gate.windows().for_each(|count| count.forget(lapsed));
    }
    let is_real = foreign > NOISE * quota.amount as f64 + f64::from(own.doubt);
    announced.note(quota, if is_real { foreign } else { 0.0 }, now);
    gate.announced = Some(announced);
}

/// The provider has refused a call for lack of room in this quota, so our count alone is not enough.
pub(in crate::layers::rate_limit) fn contest(account: &mut Account, unit: Unit, now: Time) {
    for gate in account.gates.iter_mut().filter(|gate| gate.quota.unit == unit) {
        if let Some(announced) = &mut gate.announced {
            announced.contested_until = now + 2 * gate.quota.window;
        }
    }
}

/// A call has succeeded, and its readings have been followed.
pub(in crate::layers::rate_limit) fn forget_unannounced(account: &mut Account, now: Time) {
    account.gates.retain(|gate| !gate.announced.as_ref().is_some_and(|it| it.is_stale(now)));
}

impl Announced {
    fn new(now: Time) -> Self {
        Self {
            window: WindowGuess::new(now),
            is_covered: false,
            contested_until: Time::ZERO,
            read_at: now,
            booked_at: now,
            peaks: [0.0; _],
            span_ends: now,
            probe_at: now,
            recheck_at: None,
            pressed_until: Time::ZERO,
            pacer: Pacer::default(),
            mean_share: 0.0,
        }
    }

    fn note(&mut self, quota: Quota, foreign: f64, now: Time) {
        if self.span_ends <= now {
            let span = memory(quota) / SPANS;
            let before = if now < self.span_ends + span { self.peaks[0] } else { 0.0 };
            (self.peaks, self.span_ends) = ([0.0, before], now + span);
        }
        self.peaks[0] = self.peaks[0].max(foreign);
        (self.read_at, self.probe_at) = (now, now + memory(quota));
    }

    pub(in crate::layers::rate_limit) fn foreign(&self) -> f64 {
        self.peaks.into_iter().fold(0.0, f64::max)
    }

    /// When a call fits beside what others spend. `fits` tells that for a quota of any size.
    pub(in crate::layers::rate_limit) fn opening(
        &self,
        quota: Quota,
        size: f64,
        fits: impl Fn(f64) -> Time,
        now: Time,
    ) -> Time {
        // One call fetches news, but not out of a share that is to be left unused.
        if self.is_stale(now) && now >= self.booked_at + STALE && size >= quota.amount as f64 {
            return Time::ZERO;
        }
        let paced = self.pacer.next().saturating_sub(quota.window.mul_f64(STEADY.1));
        let foreign = self.foreign();
        let drift = DRIFT * (foreign * self.mean_share * quota.amount as f64).sqrt();
        // Headroom that `utilization` leaves is for just such others.
        let rest = size.min(quota.amount as f64 - foreign - drift);
        let mut time = if rest < 1.0 { Time::MAX } else { fits(rest) };
        if rest < size {
            time = time.min(fits(size).max(self.probe_at));
        }
        time.max(paced).min(self.recheck_at.unwrap_or(Time::MAX))
    }

    /// A call takes this share of the quota, which is then this full.
    pub(in crate::layers::rate_limit) fn book(
        &mut self,
        quota: Quota,
        share: f64,
        full: f64,
        now: Time,
    ) {
        self.booked_at = now;
        self.mean_share += (share - self.mean_share) / 16.0;
        self.recheck_at.take_if(|time| *time <= now);
        if now >= self.probe_at {
            self.probe_at = now + memory(quota);
        }
        let rest = (1.0 - self.foreign() / quota.amount as f64).max(NOISE);
        if full > PRESSED * rest && quota.window <= MINUTE {
            self.pressed_until = now + 2 * quota.window;
        }
        if now < self.pressed_until && !self.is_redundant() {
            self.pacer.take(now, (share / rest / STEADY.0).min(1.0) * quota.window.as_secs_f64());
        }
    }

    pub(in crate::layers::rate_limit) fn is_redundant(&self) -> bool {
        self.is_covered && self.foreign() == 0.0 && self.contested_until <= self.read_at
    }

    fn is_stale(&self, now: Time) -> bool {
        now >= self.read_at + STALE
    }

    /// False if the limit may have been raised since it was last read.
    pub(in crate::layers::rate_limit) fn is_recent(&self, now: Time) -> bool {
        now < self.read_at + MINUTE
    }
}

/// How long news of what others spend holds.
fn memory(quota: Quota) -> Duration {
    quota.window.min(MINUTE)
}
