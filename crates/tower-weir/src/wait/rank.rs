//! A call's place in a queue.

use std::cmp::Reverse;

use crate::call::{Priority, TenantId};

/// The lowest rank goes first: by priority, then by what the tenant has had, then by arrival.
///
/// No two waiting calls of one [`QueueGroup`](super::QueueGroup) have the same, so a rank also
/// identifies its call. What a tenant has had changes while its calls wait, so a later rank of the
/// same call may differ. The queue finds the call by either.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    priority: Reverse<Priority>,
    pub(super) served: Served,
    /// Among its tenant's calls, a call goes after all that have a lower handicap.
    pub(super) handicap: u32,
    pub(super) arrival: u64,
    tenant: TenantId,
}

impl Rank {
    /// The rank of a call that has not had to wait yet, which is behind all its equals.
    pub(super) fn newcomer(flow: Flow, handicap: u32) -> Self {
        let Flow { priority, tenant } = flow;
        Self { priority, served: Served::NOTHING, handicap, arrival: u64::MAX, tenant }
    }

    pub(super) fn arrived_as(self, arrival: u64) -> Self {
        Self { arrival, ..self }
    }

    pub(super) fn raised_to(self, priority: Priority) -> Self {
        Self { priority: Reverse(priority), ..self }
    }

    pub(super) fn having_had(self, served: Served) -> Self {
        Self { served, ..self }
    }

    pub(crate) fn priority(self) -> Priority {
        self.priority.0
    }

    pub(crate) fn tenant(self) -> TenantId {
        self.tenant
    }

    pub(super) fn flow(self) -> Flow {
        Flow { priority: self.priority, tenant: self.tenant }
    }
}

/// One tenant's calls of one priority. Shares are fair among the flows of a priority.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Flow {
    pub(super) priority: Reverse<Priority>,
    pub(super) tenant: TenantId,
}

impl Flow {
    pub(super) fn new(tenant: TenantId, priority: Priority) -> Self {
        Self { priority: Reverse(priority), tenant }
    }
}

/// What a flow has had of a resource, divided by its weight.
///
/// It is kept as the bits of a number that is never negative, since those sort as the numbers do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Served(u64);

impl Served {
    pub(super) const NOTHING: Self = Self(0);

    pub(super) fn plus(self, amount: f64) -> Self {
        let sum = f64::from_bits(self.0) + amount;
        if sum > 0.0 { Self(sum.to_bits()) } else { Self::NOTHING }
    }
}

/// Where a call stands when it asks for a resource.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Turn {
    pub(crate) rank: Rank,
    /// No call is ahead of it. Any other call only asks in order to learn how long it would wait.
    pub(crate) is_next: bool,
    /// It is the first in the queue, and the driver asks for it.
    pub(crate) is_queued: bool,
}
