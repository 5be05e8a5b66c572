//! One quota of a lane: what has been spent of it, and when it has room for a call.

use std::cell::Cell;
use std::time::Duration;

use super::alert::{Crossing, Rise, Thresholds};
use super::cause::{Cause, NotUntil};
use super::counter::{Bucket, Calendar, Counter, MAX_TRANSIT, Pacer, Period, Sliding};
use super::learn::Announced;
use super::limits::{Algorithm, DAY, Limits, Quota};
use super::load::{Candidate, Estimate, InFlight, Load, Spent};
use super::rule::{Lapsing, QuotaView, Timing};
use crate::provider::Unit;
use crate::support::clock::{Clock, Time};
use crate::support::setting::Share;

/// A bucket carries debt, so one call counts as no more than this many quotas. Otherwise one absurd
/// report of usage would shut the lane for years.
const MOST_DEBT: f64 = 10.0;
/// The number of parts in which an output is spread over its call. More would gain little, and each
/// is a search in the window.
const OUTPUT_PARTS: u32 = 4;
/// A correction by one in this many parts of a quota is no ordinary error of an estimate.
const FAR_LESS: u64 = 10;

#[derive(Debug)]
pub(crate) struct QuotaState {
    pub(crate) quota: Quota,
    /// What may be spent in each window: the quota, times `utilization`.
    pub(crate) allowed: u64,
    /// What may be spent at once, as a multiple of that.
    pub(crate) burst: f64,
    /// Counts each output from its call's end.
    pub(crate) counter: Counter,
    /// Counts each output from when it was generated, so that it also lapses sooner. Providers do
    /// either, and one count that erred both ways would waste a call's duration in every window.
    pub(crate) as_generated: Option<Counter>,
    /// The same spending as a token bucket has it, for a quota that the provider may keep as one.
    pub(super) bucket: Option<Counter>,
    /// The provider does keep it as one, so that `bucket` decides in place of the other two.
    pub(super) is_bucket: bool,
    /// When the counter began. It took over all that was in flight then.
    pub(super) began: Time,
    /// Set if the provider, and not the user, stated this quota.
    pub(crate) announced: Option<Box<Announced>>,
    /// Set for a leaky bucket.
    pub(crate) even_flow: Option<Pacer>,
    last_booked: Time,
    thresholds: Thresholds,
}

impl Lapsing for Counter {
    fn falls_to(&self, level: u64) -> Time {
        Counter::falls_to(self, level)
    }
}

impl QuotaState {
    pub(super) fn new(quota: Quota, limits: &Limits, alert_at: &[Share], clock: Clock) -> Self {
        let allowed = portion(quota.amount, limits.utilization.map_or(1.0, |share| share.0));
        let (algorithm, mut burst) = (limits.algorithm.unwrap_or_default(), 1.0);
        let counter = match limits.daily_reset.clone().filter(|_| quota.window == DAY) {
            Some(reset) => Counter::Period(Period::new(Calendar::Daily(reset), clock)),
            None if algorithm == Algorithm::TokenBucket => {
                burst = limits.burst_factor.map_or(1.0, |factor| factor.0);
                Counter::Bucket(Bucket::new(allowed, quota.window))
            }
            None => Counter::Sliding(Sliding::new(quota.window)),
        };
        let counts_twice = quota.unit.counts_output() && matches!(counter, Counter::Sliding(_));
        // A day's quota is a cap. Spreading it evenly would make every call wait for minutes.
        let is_even = algorithm == Algorithm::LeakyBucket && quota.window < DAY;
        Self {
            quota,
            allowed,
            burst,
            counter,
            as_generated: counts_twice.then(|| Counter::Sliding(Sliding::new(quota.window))),
            bucket: None,
            is_bucket: false,
            began: Time::ZERO,
            announced: None,
            even_flow: is_even.then(Pacer::default),
            last_booked: Time::ZERO,
            thresholds: Thresholds::new(alert_at),
        }
    }

    /// Continues the count of the quota that this one replaces.
    pub(super) fn continue_from(&mut self, old: Self, now: Time) {
        self.even_flow = self.even_flow.take().map(|fresh| old.even_flow.unwrap_or(fresh));
        match (&mut self.counter, old.counter) {
            (Counter::Bucket(new), Counter::Bucket(count)) => new.continue_from(&count, now),
            (Counter::Sliding(new), Counter::Sliding(count)) => *new = count,
            (_, count) => return self.begin_with(count.used(now), now),
        }
        self.as_generated = old.as_generated;
        self.began = old.began;
        self.last_booked = old.last_booked;
        let window = self.quota.window;
        self.sliding_windows().for_each(|count| count.window = window);
    }

