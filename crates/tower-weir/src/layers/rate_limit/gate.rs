//! One quota, and the rule by which a call fits into it.

use std::cell::Cell;
use std::time::Duration;

use super::learn::Announced;
use super::limits::{Algorithm, DAY, Limits, MINUTE, Quota};
use super::load::Load;
use super::opening::{Cause, ON_CHANGE, Opening};
use crate::admission::{
    Alarm, Alert, Bucket, Calendar, Counter, MAX_TRANSIT, Pacer, Period, Sliding,
};
use crate::provider::Unit;
use crate::support::clock::{Clock, Time};
use crate::support::setting::Share;

/// Standard deviations of room for the error of the inputs, which the provider checks at once.
pub(super) const INPUT_SAFETY: f64 = 3.0;
/// And for the outputs, whose excess the next calls can still make up for.
pub(super) const OUTPUT_SAFETY: f64 = 2.0;
/// A bucket carries debt, so one call counts as no more than this many quotas.
const MOST_DEBT: f64 = 10.0;

#[derive(Debug)]
pub(super) struct Gate {
    pub(super) quota: Quota,
    /// What may be spent in each window.
    pub(super) allowed: u64,
    /// What may be spent at once, as a multiple of that.
    pub(super) burst: f64,
    /// Counts each output from its call's end.
    pub(super) counter: Counter,
    /// Counts each output from when it was generated, so that it also lapses sooner. Providers do
    /// either, and one count that erred both ways would waste a call's duration in every window.
    pub(super) as_generated: Option<Counter>,
    /// When the counter began. It took over all that was in flight then.
    pub(super) began: Time,
    /// Set if the provider, and not the user, stated this quota.
    pub(super) announced: Option<Box<Announced>>,
    pub(super) even_flow: Option<Pacer>,
    last_booked: Time,
    alarm: Alarm,
}

/// The circumstances in which a call asks to pass.
pub(super) struct Moment {
    pub(super) now: Time,
    /// How long a call may take to reach the provider.
    pub(super) transit: Duration,
    /// How long a call tends to last.
    pub(super) duration: Duration,
    /// The share of each quota that is open to this call.
    pub(super) share: f64,
}

