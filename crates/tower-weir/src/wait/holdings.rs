//! How much of a queue each flow holds, so that a full queue can drop from the one that holds most.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fmt;

use super::rank::Flow;
use crate::call::{Priority, TenantId};

/// The bound that a queue has reached.
#[derive(Clone, Copy)]
pub(crate) struct QueueFull {
    pub(super) measure: Measure,
    pub(super) bound: u64,
}

impl fmt::Display for QueueFull {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.measure {
            Measure::Calls => write!(f, "max_queue of {}", self.bound),
            Measure::Bytes => write!(f, "max_queue_bytes of {}", self.bound),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Measure {
    Calls,
    Bytes,
}

/// Some waiting calls, in both measures.
#[derive(Clone, Copy, Default)]
pub(super) struct Amount {
    pub(super) calls: u64,
    pub(super) bytes: u64,
}

impl Amount {
    pub(super) fn with_call(self, bytes: u64) -> Self {
        Self { calls: self.calls + 1, bytes: self.bytes.saturating_add(bytes) }
    }

    pub(super) fn without_call(self, bytes: u64) -> Self {
        Self { calls: self.calls - 1, bytes: self.bytes.saturating_sub(bytes) }
    }
}

/// A flow, with what it holds. The greatest is the first to lose a call.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Holder {
    priority: Reverse<Priority>,
    amount: u64,
    tenant: TenantId,
}

impl Holder {
    pub(super) fn new(flow: Flow, holds: Amount, measure: Measure) -> Self {
        let amount = if measure == Measure::Calls { holds.calls } else { holds.bytes };
        Self { priority: flow.priority, amount, tenant: flow.tenant }
    }

    pub(super) fn flow(self) -> Flow {
        Flow { priority: self.priority, tenant: self.tenant }
    }

    /// How much it must give up for `newcomer`, which is counted with the call that it brings: all
    /// if its priority is lower, and else what it holds beyond the newcomer.
    pub(super) fn owes(self, newcomer: Self) -> u64 {
        if self.priority > newcomer.priority {
            self.amount
        } else if self.priority == newcomer.priority && self.tenant != newcomer.tenant {
            self.amount.saturating_sub(newcomer.amount)
        } else {
            0
        }
    }
}

/// The flows of one queue, sorted by what they hold in one measure.
pub(super) struct Holdings {
    pub(super) measure: Measure,
    holders: BTreeSet<Holder>,
}

impl Holdings {
    pub(super) fn new(measure: Measure, flows: impl Iterator<Item = (Flow, Amount)>) -> Self {
        let holders = flows.map(|(flow, holds)| Holder::new(flow, holds, measure)).collect();
        Self { measure, holders }
    }

    pub(super) fn change(&mut self, flow: Flow, from: Amount, to: Amount) {
        self.holders.remove(&Holder::new(flow, from, self.measure));
        self.holders.extend((to.calls > 0).then(|| Holder::new(flow, to, self.measure)));
    }

    pub(super) fn largest_first(&self) -> impl Iterator<Item = Holder> {
        self.holders.iter().rev().copied()
    }
}
