//! A call's place in a queue.

use std::cmp::Reverse;

use crate::call::Priority;

/// The lowest rank goes first. No two waiting calls of one [`QueueGroup`](super::QueueGroup) have
/// the same, so a rank also identifies its call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    priority: Reverse<Priority>,
    /// Within a priority, a call goes after all that have a lower handicap.
    handicap: u32,
    arrival: u64,
}

impl Rank {
    /// The rank of a call that has not had to wait yet, which is behind all its equals.
    pub(super) fn newcomer(priority: Priority, handicap: u32) -> Self {
        Self { priority: Reverse(priority), handicap, arrival: u64::MAX }
    }

    pub(super) fn arrived_as(self, arrival: u64) -> Self {
        Self { arrival, ..self }
    }

    pub(super) fn raised_to(self, priority: Priority) -> Self {
        Self { priority: Reverse(priority), ..self }
    }

    pub(crate) fn priority(self) -> Priority {
        self.priority.0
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
