//! One quota, and the rule by which a call fits into it.

use std::time::Duration;

use super::learn::Announced;
use super::limits::{Algorithm, DAY, Limits, Quota};
use super::load::Load;
use super::opening::{Cause, ON_CHANGE, Opening};
use crate::clock::{Clock, Time};
use crate::provider::Unit;
use crate::quota::{Alarm, Alert, Bucket, Calendar, Counter, Pacer, Period, Sliding};
use crate::setting::Share;

/// Standard deviations of room for the error of the inputs, which the provider checks at once.
const INPUT_SAFETY: f64 = 3.0;
/// And for the outputs, whose excess the next calls can still make up for.
const OUTPUT_SAFETY: f64 = 2.0;

#[derive(Debug)]
pub(super) struct Gate {
    pub(super) quota: Quota,
    /// What may be spent in each window.
    pub(super) allowed: u64,
    /// What may be spent at once, as a multiple of that.
    pub(super) burst: f64,
    pub(super) counter: Counter,
    /// When the counter began. It took over all that was in flight then.
    pub(super) began: Time,
    /// Set if the provider, and not the user, stated this quota.
    pub(super) announced: Option<Box<Announced>>,
    even_flow: Option<Pacer>,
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
            counter,
            began: Time::ZERO,
            announced: None,
            even_flow,
            alarm,
        }
    }

    /// Continues the count of the gate that this one replaces.
    pub(super) fn succeed(&mut self, old: Self, now: Time) {
        self.began = old.began;
        match (&mut self.counter, old.counter) {
            (Counter::Sliding(new), Counter::Sliding(mut old)) => {
                old.window = new.window;
                *new = old;
            }
            (new, old) => {
                new.add(now, old.used(now));
                self.began = now;
            }
        }
    }

    /// When a call that weighs `call` fits beside those in flight.
    pub(super) fn opening(&self, call: Load, flying: Option<Load>, at: &Moment) -> Opening {
        let size = portion(self.allowed, self.burst * at.share) as f64;
        let others = flying.unwrap_or_default();
        let (all, window) = (others + call, self.quota.window.as_secs_f64());
        // The provider checks the call against all that it has charged when the call arrives.
        let on_arrival = INPUT_SAFETY * all.upfront_variance.sqrt()
            + others.generated(at.now + at.transit, window);
        // The outputs to come need only the room that there will be when they come.
        let to_come = (all.expected + OUTPUT_SAFETY * all.variance.sqrt())
            * (window / at.duration.as_secs_f64()).min(1.0);
        let fits = |size: f64| {
            // A call that may not fit even an empty window has that window to itself.
            let room_for = |more: f64| match size - call.upfront - all.firm - more {
                level if level < 0.0 && flying.is_some() => None,
                level => Some(self.falls_to(level, at)),
            };
            let ahead = room_for(to_come).map(|time| time.saturating_sub(at.duration / 2));
            room_for(on_arrival).zip(ahead).map_or(ON_CHANGE, |(now, ahead)| now.max(ahead))
        };
        let paced = self.even_flow.as_ref().map_or(Time::ZERO, Pacer::next);
        let likely = match &self.announced {
            Some(announced) => announced.opening(self.quota, size, fits),
            None => fits(size),
        };
        let (likely, cause) = (likely.max(paced), Cause::Quota(self.quota));
        if likely <= at.now {
            return Opening::perhaps(likely, cause);
        }
        let refundable = if self.quota.unit == Unit::Requests { 0.0 } else { others.upfront };
        let earliest = self.counter.falls_to(((size - call.upfront).max(0.0) + refundable) as u64);
        Opening { likely, earliest: earliest.max(paced).min(likely), cause }
    }

    fn falls_to(&self, level: f64, at: &Moment) -> Time {
        match self.counter.falls_to(level as u64) {
            Time::ZERO => Time::ZERO,
            time => time + at.transit,
        }
    }

    pub(super) fn book(&mut self, call: Load, now: Time, alerts: &mut Vec<Alert>) {
        self.count(now, alerts, |counter| counter.add(now, call.upfront as u64));
        let share = (call.upfront + call.firm + call.expected) / self.allowed as f64;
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
        let booked = booked.max(self.began);
        self.count(now, alerts, |counter| {
            counter.amend(booked, upfront as i64 - call.upfront as i64);
            counter.add(now, later);
        });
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

/// Rounded down, but for the error of a product such as 0.29 × 100, and never to nothing.
pub(super) fn portion(amount: u64, share: f64) -> u64 {
    ((amount as f64 * share + 1e-6) as u64).max(1)
}
