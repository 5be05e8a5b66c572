//! What each tenant has had of a resource, which decides who is served next.
//!
//! This is the virtual token counter of Sheng and others, "Fairness in Serving Large Language
//! Models" (OSDI 2024). Each grant adds its cost, divided by the tenant's weight, to that tenant's
//! count, and the lowest count goes next. A count is corrected once the real cost is known.
//!
//! A tenant that begins to wait is first lifted to the ledger's *level*, which is about the count
//! of the tenant that was served last. So it saves nothing up while it is idle. Only differences
//! between counts mean anything, and nothing is counted while no call waits.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::rank::{Flow, Served};
use crate::call::Priority;

/// A ledger is searched for counts that it can forget once it has this many, and then whenever it
/// has doubled. So that takes a constant time for each grant.
const FIRST_SWEEP: usize = 1024;
/// Above this many counts that are all ahead of the level, a ledger starts afresh. That forgives
/// each tenant about one call, and keeps the ledger under 30 MB.
const MOST_COUNTS: usize = 1 << 18;

/// Its lock is taken after a queue's, and nothing is locked under it.
pub(super) type SharedLedger = Arc<Mutex<Ledger>>;

#[derive(Default)]
pub(super) struct Ledger {
    counts: HashMap<Flow, Served>,
    /// One for each priority.
    levels: [Served; Priority::LEVELS],
    /// How many counts the last sweep left.
    kept: usize,
    /// The flows whose counts have fallen, if a queue wants to be told.
    lowered: Option<Vec<Flow>>,
    /// The last charge, as a guess at the next.
    last_charge: f64,
}

impl Ledger {
    /// A ledger that one queue alone is ordered by.
    pub(super) fn of_one_queue() -> Self {
        Self { lowered: Some(Vec::new()), ..Self::default() }
    }

    /// How many flows have a count.
    pub(super) fn len(&self) -> usize {
        self.counts.len()
    }

    /// `None` for a flow that has had nothing, or that has been forgotten.
    pub(super) fn count(&self, flow: Flow) -> Option<Served> {
        self.counts.get(&flow).copied()
    }

    /// The count with which a flow would begin to wait.
    pub(super) fn lifted(&self, flow: Flow) -> Served {
        self.count(flow).unwrap_or_default().max(self.level(flow))
    }

    /// The flow begins to wait. Returns its count.
    pub(super) fn lift(&mut self, flow: Flow) -> Served {
        let level = self.level(flow);
        self.counts.get_mut(&flow).map_or(level, |count| {
            *count = level.max(*count);
            *count
        })
    }

    pub(super) fn take_lowered(&mut self) -> Vec<Flow> {
        self.lowered.as_mut().map(std::mem::take).unwrap_or_default()
    }

    pub(super) fn last_charge(&self) -> f64 {
        self.last_charge
    }

    /// Adds `amount` to a flow's count. The `others` that wait weigh this many times as much as it.
    fn charge(&mut self, flow: Flow, waited_with: Option<Served>, amount: f64, others: f64) {
        // A flow that has waited is not lifted, or it would lose what corrections have given back.
        let before = match waited_with {
            Some(count) => self.count(flow).unwrap_or(count),
            None => self.lifted(flow),
        };
        let after = before.plus(amount);
        // The level rises by what each would have had if all, and one more, had been served at
        // once. So a newcomer goes before a tenant that has just been served, and yet a stream of
        // newcomers cannot hold that tenant back for ever.
        let risen = self.level(flow).max(before).plus(amount / (others + 2.0));
        self.levels[flow.priority.0.index()] = risen.min(after);
        self.last_charge = amount;
        self.set(flow, after);
    }

    fn correct(&mut self, flow: Flow, change: f64) {
        self.set(flow, self.count(flow).unwrap_or(self.level(flow)).plus(change));
        if let Some(lowered) = self.lowered.as_mut().filter(|_| change < 0.0) {
            lowered.push(flow);
        }
    }

    fn level(&self, flow: Flow) -> Served {
        self.levels[flow.priority.0.index()]
    }

    fn set(&mut self, flow: Flow, count: Served) {
        if self.counts.len() >= FIRST_SWEEP.max(2 * self.kept) {
            let levels = self.levels;
            self.counts.retain(|flow, count| *count > levels[flow.priority.0.index()]);
            if self.counts.len() > MOST_COUNTS {
                self.counts.clear();
            }
            self.kept = self.counts.len();
        }
        self.counts.insert(flow, count);
    }
}

/// What a grant costs. Any unit will do, if all the grants in one ledger have the same.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Costs {
    /// Among the calls of its own queue.
    pub(crate) own: f64,
    /// Among all the queues of the layer, of the limits that they have in common.
    pub(crate) common: f64,
}

impl Costs {
    pub(crate) fn both(cost: f64) -> Self {
        Self { own: cost, common: cost }
    }
}

