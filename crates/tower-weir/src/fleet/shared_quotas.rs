//! A lane's quotas and calls in flight, in the store's terms.
//!
//! A lane has one of these for its own limits, and one for its part in the global ones.

use std::ops::Range;

use super::protocol::{CounterKind, CounterState, Millis, RecordReport};
use super::shared_counter::{Shape, SharedCounter};
use super::shared_record::SharedRecord;
use super::time::{Now, duration, millis};
use crate::admission::{
    Cause, Counter, Crossing, Estimate, InFlight, Quota, QuotaSet, QuotaState, READING_LIFETIME,
    Spent, output_over_time, portion,
};
use crate::provider::Unit;
use crate::support::setting::Share;

pub(super) struct SharedQuotas {
    pub(super) record: SharedRecord,
    /// For each of the record's counters, the strictest quota that it counts for.
    strictest: Vec<Strictest>,
    max_calls: Option<u64>,
    /// The calls that this member has booked in the record, and that have not ended.
    in_flight: InFlight,
}

#[derive(Clone, Copy)]
struct Strictest {
    quota: Quota,
    /// How much it holds at once.
    size: f64,
}

impl SharedQuotas {
    pub(super) fn new(record: SharedRecord) -> Self {
        Self { record, strictest: Vec::new(), max_calls: None, in_flight: InFlight::default() }
    }

    /// Keeps a shared counter for each counter of `set`, which learning and the user can change. A
    /// new one begins with what is `spent` of its quota.
    pub(super) fn follow(
        &mut self,
        set: &QuotaSet,
        alert_at: &[Share],
        spent: impl Fn(&QuotaState) -> u64,
        now: Millis,
    ) {
        let mut old = std::mem::take(&mut self.record.counters);
        self.strictest.clear();
        for state in set.quotas.iter().filter(|state| is_shared(state)) {
            let quota = state.quota;
            let strictest = Strictest { quota, size: quota.amount as f64 * state.burst };
            for shape in shapes(state) {
                let unit = quota.unit.as_str();
                let is_same = |it: &SharedCounter| it.unit == unit && it.shape == shape;
                // A configured quota and a learned one may have the same counter.
                if let Some(index) = self.record.counters.iter().position(is_same) {
                    if strictest.size < self.strictest[index].size {
                        self.strictest[index] = strictest;
                    }
                    continue;
                }
                self.strictest.push(strictest);
                if let Some(index) = old.iter().position(is_same) {
                    self.record.counters.push(old.remove(index));
                    continue;
                }
                let alert_at = if shape.kind() == CounterKind::Generated { &[] } else { alert_at };
                let new = SharedCounter::new(unit, shape.clone(), alert_at);
                self.record.counters.push_mut(new).advance(now);
                self.record.spend(now, |it| if is_same(it) { spent(state) as i64 } else { 0 });
            }
        }
        self.record.advance(now);
        self.max_calls = set.limits.max_concurrent.map(|most| most.0);
    }

    /// True if other members must know of the calls in flight. Under quotas of requests alone, the
    /// end of a call changes nothing, which saves an exchange.
    pub(super) fn counts_in_flight(&self) -> bool {
        self.max_calls.is_some() || self.strictest.iter().any(|it| it.quota.unit != Unit::Requests)
    }

    /// True if the store keeps something for this member that must be renewed.
    pub(super) fn holds(&self) -> bool {
        self.counts_in_flight() && self.in_flight.calls() > 0
    }

    /// A call is in flight from now on.
    pub(super) fn begin(&mut self, call: &Estimate) {
        self.in_flight.add(call);
    }

    /// Spends what the store books when it grants a call, for a call that went without asking.
    pub(super) fn spend_upfront(&mut self, call: &Estimate, at: Millis) {
        self.spend(at, |unit| call.load(unit).upfront as i64);
    }

    /// Gives that back, for a call that was granted and did not go.
    pub(super) fn refund_upfront(&mut self, call: &Estimate, at: Millis) {
        self.spend(at, |unit| -(call.load(unit).upfront as i64));
    }

    /// Corrects what was booked for a call that lasted for `span`, and spends its output.
    pub(super) fn settle(&mut self, call: &Estimate, spent: Spent, span: Range<Millis>) {
        self.record.advance(span.end);
        let charge = |unit| call.final_charge(spent, unit);
        self.spend(span.start, |unit| charge(unit).upfront as i64 - call.load(unit).upfront as i64);
        for unit in Unit::ALL {
            let mut spend_output = |at, tokens: u64, as_generated: bool| {
                self.record.spend(at, |counter| {
                    let is_generated = counter.shape.kind() == CounterKind::Generated;
                    let counts = unit_of(counter) == Some(unit) && is_generated == as_generated;
                    if counts { tokens as i64 } else { 0 }
                });
            };
            let output = charge(unit).output;
            spend_output(span.end, output, false);
            for part in output_over_time(output, duration(span.end - span.start)) {
                spend_output(span.start + millis(part.after), part.tokens, true);
            }
        }
        self.in_flight.remove(call);
    }

    fn spend(&mut self, at: Millis, amount: impl Fn(Unit) -> i64) {
        self.record.spend(at, |counter| unit_of(counter).map_or(0, &amount));
    }