    /// Also counts as a token bucket from now on, which lacks this much.
    pub(super) fn add_bucket(&mut self, missing: u64, now: Time) {
        let bucket = Counter::Bucket(Bucket::new(self.allowed, self.quota.window));
        self.bucket.insert(bucket).add(now, missing.min(self.allowed));
    }

    /// The counter that decides whether a call fits.
    pub(crate) fn spent(&self) -> &Counter {
        self.bucket.as_ref().filter(|_| self.is_bucket).unwrap_or(&self.counter)
    }

    pub(super) fn begin_with(&mut self, amount: u64, now: Time) {
        self.began = now;
        self.last_booked = now;
        self.counters().for_each(|counter| counter.add(now, amount));
    }

    /// Its counter, and then the other two, as far as it has them.
    pub(crate) fn counters(&mut self) -> impl Iterator<Item = &mut Counter> {
        std::iter::once(&mut self.counter).chain(&mut self.as_generated).chain(&mut self.bucket)
    }

    pub(super) fn sliding_windows(&mut self) -> impl Iterator<Item = &mut Sliding> {
        self.counters().filter_map(|counter| match counter {
            Counter::Sliding(count) => Some(count),
            _ => None,
        })
    }

    /// When the call fits beside those in flight. This books nothing.
    pub(super) fn not_until(&self, candidate: &Candidate, in_flight: &InFlight) -> NotUntil {
        let (unit, now) = (self.quota.unit, candidate.now());
        let call = candidate.estimate.load(unit);
        // A call that uses no tokens, such as a listing of models, does not wait for any.
        if call.total() == 0.0 {
            return NotUntil::NOW;
        }
        let duration = candidate.estimate.forecast.duration;
        let timing = Timing { now, transit: candidate.transit, duration };
        let as_generated = self.as_generated.as_ref().filter(|_| !self.is_bucket);
        let view = QuotaView {
            size: portion(self.allowed, self.burst * candidate.share) as f64,
            window: self.quota.window,
            spent: self.spent(),
            spent_as_generated: as_generated.unwrap_or(self.spent()),
            in_flight: (in_flight.calls() > 0).then(|| in_flight.load(unit)),
            last_booked: self.last_booked,
            ahead: 0.0,
        };
        let is_held = Cell::new(false);
        let fits_within = |size| {
            let fit = QuotaView { size, ..view }.fit(call, timing);
            is_held.set(is_held.get() || fit.is_held);
            fit.at
        };
        let fits = match self.announced.as_ref().filter(|_| !self.is_bucket) {
            // Others may spend this quota too, so that less than all of it is ours.
            Some(announced) => announced.not_until(self.quota, view.size, fits_within, now),
            None => fits_within(view.size),
        };
        let cause = if is_held.get() { Cause::Held(self.quota) } else { Cause::Quota(self.quota) };
        let paced = self.even_flow.as_ref().map_or(Time::ZERO, Pacer::next);
        let likely = fits.max(paced);
        if likely <= now {
            return NotUntil::uncertain(likely, cause);
        }
        // With no call in flight, there is no refund that could bring the time forward.
        if view.in_flight.is_none() {
            return NotUntil::certain(likely, cause);
        }
        let earliest = view.earliest(call, unit != Unit::Requests);
        NotUntil { likely, earliest: earliest.max(paced).min(likely), cause }
    }

    /// The most that the provider may have counted by `time`, of what this process has sent.
    pub(super) fn most_charged(&self, in_flight: Load, time: Time) -> f64 {
        let lapsed = time.saturating_sub(MAX_TRANSIT);
        let as_generated = self.as_generated.as_ref().unwrap_or(&self.counter).used(lapsed) as f64
            + in_flight.generated(time, self.quota.window);
        as_generated.max(self.counter.used(lapsed) as f64)
    }

    /// The same for a provider that keeps a token bucket.
    pub(super) fn most_missing(&self, in_flight: Load, time: Time) -> f64 {
        let bucket = self.bucket.as_ref().unwrap_or(&self.counter);
        bucket.used(time.saturating_sub(MAX_TRANSIT)) as f64
            + in_flight.generated(time, self.quota.window)
    }

    pub(super) fn book(&mut self, call: &Estimate, crossings: &mut Vec<Crossing>) {
        let (load, now) = (call.load(self.quota.unit), call.at);
        let upfront = self.bounded(load.upfront as u64);
        self.last_booked = now;
        self.count(now, crossings, |counter| counter.add(now, upfront));
        self.as_generated.iter_mut().for_each(|counter| counter.add(now, upfront));
        let share = (load.total() / self.allowed as f64).min(MOST_DEBT);
        if let Some(pacer) = &mut self.even_flow {
            pacer.take(now, share * self.quota.window.as_secs_f64());
        }
        if let Some(announced) = &mut self.announced {
            let fullness = self.counter.used(now) as f64 / self.allowed as f64;
            announced.book(self.quota, share, fullness, now);
        }
    }

