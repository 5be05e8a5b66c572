//! An account's gates and calls in flight, in the store's terms.

use crate::clock::Time;
use crate::fleet::seam::{Millis, Reading, Scope, Weight};
use crate::fleet::{Book, Now, Shape, Tally, millis};
use crate::provider::Unit;
use crate::quota::{Alert, Counter};
use crate::rate_limit::account::{Account, Entry};
use crate::rate_limit::gate::{Gate, portion};
use crate::rate_limit::limits::Quota;
use crate::rate_limit::load::Load;
use crate::rate_limit::opening::Cause;
use crate::setting::Share;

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
        for gate in &account.gates {
            let quota = (gate.quota, gate.quota.amount as f64 * gate.burst);
            let counts = |tally: &Tally| counts(tally, gate);
            if let Some(twin) = self.book.tallies.iter().position(counts) {
                if quota.1 < self.quotas[twin].1 {
                    self.quotas[twin] = quota;
                }
                continue;
            }
            self.quotas.push(quota);
            match old.iter().position(counts) {
                Some(index) => self.book.tallies.push(old.remove(index)),
                None => {
                    let tally = Tally::new(gate.quota.unit.as_str(), shape(gate), alert_at);
                    self.book.tallies.push_mut(tally).advance(now);
                    self.book
                        .spend(now, |tally| if counts(tally) { spent(gate) as i64 } else { 0 });
                }
            }
        }
        self.book.advance(now);
        self.max_calls = account.limits.max_concurrent.map(|most| most.0);
        self.matters = self.max_calls.is_some()
            || self.quotas.iter().any(|(quota, _)| quota.unit != Unit::Requests);
    }

    pub(super) fn spend(&mut self, at: Millis, amount: impl Fn(Unit) -> i64) {
        let unit = |tally: &Tally| Unit::ALL.into_iter().find(|unit| unit.as_str() == tally.unit);
        self.book.spend(at, |tally| unit(tally).map_or(0, &amount));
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
                counter.is_even |= gate.even_flow.is_some();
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
        let tally =
            gate.and_then(|gate| self.book.tallies.iter().find(|tally| counts(tally, gate)));
        tally.map_or(u64::MAX, |tally| {
            (tally.view.used + tally.view.held_by_others + tally.unsent() - tally.own()) as u64
        })
    }
}

pub(super) fn shape(gate: &Gate) -> Shape {
    match &gate.counter {
        Counter::Sliding(_) => Shape::Sliding(gate.quota.window),
        Counter::Bucket(_) => Shape::Bucket(gate.quota.window),
        Counter::Period(period) => Shape::Period(period.calendar.clone()),
    }
}

/// A configured quota and a learned one may have the same counter.
fn counts(tally: &Tally, gate: &Gate) -> bool {
    tally.unit == gate.quota.unit.as_str() && tally.shape == shape(gate)
}

fn weight(load: Load, now: Now) -> Weight {
    let Load { upfront, upfront_variance, firm, expected, variance, rate, rate_by_start, ceiling } =
        load;
    let rate = rate / 1000.0;
    let rate_by_start = rate_by_start + rate * now.to_store(Time::ZERO);
    [upfront, upfront_variance, firm, expected, variance, rate, rate_by_start, ceiling]
}