    /// The report, with `claims` on this `share` of each quota. It must have followed `set`.
    pub(super) fn report(
        &mut self,
        set: &QuotaSet,
        claims: &[Estimate],
        share: f64,
        now: Now,
    ) -> RecordReport {
        let mut report = self.record.report(now.store);
        report.calls = self.in_flight.calls();
        report.max_calls = self.max_calls;
        let counters = &self.record.counters;
        for (index, told) in report.counters.iter_mut().enumerate() {
            let (counter, quota) = (&counters[index], self.strictest[index].quota);
            let weight_of =
                |call: &Estimate| now.weight_of(call.under(&set.limits).load(quota.unit));
            told.window = millis(quota.window);
            told.held = now.weight_of(self.in_flight.load(quota.unit));
            told.claims = claims.iter().map(weight_of).collect();
            for state in set.quotas.iter().filter(|state| counts_for(counter, state)) {
                let size = size_for_fleet(state, share);
                if size < told.size {
                    told.size = size;
                    told.allowed = state.allowed as f64;
                }
                told.is_even |= state.even_flow.is_some() && told.kind != CounterKind::Generated;
            }
            if told.kind == CounterKind::Sliding {
                let second = Shape::Generated(quota.window);
                told.as_generated =
                    counters.iter().position(|it| it.unit == counter.unit && it.shape == second);
            }
        }
        report
    }

    /// The share of the fullest quota that was free when the fleet's count was last seen.
    pub(super) fn room(&self, now: Millis) -> Option<f64> {
        let counters = self.record.counters.iter().zip(&self.strictest);
        let recent = counters.filter(|(counter, _)| now < counter.ends(counter.fleet.at));
        let taken = recent.map(|(it, strictest)| (it.fleet.used + it.fleet.held) / strictest.size);
        taken.reduce(f64::max).map(|fullest| 1.0 - fullest)
    }

    /// Why the store has said no, from the counter that it named.
    pub(super) fn cause(&self, counter: Option<usize>) -> Cause {
        match counter.and_then(|index| self.strictest.get(index)) {
            Some(strictest) => Cause::Quota(strictest.quota),
            None => self.max_calls.map_or(Cause::Throttled, Cause::Concurrency),
        }
    }

    /// The alert thresholds that an exchange has passed.
    pub(super) fn crossings(&mut self, states: &[CounterState], now: Millis) -> Vec<Crossing> {
        let mut crossings = Vec::new();
        let counters = self.record.counters.iter_mut().zip(&self.strictest);
        for ((counter, strictest), state) in counters.zip(states) {
            let (unit, limit) = (counter.unit, strictest.quota.amount as f64);
            let passed = counter.passed(state, strictest.size, now).into_iter();
            crossings.extend(passed.map(|threshold| Crossing { unit, threshold, limit }));
        }
        crossings
    }

    /// What the other members have spent of the quota that the provider announces in this unit.
    /// While that is not known, none of what the provider has counted is taken for a stranger's.
    pub(super) fn spent_by_peers(&self, set: &QuotaSet, unit: Unit) -> u64 {
        let announced =
            set.quotas.iter().find(|it| it.announced.is_some() && it.quota.unit == unit);
        if announced.is_some_and(|state| !is_shared(state)) {
            return 0;
        }
        let counters = &self.record.counters;
        let counter = announced.and_then(|state| counters.iter().find(|it| counts_for(it, state)));
        counter.map_or(u64::MAX, |counter| {
            let fleet = &counter.fleet;
            (fleet.used + fleet.held_by_others + counter.unsent() - counter.own()) as u64
        })
    }
}

/// What the fleet may spend of a quota at once, by calls to which this `share` is open.
fn size_for_fleet(state: &QuotaState, share: f64) -> f64 {
    let allowed = portion(state.allowed, state.burst * share) as f64;
    match &state.announced {
        Some(it) => allowed.min((state.quota.amount as f64 - it.spent_by_others()).max(1.0)),
        None => allowed,
    }
}

/// The shape of a quota's counter, and then that of its second one, if it has that.
pub(super) fn shapes(state: &QuotaState) -> impl Iterator<Item = Shape> + use<> {
    let window = state.quota.window;
    let first = match &state.counter {
        Counter::Sliding(_) => Shape::Sliding(window),
        Counter::Bucket(_) => Shape::Bucket(window),
        Counter::Period(period) => Shape::Period(period.calendar.clone()),
    };
    std::iter::once(first).chain(state.as_generated.as_ref().map(|_| Shape::Generated(window)))
}

/// A long quota that the provider announces may refill or begin anew, which only its headers tell.
/// So each process follows those, and takes its peers for strangers.
fn is_shared(state: &QuotaState) -> bool {
    state.announced.is_none() || state.quota.window <= READING_LIFETIME
}

fn counts_for(counter: &SharedCounter, state: &QuotaState) -> bool {
    is_shared(state)
        && unit_of(counter) == Some(state.quota.unit)
        && shapes(state).any(|shape| shape == counter.shape)
}

fn unit_of(counter: &SharedCounter) -> Option<Unit> {
    Unit::ALL.into_iter().find(|unit| unit.as_str() == counter.unit)
}
