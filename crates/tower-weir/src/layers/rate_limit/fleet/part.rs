//! An account's gates and calls in flight, in the store's terms.

use std::ops::Range;

use crate::admission::{Alert, Counter};
use crate::fleet::seam::{Millis, Reading, Scope, Weight};
use crate::fleet::{Book, Now, Shape, Tally, duration, millis};
use crate::layers::rate_limit::account::{Account, Entry};
use crate::layers::rate_limit::gate::{Gate, in_parts, portion};
use crate::layers::rate_limit::learn::STALE;
use crate::layers::rate_limit::limits::Quota;
use crate::layers::rate_limit::load::Load;
use crate::layers::rate_limit::opening::Cause;
use crate::provider::Unit;
use crate::support::clock::Time;
use crate::support::setting::Share;

/// A lane's part in its own limits, or in the global ones.
pub(super) struct Part {
    pub(super) book: Book,
    /// For each tally, the strictest quota that it counts for, and how much that holds at once.
    quotas: Vec<(Quota, f64)>,
    max_calls: Option<u64>,
    /// Other members must know of the calls in flight.
    pub(super) matters: bool,
    pub(super) calls: u64,
    flying: [Load; 4],
}

impl Part {
    pub(super) fn new(book: Book) -> Self {
        let (quotas, flying) = Default::default();
        Self { book, quotas, max_calls: None, matters: false, calls: 0, flying }
    }

    /// Keeps a tally for each counter of `account`. A new one begins with `spent` of its gate.
    pub(super) fn follow(
        &mut self,
        account: &Account,
        alert_at: &[Share],
        now: Millis,
        spent: impl Fn(&Gate) -> u64,
    ) {
        let mut old = std::mem::take(&mut self.book.tallies);
        self.quotas.clear();
        let gates = account.gates.iter().filter(|gate| is_shared(gate));
        for (gate, shape) in gates.flat_map(|it| shapes(it).map(move |shape| (it, shape))) {
            let (unit, size) = (gate.quota.unit.as_str(), gate.quota.amount as f64 * gate.burst);
            let is_same = |tally: &Tally| tally.unit == unit && tally.shape == shape;
            // A configured quota and a learned one may have the same counter.
            if let Some(index) = self.book.tallies.iter().position(is_same) {
                if size < self.quotas[index].1 {
                    self.quotas[index] = (gate.quota, size);
                }
                continue;
            }
            self.quotas.push((gate.quota, size));
            if let Some(index) = old.iter().position(is_same) {
                self.book.tallies.push(old.remove(index));
                continue;
            }
            let alert_at = if is_generated(&shape) { &[] } else { alert_at };
            self.book.tallies.push_mut(Tally::new(unit, shape.clone(), alert_at)).advance(now);
            self.book.spend(now, |tally| if is_same(tally) { spent(gate) as i64 } else { 0 });
        }
        self.book.advance(now);
        self.max_calls = account.limits.max_concurrent.map(|most| most.0);
        self.matters = self.max_calls.is_some()
            || self.quotas.iter().any(|(quota, _)| quota.unit != Unit::Requests);
    }

    pub(super) fn spend(&mut self, at: Millis, amount: impl Fn(Unit) -> i64) {
        self.book.spend(at, |tally| unit_of(tally).map_or(0, &amount));
    }

    /// Spends what a call that lasted for `span` has generated.
    pub(super) fn spend_output(&mut self, span: Range<Millis>, output: impl Fn(Unit) -> u64) {
        let took = duration(span.end - span.start);
        for unit in Unit::ALL {
            let mut spend = |at, amount: u64, as_generated| {
                self.book.spend(at, |tally| {
                    let counts = unit_of(tally) == Some(unit);
                    if counts && is_generated(&tally.shape) == as_generated {
                        amount as i64
                    } else {
                        0
                    }
                });
            };
            spend(span.end, output(unit), false);
            for (after, amount) in in_parts(output(unit), took) {
                spend(span.start + millis(after), amount, true);
            }
        }
    }

    pub(super) fn take(&mut self, entry: &Entry) {
        self.calls += 1;
        self.flying = Unit::ALL.map(|unit| self.flying[unit as usize] + entry.load(unit));
    }

    pub(super) fn release(&mut self, entry: &Entry) {
        self.calls -= 1;
        self.flying = match self.calls {
            0 => Default::default(),
            _ => Unit::ALL.map(|unit| self.flying[unit as usize] - entry.load(unit)),
        };
    }

    pub(super) fn holds(&self) -> bool {
        self.matters && self.calls > 0
    }

