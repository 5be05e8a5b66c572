//! Letting a backlog out evenly, while several tenants use a quota.
//!
//! A sliding window that is spent in one burst has nothing left for the rest of its length, and then
//! frees all of it at once for the next burst. A quiet tenant would wait up to a whole window, even
//! as the first in the queue. So once a window is mostly spent, what is left of it is spread over the
//! time until more comes free. From the next window on the flow is even, and as large as before.
//!
//! One tenant alone is never held back.

use std::time::Duration;

use super::cause::{Cause, NotUntil};
use super::counter::Counter;
use super::limits::{DAY, Quota};
use super::load::{Estimate, InFlight, Spent};
use super::quota_state::QuotaState;
use super::rule::INPUT_SAFETY;
use crate::call::TenantId;
use crate::support::clock::Time;

/// The share of a window that may be spent with no gaps. Traffic that stays below it is never
/// delayed, and the rest is enough for the tenants that call now and then.
const BURST: f64 = 2.0 / 3.0;
/// For this many windows after one was mostly spent, no burst is let out. A backlog has then been
/// waiting for that window to lapse, and would spend the next in the same way.
const WARY_WINDOWS: u32 = 2;
/// The room may run out this early, as one in so many parts of a window. The flow is then a little
/// faster than the quota, so that it is the quota which binds, and none of it is wasted.
const GRACE: u32 = 30;
/// The most time that calls can give back, as a share of a window. More would allow a burst.
const MOST_REFUND: f64 = 0.25;

#[derive(Debug, Default)]
pub(crate) struct Spread {
    /// Calls cannot wait, so a gap would only refuse one for which there is room.
    pub(crate) is_off: bool,
    last_booked: Option<Booked>,
    /// When a call of any tenant but the last was booked.
    other_booked_at: Option<Time>,
    /// When a quota was last mostly spent.
    full_at: Option<Time>,
    /// The gaps of the calls so far reach to here.
    paid_until: Time,
    /// Set while calls have gaps.
    pace: Option<Pace>,
}

/// How gaps were last measured, so that a call which uses less than was expected can give time back.
#[derive(Debug)]
struct Pace {
    quota: Quota,
    seconds_per_unit: f64,
    /// What has been given back, by which the next gaps are shorter.
    refund: Duration,
}

#[derive(Clone, Copy, Debug)]
struct Booked {
    tenant: TenantId,
    at: Time,
}

/// The time that must pass before a call, for the sake of one quota.
struct Gap {
    length: Duration,
    quota: Quota,
}

impl Spread {
    /// When the call's gap is over. The gap comes before a call, so a small one never waits for long.
    pub(super) fn not_until(
        &self,
        call: &Estimate,
        quotas: &[QuotaState],
        in_flight: &InFlight,
    ) -> NotUntil {
        match self.gap(call, quotas, in_flight) {
            Some(Gap { length, quota }) => {
                let time = self.paid_until + length.saturating_sub(self.refund());
                NotUntil::uncertain(time, Cause::Quota(quota))
            }
            None => NotUntil::NOW,
        }
    }

    /// Notes a call that is about to be booked.
    pub(super) fn book(
        &mut self,
        tenant: TenantId,
        call: &Estimate,
        quotas: &[QuotaState],
        in_flight: &InFlight,
    ) {
        let now = call.at;
        let (gap, refund) = (self.gap(call, quotas, in_flight), self.refund());
        // A call that goes late leaves the next a little credit, or the flow would lose that time.
        self.paid_until = gap.as_ref().map_or(now, |gap| {
            let due = self.paid_until + gap.length.saturating_sub(refund);
            due.clamp(now.saturating_sub(gap.quota.window / GRACE), now)
        });
        self.pace = gap.map(|Gap { length, quota }| Pace {
            quota,
            seconds_per_unit: length.as_secs_f64() / call.load(quota.unit).total(),
            refund: refund.saturating_sub(length),
        });
        let has_tenants = tenant != TenantId::UNNAMED || self.other_booked_at.is_some();
        let is_full = |state| can_be_spread(state) && is_mostly_spent(state, call, in_flight);
        if has_tenants && quotas.iter().any(is_full) {
            self.full_at = Some(now);
        }
        let before = self.last_booked.replace(Booked { tenant, at: now });
        if let Some(other) = before.filter(|before| before.tenant != tenant) {
            self.other_booked_at = Some(other.at);
        }
    }

    /// Notes what a call has really used.
    pub(super) fn settle(&mut self, call: &Estimate, spent: Spent) {
        let Some(Pace { quota, seconds_per_unit, refund }) = &mut self.pace else { return };
        let charge = call.final_charge(spent, quota.unit);
        let unused = call.load(quota.unit).total() - charge.upfront as f64 - charge.output as f64;
        let seconds = refund.as_secs_f64() + unused * *seconds_per_unit;
        *refund =
            Duration::from_secs_f64(seconds.clamp(0.0, quota.window.as_secs_f64() * MOST_REFUND));
    }

    fn refund(&self) -> Duration {
        self.pace.as_ref().map_or(Duration::ZERO, |pace| pace.refund)
    }

    /// The longest gap that any quota asks for.
    fn gap(&self, call: &Estimate, quotas: &[QuotaState], in_flight: &InFlight) -> Option<Gap> {
        let (now, other_booked_at) = (call.at, self.other_booked_at.filter(|_| !self.is_off)?);
        let needs_gaps = |state: &&QuotaState| {
            let window = state.quota.window;
            let is_shared = now < other_booked_at + window + window / GRACE;
            let is_wary = self.full_at.is_some_and(|at| now < at + window * WARY_WINDOWS);
            is_shared
                && can_be_spread(state)
                && (is_wary || is_mostly_spent(state, call, in_flight))
        };
        let gaps = quotas.iter().filter(needs_gaps).filter_map(|it| gap_in(it, call, in_flight));
        gaps.max_by_key(|gap| gap.length)
    }
}

/// A day's quota is a cap. Spreading it would make every call wait for minutes.
fn can_be_spread(state: &QuotaState) -> bool {
    state.quota.window < DAY && !state.is_redundant()
}

/// True if `call` would take the quota past what may be spent in a burst.
fn is_mostly_spent(state: &QuotaState, call: &Estimate, in_flight: &InFlight) -> bool {
    let (unit, used) = (state.quota.unit, state.spent().used(call.at) as f64);
    let held = in_flight.load(unit);
    used + held.fixed_hold + held.output_mean + call.load(unit).total()
        > BURST * state.allowed as f64
}

/// The gap at which calls like this one could go on until the window has turned over.
fn gap_in(state: &QuotaState, call: &Estimate, in_flight: &InFlight) -> Option<Gap> {
    // A bucket refills evenly by itself.
    let Counter::Sliding(window) = state.spent() else { return None };
    let (unit, now) = (state.quota.unit, call.at);
    let (need, held) = (call.load(unit).total(), in_flight.load(unit));
    let (size, taken) = (state.allowed as f64, window.used(now) as f64 + held.fixed_hold);
    if need == 0.0 {
        return None;
    }
    let grace = state.quota.window / GRACE;
    let (mut room, mut seconds) = (size - taken - INPUT_SAFETY * held.upfront_variance.sqrt(), 0.0);
    for lapse in window.lapses_after(now) {
        let must_last = (lapse.at - now).saturating_sub(grace).as_secs_f64();
        seconds = f64::max(seconds, must_last * need / room.max(need));
        room += lapse.amount as f64;
    }
    Some(Gap { length: Duration::from_secs_f64(seconds), quota: state.quota })
}
