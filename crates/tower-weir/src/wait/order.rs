//! The order of the calls in one queue.
//!
//! It has two steps. The calls of one flow stand in the order of their arrival. The first call of
//! each flow, its *head*, stands among the other heads by what the flow has had. So when a flow's
//! count changes, one entry moves, however many calls it has waiting.
//!
//! Counts change in the ledger, outside the queue's lock. A head is moved when it is next looked at.

use std::cmp::Reverse;
use std::collections::hash_map::Entry::{Occupied, Vacant};
use std::collections::{BTreeMap, BTreeSet, BinaryHeap, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;

use super::holdings::{Amount, Holder, Holdings, Measure};
use super::ledger::{Entry, Ledger, SharedLedger};
use super::rank::{Flow, Rank, Served};

/// A change of ledger moves every head. So the next change waits until calls have left, one for
/// each this many flows, which keeps the time for each call constant.
const FLOWS_PER_CALL: usize = 16;

/// `W` is what the queue keeps of a call.
pub(super) struct Order<W> {
    calls: BTreeMap<Position, Call<W>>,
    flows: HashMap<Flow, FlowState>,
    heads: BTreeSet<Rank>,
    /// The sum of the flows' weights.
    weight: f64,
    own: SharedLedger,
    /// The ledger of all the layer's queues. It is in force while the calls wait for something that
    /// those have in common, so that a tenant gains nothing by waiting in many.
    common: SharedLedger,
    is_by_common: bool,
    calls_until_change: usize,
    /// It is made when the queue is first full, as no other queue needs it.
    holdings: Option<Holdings>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Position {
    flow: Flow,
    handicap: u32,
    arrival: u64,
}

struct Call<W> {
    waiter: W,
    bytes: u64,
}

struct FlowState {
    /// Its entry in `heads`, with its count in the ledger that is in force.
    head: Rank,
    /// That of its latest call, since a plan can change while calls wait.
    weight: f64,
    holds: Amount,
}

/// A call that has been taken out.
pub(super) struct Removed<W> {
    pub(super) waiter: W,
    pub(super) weight: f64,
    /// The count of its flow.
    pub(super) served: Served,
}

impl Position {
    fn of(rank: Rank) -> Self {
        Self { flow: rank.flow(), handicap: rank.handicap, arrival: rank.arrival }
    }

    fn rank(self, served: Served) -> Rank {
        Rank::newcomer(self.flow, self.handicap).arrived_as(self.arrival).having_had(served)
    }

    fn last_of(flow: Flow) -> Self {
        Self { flow, handicap: u32::MAX, arrival: u64::MAX }
    }
}

/// Adding and removing calls.
impl<W> Order<W> {
    pub(super) fn new(common: SharedLedger) -> Self {
        Self {
            calls: BTreeMap::new(),
            flows: HashMap::new(),
            heads: BTreeSet::new(),
            weight: 0.0,
            own: Arc::new(Mutex::new(Ledger::of_one_queue())),
            common,
            is_by_common: false,
            calls_until_change: 0,
            holdings: None,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.calls.len()
    }

    /// True if several flows have been served here.
    pub(super) fn has_history(&self) -> bool {
        self.own.lock().len() > 1
    }

    pub(super) fn insert(&mut self, rank: Rank, weight: f64, bytes: u64, waiter: W) {
        let (flow, position) = (rank.flow(), Position::of(rank));
        self.calls.insert(position, Call { waiter, bytes });
        let ledger = if self.is_by_common { &self.common } else { &self.own };
        let state = match self.flows.entry(flow) {
            Occupied(entry) => entry.into_mut(),
            Vacant(entry) => {
                let head = position.rank(ledger.lock().lift(flow));
                self.heads.insert(head);
                entry.insert(FlowState { head, weight: 0.0, holds: Amount::default() })
            }
        };
        if position < Position::of(state.head) {
            state.move_head(position.rank(state.head.served), &mut self.heads);
        }
        self.weight += weight - std::mem::replace(&mut state.weight, weight);
        state.hold(state.holds.with_call(bytes), &mut self.holdings);
    }

    pub(super) fn remove(&mut self, rank: Rank) -> Option<Removed<W>> {
        let (flow, position) = (rank.flow(), Position::of(rank));
        let Call { waiter, bytes } = self.calls.remove(&position)?;
        let Occupied(mut entry) = self.flows.entry(flow) else { return None };
        let state = entry.get_mut();
        let removed = Removed { waiter, weight: state.weight, served: state.head.served };
        state.hold(state.holds.without_call(bytes), &mut self.holdings);
        if state.holds.calls == 0 {
            self.heads.remove(&entry.remove().head);
            self.weight -= removed.weight;
        } else if position == Position::of(state.head)
            && let Some((next, _)) = self.calls.range(position..).next()
        {
            state.move_head(next.rank(removed.served), &mut self.heads);
        }
        if self.calls.is_empty() {
            self.flows.shrink_to_fit();
            self.holdings = None;
            self.weight = 0.0;
        }
        self.calls_until_change = self.calls_until_change.saturating_sub(1);
        Some(removed)
    }
}

/// Who goes next.
impl<W> Order<W> {
    /// The first call, with a rank that compares with those of other queues.
    pub(super) fn first(&mut self) -> Option<(Rank, &W)> {
        let position = Position::of(self.first_head()?);
        self.entry_at(position)
    }

    /// True if no call in this queue is ahead of `rank`, which need not be in it.
    pub(super) fn is_next(&mut self, rank: Rank) -> bool {
        let Some(first) = self.first_head() else { return true };
        let waiting = self.flows.get(&rank.flow()).map(|state| state.head.served);
        let served = waiting.unwrap_or_else(|| self.in_force().lock().lifted(rank.flow()));
        rank.having_had(served) <= first
    }

    /// Up to `most` calls of the first priority, in the order in which they will probably go.
    pub(super) fn front(&mut self, most: usize) -> Vec<(Rank, &W)> {
        let Some(first) = self.first_head() else { return Vec::new() };
        let heads = self.heads.iter().take_while(|head| head.priority() == first.priority());
        let mut heads: BinaryHeap<_> = heads.take(most).copied().map(Reverse).collect();
        let (charge, mut front) = (self.in_force().lock().last_charge(), Vec::new());
        while let Some(Reverse(head)) = heads.pop().filter(|_| front.len() < most) {
            let position = Position::of(head);
            front.extend(self.entry_at(position));
            let mut rest = self.calls.range(position..=Position::last_of(position.flow));
            if let Some((next, _)) = rest.nth(1) {
                heads.push(Reverse(next.rank(head.served.plus(charge))));
            }
        }
        front
    }

    /// How many calls [`front`](Self::front) would give.
    pub(super) fn front_len(&self, most: usize) -> usize {
        let first = self.calls.keys().next().map(|position| position.flow.priority);
        self.calls.keys().take_while(|it| Some(it.flow.priority) == first).take(most).count()
    }

    /// Says whether the calls wait for something that all the layer's queues have in common.
    /// Returns true if that has changed their order.
    pub(super) fn order_by_common(&mut self, is_by_common: bool) -> bool {
        if is_by_common == self.is_by_common || self.calls_until_change > 0 {
            return false;
        }
        self.is_by_common = is_by_common;
        self.calls_until_change = self.flows.len().div_ceil(FLOWS_PER_CALL);
        let mut ledger = if is_by_common { self.common.lock() } else { self.own.lock() };
        let lifted = self.flows.iter_mut().map(|(&flow, state)| {
            state.head.served = ledger.lift(flow);
            state.head
        });
        self.heads = lifted.collect();
        self.flows.len() > 1
    }

    /// A call's part in the queue's own ledger, if its flow has waited with the count `served`.
    pub(super) fn own_entry(&self, served: Option<Served>) -> Entry {
        Entry { ledger: self.own.clone(), waited_with: served.filter(|_| !self.is_by_common) }
    }

    pub(super) fn is_by_common(&self) -> bool {
        self.is_by_common
    }

    /// The weight of all the flows that wait beside this one.
    pub(super) fn weight_beside(&self, flow: Flow) -> f64 {
        (self.weight - self.flows.get(&flow).map_or(0.0, |state| state.weight)).max(0.0)
    }

    fn in_force(&self) -> &SharedLedger {
        if self.is_by_common { &self.common } else { &self.own }
    }

    /// Moves heads to where their counts now put them, until the first one is in its place.
    fn first_head(&mut self) -> Option<Rank> {
        let lowered = self.own.lock().take_lowered();
        let ledger = if self.is_by_common { self.common.lock() } else { self.own.lock() };
        let mut follow = |flow: Flow, heads: &mut BTreeSet<Rank>| {
            let (count, state) = (ledger.count(flow)?, self.flows.get_mut(&flow)?);
            (count != state.head.served)
                .then(|| state.move_head(state.head.having_had(count), heads))
        };
        for flow in lowered {
            follow(flow, &mut self.heads);
        }
        while follow(self.heads.first()?.flow(), &mut self.heads).is_some() {}
        self.heads.first().copied()
    }

    fn entry_at(&self, position: Position) -> Option<(Rank, &W)> {
        let served = self.common.lock().count(position.flow).unwrap_or_default();
        Some((position.rank(served), &self.calls.get(&position)?.waiter))
    }
}

/// Who holds most of a full queue.
impl<W> Order<W> {
    pub(super) fn held_by(&self, flow: Flow) -> Amount {
        self.flows.get(&flow).map(|state| state.holds).unwrap_or_default()
    }

    /// Every flow, from the lowest priority up, and within that from the one that holds most.
    pub(super) fn holders(&mut self, measure: Measure) -> impl Iterator<Item = Holder> {
        self.holdings.take_if(|holdings| holdings.measure != measure);
        let flows = self.flows.iter().map(|(&flow, state)| (flow, state.holds));
        self.holdings.get_or_insert_with(|| Holdings::new(measure, flows)).largest_first()
    }

    pub(super) fn last_of(&self, flow: Flow) -> Option<Rank> {
        let (last, _) = self.calls.range(..=Position::last_of(flow)).next_back()?;
        (last.flow == flow).then(|| last.rank(Served::NOTHING))
    }
}

impl FlowState {
    fn move_head(&mut self, to: Rank, heads: &mut BTreeSet<Rank>) {
        heads.remove(&std::mem::replace(&mut self.head, to));
        heads.insert(to);
    }

    fn hold(&mut self, amount: Amount, holdings: &mut Option<Holdings>) {
        let before = std::mem::replace(&mut self.holds, amount);
        if let Some(holdings) = holdings {
            holdings.change(self.head.flow(), before, amount);
        }
    }
}