    /// The report, with `claims` on this `share` of each quota. It must have followed `account`.
    pub(super) fn report(
        &mut self,
        account: &Account,
        claims: impl Iterator<Item = Entry> + Clone,
        share: f64,
        now: Now,
    ) -> Scope {
        let mut scope = self.book.report(now.there);
        (scope.calls, scope.max_calls) = (self.calls, self.max_calls);
        let tallies = self.book.tallies.iter().zip(&self.quotas);
        for (counter, (tally, (quota, _))) in scope.counters.iter_mut().zip(tallies) {
            counter.window = millis(quota.window);
            counter.held = weight(self.flying[quota.unit as usize], now);
            counter.claims =
                claims.clone().map(|call| weight(call.load(quota.unit), now)).collect();
            for gate in account.gates.iter().filter(|gate| counts(tally, gate)) {
                let foreign = gate.announced.as_ref().map(|announced| announced.foreign());
                let rest =
                    foreign.map_or(f64::INFINITY, |n| (gate.quota.amount as f64 - n).max(1.0));
                let size = rest.min(portion(gate.allowed, gate.burst * share) as f64);
                if size < counter.size {
                    (counter.size, counter.allowed) = (size, gate.allowed as f64);
                }
                counter.is_even |= gate.even_flow.is_some() && !is_generated(&tally.shape);
                counter.has_twin |= gate.as_generated.is_some();
            }
        }
        scope
    }

    /// Why the store has said no, from the counter that it named.
    pub(super) fn cause(&self, counter: Option<usize>) -> Cause {
        match counter.and_then(|index| self.quotas.get(index)) {
            Some(&(quota, _)) => Cause::Quota(quota),
            None => self.max_calls.map_or(Cause::Throttled, Cause::Concurrency),
        }
    }

    pub(super) fn alerts(&mut self, readings: &[Reading], now: Millis) -> Vec<Alert> {
        let mut alerts = Vec::new();
        let tallies = self.book.tallies.iter_mut().zip(&self.quotas);
        for ((tally, &(quota, size)), reading) in tallies.zip(readings) {
            let (unit, limit) = (tally.unit, quota.amount as f64);
            let passed = tally.passed(reading, size, now).into_iter();
            alerts.extend(passed.map(|threshold| Alert { key: "".into(), unit, threshold, limit }));
        }
        alerts
    }

    /// What the other members have spent of the quota that the provider announces in this unit.
    /// While that is not known, none of what the provider has counted is taken for a stranger's.
    pub(super) fn peers(&self, account: &Account, unit: Unit) -> u64 {
        let mut learned = account.gates.iter().filter(|gate| gate.announced.is_some());
        let gate = learned.find(|gate| gate.quota.unit == unit);
        if gate.is_some_and(|gate| !is_shared(gate)) {
            return 0;
        }
        let tally =
            gate.and_then(|gate| self.book.tallies.iter().find(|tally| counts(tally, gate)));
        tally.map_or(u64::MAX, |tally| {
            (tally.view.used + tally.view.held_by_others + tally.unsent() - tally.own()) as u64
        })
    }
}

/// Of a gate's counter, and then of its second one, if it has that.
pub(super) fn shapes(gate: &Gate) -> impl Iterator<Item = Shape> + use<> {
    let first = match &gate.counter {
        Counter::Sliding(_) => Shape::Sliding(gate.quota.window),
        Counter::Bucket(_) => Shape::Bucket(gate.quota.window),
        Counter::Period(period) => Shape::Period(period.calendar.clone()),
    };
    let second = gate.as_generated.as_ref().map(|_| Shape::Generated(gate.quota.window));
    std::iter::once(first).chain(second)
}

/// A long quota that the provider announces may refill or begin anew, which only its headers tell.
/// So each process follows those, and takes its peers for strangers.
fn is_shared(gate: &Gate) -> bool {
    gate.announced.is_none() || gate.quota.window <= STALE
}

fn is_generated(shape: &Shape) -> bool {
    matches!(shape, Shape::Generated(_))
}

fn counts(tally: &Tally, gate: &Gate) -> bool {
    is_shared(gate)
        && unit_of(tally) == Some(gate.quota.unit)
        && shapes(gate).any(|shape| shape == tally.shape)
}

fn unit_of(tally: &Tally) -> Option<Unit> {
    Unit::ALL.into_iter().find(|unit| unit.as_str() == tally.unit)
}

fn weight(load: Load, now: Now) -> Weight {
    let Load { upfront, upfront_variance, firm, expected, variance, rate, rate_by_start, ceiling } =
        load;
    let rate = rate / 1000.0;
    let rate_by_start = rate_by_start + rate * now.to_store(Time::ZERO);
    [upfront, upfront_variance, firm, expected, variance, rate, rate_by_start, ceiling]
}