impl Gate {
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
        // A day's quota is a cap. Spreading it evenly would make every call wait for minutes.
        let is_even = algorithm == Algorithm::LeakyBucket && quota.window < DAY;
        let (even_flow, alarm) = (is_even.then(Pacer::default), Alarm::new(alert_at));
        Self {
            quota,
            allowed,
            burst,
            as_generated: (quota.unit.counts_output() && matches!(counter, Counter::Sliding(_)))
                .then(|| Counter::Sliding(Sliding::new(quota.window))),
            counter,
            began: Time::ZERO,
            announced: None,
            even_flow,
            last_booked: Time::ZERO,
            alarm,
        }
    }

    /// Continues the count of the gate that this one replaces.
    pub(super) fn succeed(&mut self, old: Self, now: Time) {
        self.even_flow = self.even_flow.take().map(|fresh| old.even_flow.unwrap_or(fresh));
        match (&mut self.counter, old.counter) {
            (Counter::Bucket(new), Counter::Bucket(count)) => new.succeed(&count, now),
            (Counter::Sliding(new), Counter::Sliding(count)) => *new = count,
            (_, count) => return self.begin_with(count.used(now), now),
        }
        (self.as_generated, self.began) = (old.as_generated, old.began);
        self.last_booked = old.last_booked;
        let window = self.quota.window;
        self.windows().for_each(|count| count.window = window);
    }

    /// Its counter, and then its second one, if it has that.
    pub(super) fn counters(&mut self) -> impl Iterator<Item = &mut Counter> {
        std::iter::once(&mut self.counter).chain(&mut self.as_generated)
    }

    /// Those of its counters that are sliding windows.
    pub(super) fn windows(&mut self) -> impl Iterator<Item = &mut Sliding> {
        self.counters().filter_map(|counter| match counter {
            Counter::Sliding(count) => Some(count),
            _ => None,
        })
    }

    pub(super) fn begin_with(&mut self, amount: u64, now: Time) {
        (self.began, self.last_booked) = (now, now);
        self.counters().for_each(|counter| counter.add(now, amount));
    }

    /// When a call that weighs `call` fits beside those in flight.
    pub(super) fn opening(&self, call: Load, flying: Option<Load>, at: &Moment) -> Opening {
        let size = portion(self.allowed, self.burst * at.share) as f64;
        let others = flying.unwrap_or_default();
        let is_held = Cell::new(false);
        let fits = |size| {
            self.fits(size, call, flying, at).unwrap_or_else(|| {
                is_held.set(true);
                // A stream may stay open for hours. Calls that are long overdue are not waited for.
                let overdue = self.last_booked + self.quota.window.max(MINUTE) + at.duration * 3;
                self.fits(size, call, None, at).unwrap_or(ON_CHANGE).max(overdue)
            })
        };
        let paced = self.even_flow.as_ref().map_or(Time::ZERO, Pacer::next);
        let likely = match &self.announced {
            Some(announced) => announced.opening(self.quota, size, fits, at.now),
            None => fits(size),
        };
        let cause = if is_held.get() { Cause::Held } else { Cause::Quota }(self.quota);
        let likely = likely.max(paced);
        if likely <= at.now {
            return Opening::perhaps(likely, cause);
        }
        // With no call in flight, nothing can bring the opening forward.
        if flying.is_none() {
            return Opening::at(likely, cause);
        }
        let refundable = if self.quota.unit == Unit::Requests { 0.0 } else { others.upfront };
        let earliest = self.counter.falls_to(((size - call.upfront).max(0.0) + refundable) as u64);
        Opening { likely, earliest: earliest.max(paced).min(likely), cause }
    }

    /// The rule of admission, for a quota of this size. `None` if a call must end first.
    ///
    /// For a fleet, `exchange.lua` in tower-weir-redis applies the same rule.
    fn fits(&self, size: f64, call: Load, flying: Option<Load>, at: &Moment) -> Option<Time> {
        let (others, window) = (flying.unwrap_or_default(), self.quota.window.as_secs_f64());
        let all = others + call;
        let room_for = |counter: &Counter, more: f64| {
            // A call that may not fit even an empty window has that window to itself.
            let level = Some(size - call.upfront - all.firm - more);
            match counter.falls_to(level.filter(|&l| l >= 0.0 || flying.is_none())? as u64) {
                Time::ZERO => Some(Time::ZERO),
                time => Some(time + at.transit),
            }
        };
        // The provider checks the call against all that it has charged when the call arrives.
        let error = INPUT_SAFETY * all.upfront_variance.sqrt();
        let generated = others.generated(at.now + at.transit, window);
        let ending = generated.min(call.expected + OUTPUT_SAFETY * call.variance.sqrt());
        let if_charged_at_end = room_for(&self.counter, error + ending)?;
        let as_generated = self.as_generated.as_ref().unwrap_or(&self.counter);
        let if_charged_as_generated = room_for(as_generated, error + generated)?;
        // The outputs to come need only the room that there will be when they come. The calls
        // that last longest turn out the largest, and have the most time.
        let to_come = (all.expected + OUTPUT_SAFETY * all.variance.sqrt())
            * (window / at.duration.as_secs_f64()).min(1.0);
        let soon = room_for(&self.counter, to_come)?.saturating_sub(at.duration / 2);
        let in_the_end =
            room_for(&self.counter, to_come + generated / 2.0)?.saturating_sub(at.duration * 3);
        Some(if_charged_at_end.max(if_charged_as_generated).max(soon).max(in_the_end))
    }

    /// The most that the provider may have counted by `time`, of what this process has sent.
    pub(super) fn charged(&self, flying: Load, time: Time) -> f64 {
        let lapsed = time.saturating_sub(MAX_TRANSIT);
        let as_generated = self.as_generated.as_ref().unwrap_or(&self.counter).used(lapsed) as f64
            + flying.generated(time, self.quota.window.as_secs_f64());
        as_generated.max(self.counter.used(lapsed) as f64)
    }

    pub(super) fn book(&mut self, call: Load, now: Time, alerts: &mut Vec<Alert>) {
        let upfront = self.bounded(call.upfront as u64);
        self.last_booked = now;
        self.count(now, alerts, |counter| counter.add(now, upfront));
        self.as_generated.iter_mut().for_each(|counter| counter.add(now, upfront));
        let share = (call.upfront + call.firm + call.expected) / self.allowed as f64;
        let share = share.min(MOST_DEBT);
        if let Some(pacer) = &mut self.even_flow {
            pacer.take(now, share * self.quota.window.as_secs_f64());
        }
        if let Some(announced) = &mut self.announced {
            let fullness = self.counter.used(now) as f64 / self.allowed as f64;
            announced.book(self.quota, share, fullness, now);
        }
    }

    /// Corrects the booking of `call`, and books what has come since.
    pub(super) fn settle(
        &mut self,
        (call, booked): (Load, Time),
        (upfront, later): (u64, u64),
        now: Time,
        alerts: &mut Vec<Alert>,
    ) {
        let change = self.bounded(upfront) as i64 - self.bounded(call.upfront as u64) as i64;
        let (booked, later) = (booked.max(self.began), self.bounded(later));
        self.count(now, alerts, |counter| {
            counter.amend(booked, change);
            counter.add(now, later);
        });
        if let Some(counter) = &mut self.as_generated {
            counter.amend(booked, change);
            for (after, amount) in in_parts(later, now.saturating_sub(booked)) {
                counter.amend(booked + after, amount as i64);
            }
        }
    }

    fn bounded(&self, amount: u64) -> u64 {
        match self.counter {
            Counter::Bucket(_) => amount.min(portion(self.allowed, MOST_DEBT.max(self.burst))),
            _ => amount,
        }
    }

    fn count(&mut self, now: Time, alerts: &mut Vec<Alert>, change: impl FnOnce(&mut Counter)) {
        if !self.alarm.is_set() || self.is_redundant() {
            return change(&mut self.counter);
        }
        let before = self.fullness(now);
        change(&mut self.counter);
        let quiet_until = match &self.counter {
            Counter::Period(period) => period.ends(now),
            _ => now + self.quota.window,
        };
        let (unit, limit) = (self.quota.unit.as_str(), self.quota.amount as f64);
        let passed = self.alarm.passed((before, self.fullness(now)), now..quiet_until);
        alerts.extend(passed.map(|threshold| Alert { key: "".into(), unit, threshold, limit }));
    }

    /// The share of the quota that is in use.
    pub(super) fn fullness(&self, now: Time) -> f64 {
        self.counter.used(now) as f64 / (self.quota.amount as f64 * self.burst)
    }

    /// True for a learned quota that adds nothing to a configured one.
    pub(super) fn is_redundant(&self) -> bool {
        self.announced.as_ref().is_some_and(|announced| announced.is_redundant())
    }
}

/// An output in parts, each with the time into its call when most of it was there.
pub(super) fn in_parts(output: u64, took: Duration) -> impl Iterator<Item = (Duration, u64)> {
    let parts = if took > MAX_TRANSIT { 4 } else { 1 };
    (0..parts).map(move |part| {
        (took * (3 * part + 2) / (3 * parts), (output + u64::from(part)) / u64::from(parts))
    })
}

/// Rounded down, but for the error of a product such as 0.29 × 100, and never to nothing.
pub(super) fn portion(amount: u64, share: f64) -> u64 {
    ((amount as f64 * share + 1e-6) as u64).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parts_of_an_output_add_up_and_spread_over_its_call() {
        let parts = |millis| in_parts(103, Duration::from_millis(millis)).collect::<Vec<_>>();
        let part = |(millis, amount)| (Duration::from_millis(millis), amount);
        assert_eq!(parts(12_000), [(2000, 25), (5000, 26), (8000, 26), (11_000, 26)].map(part));
        assert_eq!(parts(240), [part((160, 103))]);
    }
}