    /// Corrects what was booked for `call` on admission, and books its output.
    pub(super) fn settle(
        &mut self,
        call: &Estimate,
        spent: Spent,
        now: Time,
        crossings: &mut Vec<Crossing>,
    ) {
        // An announced quota is compared with the provider's count. Counting a refused call there
        // would hide that others spent the room that it lacked.
        let is_void = self.announced.is_some() && spent == Spent::Request;
        let unit = self.quota.unit;
        let charge = call.final_charge(if is_void { Spent::Nothing } else { spent }, unit);
        let booked = self.bounded(call.load(unit).upfront as u64);
        let correction = self.bounded(charge.upfront) as i64 - booked as i64;
        let (booked_at, output) = (call.at.max(self.began), self.bounded(charge.output));
        self.count(now, crossings, |counter| {
            counter.amend(booked_at, correction);
            counter.add(now, output);
        });
        // A large prompt has turned out to be cached, so the pace that it set is far too slow.
        let is_far_less = correction < -((self.allowed / FAR_LESS) as i64);
        if let (Some(announced), Spent::Tokens { .. }, true) =
            (&mut self.announced, spent, is_far_less)
            && call.forecast.seen > 0.0
        {
            announced.restart_pacing();
        }
        if let Some(counter) = &mut self.as_generated {
            counter.amend(booked_at, correction);
            for part in output_over_time(output, now.saturating_sub(booked_at)) {
                counter.amend(booked_at + part.after, part.tokens as i64);
            }
        }
    }

    fn bounded(&self, amount: u64) -> u64 {
        match self.bucket.as_ref().unwrap_or(&self.counter) {
            Counter::Bucket(_) => amount.min(portion(self.allowed, MOST_DEBT.max(self.burst))),
            _ => amount,
        }
    }

    /// Changes the counter, and notes the alert thresholds that this passes.
    fn count(&mut self, now: Time, crossings: &mut Vec<Crossing>, change: impl Fn(&mut Counter)) {
        let has_alerts = !self.thresholds.is_empty() && !self.is_redundant();
        let from = has_alerts.then(|| self.fullness(now));
        std::iter::once(&mut self.counter).chain(&mut self.bucket).for_each(change);
        let Some(from) = from else { return };
        let quiet_until = match &self.counter {
            Counter::Period(period) => period.ends(now),
            _ => now + self.quota.window,
        };
        let (unit, limit) = (self.quota.unit.as_str(), self.quota.amount as f64);
        let passed =
            self.thresholds.passed(Rise { from, to: self.fullness(now) }, now..quiet_until);
        crossings.extend(passed.map(|threshold| Crossing { unit, threshold, limit }));
    }

    /// The share of the quota that is in use.
    fn fullness(&self, now: Time) -> f64 {
        self.spent().used(now) as f64 / (self.quota.amount as f64 * self.burst)
    }

    /// True for a learned quota that adds nothing to a configured one.
    pub(super) fn is_redundant(&self) -> bool {
        self.announced.as_ref().is_some_and(|announced| announced.is_redundant())
    }
}

/// A part of an output, and the time into its call when most of that part was there.
#[derive(Debug, PartialEq)]
pub(crate) struct OutputPart {
    pub(crate) after: Duration,
    pub(crate) tokens: u64,
}

/// Spreads an output evenly over the call that generated it.
pub(crate) fn output_over_time(output: u64, took: Duration) -> impl Iterator<Item = OutputPart> {
    let parts = if took > MAX_TRANSIT { OUTPUT_PARTS } else { 1 };
    (0..parts).map(move |part| OutputPart {
        after: took * (3 * part + 2) / (3 * parts),
        tokens: (output + u64::from(part)) / u64::from(parts),
    })
}

/// Rounded down, but for the error of a product such as 0.29 × 100, and never to nothing.
pub(crate) fn portion(amount: u64, share: f64) -> u64 {
    ((amount as f64 * share + 1e-6) as u64).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parts_of_an_output_add_up_and_spread_over_its_call() {
        let parts = |millis| Vec::from_iter(output_over_time(103, Duration::from_millis(millis)));
        let part = |(millis, tokens)| OutputPart { after: Duration::from_millis(millis), tokens };
        assert_eq!(parts(12_000), [(2000, 25), (5000, 26), (8000, 26), (11_000, 26)].map(part));
        assert_eq!(parts(240), [part((160, 103))]);
    }
}
