//! Following the quotas that a provider announces in its response headers.
//!
//! A reading gives a limit, and often what remains of it. The limit becomes a quota of the lane.
//! What remains is compared with our own count: if the provider has counted clearly more, somebody
//! else spends the same quota, and the lane leaves that much to them.
//!
//! The quota is counted as a sliding window, which fits any provider, and also as a token bucket. The
//! bucket decides for as long as the readings show one, and agree with our count of it.

use super::counter::{Counter, MAX_TRANSIT};
use super::learn::{Announced, COUNT_NOISE, READING_LIFETIME};
use super::limits::Quota;
use super::load::{Estimate, Load};
use super::quota_set::QuotaSet;
use super::quota_state::QuotaState;
use super::rule::INPUT_SAFETY;
use crate::provider::{Detail, Host, QuotaReading, Unit, Verdict};
use crate::support::clock::Time;

/// Standard deviations by which the calls in flight may have been charged more than we think,
/// before the excess is taken for somebody else's.
const IN_FLIGHT_MARGIN: f64 = 2.0;

/// What we had spent of a quota when a call was booked, to compare with its response's reading.
///
/// Every call in flight keeps one for each unit, so the numbers are short ones.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct OwnSpending {
    /// All but what was booked at that very moment, to which later calls may have added.
    earlier: f32,
    /// How much more the calls in flight may have been charged.
    margin: f32,
    /// The same as `earlier`, for a bucket.
    earlier_in_bucket: f32,
}

impl OwnSpending {
    pub(super) fn of(state: &QuotaState, in_flight: Load, now: Time) -> Self {
        let Counter::Sliding(count) = &state.counter else { return Self::default() };
        let just_booked = count.since(now) as f64;
        let earlier = state.most_charged(in_flight, now) - just_booked;
        let in_bucket = state.most_missing(in_flight, now) - just_booked;
        let spread = (in_flight.upfront_variance + in_flight.output_variance).sqrt();
        let margin = in_flight.fixed_hold + IN_FLIGHT_MARGIN * spread;
        Self { earlier: earlier as f32, margin: margin as f32, earlier_in_bucket: in_bucket as f32 }
    }
}

/// What we know to have been spent at the moment that a reading describes.
#[derive(Clone, Copy)]
pub(super) struct Explained {
    /// When the call that brought the reading was booked.
    pub(super) booked_at: Time,
    pub(super) own: OwnSpending,
    /// What the other processes of our fleet had spent.
    pub(super) by_peers: u64,
    /// False if the provider has turned the call away.
    pub(super) is_accepted: bool,
}

/// What is to be taken from a reading in the response to `call`, if anything.
pub(super) fn believed(
    reading: &QuotaReading,
    verdict: Verdict,
    call: &Estimate,
    host: &Host,
) -> Option<QuotaReading> {
    // An exhausted quota may be one credential's alone, and a failing server's headers may be anything.
    if matches!(verdict, Verdict::QuotaExhausted | Verdict::Failed) {
        return None;
    }
    let load = call.load(reading.unit);
    let error = INPUT_SAFETY * load.upfront_variance.sqrt() + call.forecast.input_bias;
    let surely_charged = match (verdict, reading.unit) {
        (Verdict::Success, Unit::Requests) => 1,
        (Verdict::Success, _) => (load.upfront - error) as u64,
        _ => 0,
    };
    match reading.detail {
        // Such a host's count of requests may be that of a few seconds.
        Detail::RemainingOnly if host.is_paced && reading.unit == Unit::Requests => None,
        Detail::RemainingOnly => {
            let limit = (reading.remaining? + surely_charged).max(1);
            Some(QuotaReading { limit, ..*reading })
        }
        _ => Some(*reading),
    }
}

/// Adopts a reading.
pub(super) fn follow(set: &mut QuotaSet, reading: &QuotaReading, explained: Explained, now: Time) {
    let (unit, in_flight) = (reading.unit, set.in_flight.load(reading.unit));
    let found = set.quotas.iter().position(|it| it.announced.is_some() && it.quota.unit == unit);
    let known = found.and_then(|index| set.quotas[index].announced.as_mut());
    if known.is_some_and(|announced| announced.doubts(reading)) {
        tracing::info!(unit = unit.as_str(), limit = reading.limit, "ignoring an odd quota header");
        return;
    }
    let known = found.and_then(|index| set.quotas[index].announced.take());
    let mut announced = known.unwrap_or_else(|| Box::new(Announced::new(now)));
    if explained.is_accepted && set.may_learn_buckets() {
        announced.note_refill(reading, now.saturating_sub(explained.booked_at));
    }
    let quota = announced.quota_in(reading, &set.limits, now);
    let state = match found {
        Some(index) if set.quotas[index].quota == quota => &mut set.quotas[index],
        _ => {
            let replaced = found.map(|index| set.quotas.remove(index));
            announced.restart_pacing();
            set.add_learned(quota, replaced, now)
        }
    };

    // A quota that is younger than the call has no record of that moment, so the present stands in.
    let Explained { booked_at, own, by_peers, .. } = if explained.booked_at > state.began {
        explained
    } else {
        Explained { booked_at: now, own: OwnSpending::of(state, in_flight, now), ..explained }
    };
    // Calls that left just after this one may have arrived before it.
    let alongside = match &state.counter {
        Counter::Sliding(count) => count.since(booked_at) - count.since(booked_at + MAX_TRANSIT),
        _ => 0,
    };
    let counted = reading.remaining.map_or(0, |remaining| quota.amount - remaining);
    let before = counted.saturating_sub(by_peers) as f64 - alongside as f64;
    let by_others = before - f64::from(own.earlier);

    // Our long window slides, while the provider's may have refilled or begun anew.
    if reading.remaining.is_some() && quota.window > READING_LIFETIME && announced.is_stale(now) {
        let lapsed = (f64::from(own.earlier) + alongside as f64 - counted as f64) as u64;
        state.sliding_windows().for_each(|count| count.forget(lapsed));
    }
    let noise = COUNT_NOISE * quota.amount as f64 + f64::from(own.margin);
    announced.note_others(quota, if by_others > noise { by_others } else { 0.0 }, now);
    if before - f64::from(own.earlier_in_bucket) > noise {
        announced.note_overdrawn(quota, now);
    }
    state.announced = Some(announced);
    set.choose_counters(now);
}

/// The provider has refused a call for lack of room in this unit, so our own count is not enough.
pub(super) fn note_refusal(set: &mut QuotaSet, unit: Unit, now: Time) {
    for state in set.quotas.iter_mut().filter(|state| state.quota.unit == unit) {
        let quota: Quota = state.quota;
        if let Some(announced) = &mut state.announced {
            announced.note_refusal(quota, now);
        }
    }
}

/// Drops the quotas that successful answers have long ceased to announce.
pub(super) fn forget_stale(set: &mut QuotaSet, now: Time) {
    let before = set.quotas.len();
    set.quotas.retain(|state| !state.announced.as_ref().is_some_and(|it| it.is_stale(now)));
    if set.quotas.len() < before {
        set.choose_counters(now);
    }
}