/// Where one grant is to be counted, once its resource has said what it costs.
pub(crate) struct PendingCharge {
    pub(super) flow: Flow,
    pub(super) weight: f64,
    /// The weight of the other flows that wait in the call's queue.
    pub(super) others: f64,
    /// `None` if that queue has no ledger, since no tenants have competed there.
    pub(super) own: Option<Entry>,
    pub(super) common: Entry,
}

/// A call's part in one ledger.
pub(super) struct Entry {
    pub(super) ledger: SharedLedger,
    /// The count with which its flow has waited, if this ledger has ordered that wait.
    pub(super) waited_with: Option<Served>,
}

impl PendingCharge {
    /// Counts what the call is expected to cost.
    pub(crate) fn charge(self, costs: Costs) -> Charged {
        let Self { flow, weight, others, own, common } = self;
        let charge = |entry: Entry, cost: f64| {
            entry.ledger.lock().charge(flow, entry.waited_with, cost / weight, others / weight);
            Arc::downgrade(&entry.ledger)
        };
        let own = own.map(|own| charge(own, costs.own)).unwrap_or_default();
        Charged { flow, weight, costs, own, common: charge(common, costs.common) }
    }
}

/// What has been counted for a call. Dropping it lets that stand.
pub(crate) struct Charged {
    flow: Flow,
    weight: f64,
    costs: Costs,
    own: Weak<Mutex<Ledger>>,
    common: Weak<Mutex<Ledger>>,
}

impl Charged {
    /// Counts what the call really cost. The queue must be woken afterwards.
    pub(crate) fn correct(&self, real: Costs) {
        let correct = |ledger: &Weak<Mutex<Ledger>>, change: f64| {
            if let Some(ledger) = ledger.upgrade().filter(|_| change != 0.0) {
                ledger.lock().correct(self.flow, change / self.weight);
            }
        };
        correct(&self.own, real.own - self.costs.own);
        correct(&self.common, real.common - self.costs.common);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::call::Tenant;

    fn flow(name: impl ToString) -> Flow {
        Flow::new(Tenant::new(name.to_string()).id(), Priority::default())
    }

    #[test]
    fn a_newcomer_goes_before_a_tenant_that_was_just_served_but_not_for_ever() {
        let mut ledger = Ledger::default();
        ledger.charge(flow("busy"), None, 100.0, 0.0);
        let busy = ledger.lifted(flow("busy"));
        let ahead = (0..1000).take_while(|&name| {
            let is_ahead = ledger.lifted(flow(name)) < busy;
            ledger.charge(flow(name), None, 3.0, 1.0);
            is_ahead
        });
        assert_eq!(ahead.count(), 50);
    }

    #[test]
    fn a_charge_and_its_correction_count_less_for_a_tenant_of_more_weight() {
        let (ledger, flow) = (SharedLedger::default(), flow("heavy"));
        let common = Entry { ledger: ledger.clone(), waited_with: None };
        let pending = PendingCharge { flow, weight: 4.0, others: 8.0, own: None, common };
        let charged = pending.charge(Costs::both(400.0));
        let served = |amount| Served::NOTHING.plus(amount);
        assert_eq!(ledger.lock().count(flow), Some(served(100.0)));
        assert_eq!(ledger.lock().level(flow), served(25.0));
        charged.correct(Costs::both(800.0));
        assert_eq!(ledger.lock().count(flow), Some(served(200.0)));
    }

    #[test]
    fn a_tenant_that_waits_again_keeps_its_debt_and_saves_nothing_up() {
        let mut ledger = Ledger::default();
        ledger.charge(flow("early"), None, 10.0, 0.0);
        ledger.charge(flow("busy"), None, 100.0, 0.0);
        assert_eq!(ledger.lift(flow("busy")), Served::NOTHING.plus(105.0));
        assert_eq!(ledger.lift(flow("early")), Served::NOTHING.plus(55.0));
    }

    #[test]
    fn a_sweep_forgets_no_tenant_that_is_in_debt() {
        let mut ledger = Ledger::default();
        ledger.charge(flow("busy"), None, 1e9, 1e18);
        let debt = ledger.count(flow("busy"));
        for name in 0..4 * FIRST_SWEEP {
            ledger.charge(flow(name), None, 1.0, 0.0);
        }
        assert_eq!(ledger.count(flow("busy")), debt);
        assert!(ledger.len() <= FIRST_SWEEP);
    }

    #[test]
    fn names_without_end_take_bounded_memory() {
        let mut ledger = Ledger::default();
        for name in 0..3 * MOST_COUNTS {
            ledger.charge(flow(name), Some(Served::NOTHING), 1.0 + name as f64, 1e18);
        }
        assert!(ledger.counts.len() <= 2 * MOST_COUNTS);
    }
}
