//! The calls that wait for a lane, highest priority first.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use super::ledger::Booking;
use super::opening::{Cause, Opening};
use crate::call::{Call, Priority};
use crate::call::{Refusal, RefusalKind};
use crate::provider::Summary;
use crate::support::backlog::{Backlog, Place};
use crate::support::clock::Time;

/// Without a `max_wait`, a call is refused rather than wait for a lane that is shut this long.
const LONGEST_SHUT: Duration = Duration::from_secs(300);

/// The lowest rank goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    priority: Reverse<Priority>,
    pub(super) arrival: u64,
    /// How often the call has been tried before. Arrivals differ, so this never decides the order.
    pub(super) attempts: u32,
}

impl Rank {
    /// The rank of a call that has not had to wait yet.
    pub(super) fn last_of(call: &Call) -> Self {
        let attempts = call.state.attempts();
        Self { priority: Reverse(call.urgency.priority()), arrival: u64::MAX, attempts }
    }

    pub(super) fn priority(self) -> Priority {
        self.priority.0
    }

    pub(super) fn raised_to(self, priority: Priority) -> Self {
        Self { priority: Reverse(priority), ..self }
    }
}

/// The booking is boxed, so that a call that waits does not carry its size.
pub(super) type Decision = Result<Box<Booking>, Refusal>;

pub(super) struct Waiter {
    pub(super) request: Arc<Summary>,
    /// When its `max_wait` is over.
    pub(super) latest: Option<Time>,
    decision: oneshot::Sender<Decision>,
    place: Place,
}

impl Waiter {
    /// The receiver outlives the waiter's place in the queue, so a booking is never lost.
    pub(super) fn decide(self, decision: Decision) {
        _ = self.decision.send(decision);
    }
}

/// True if a call that waits until `latest` cannot get through.
pub(super) fn is_hopeless(latest: Option<Time>, opening: &Opening, now: Time) -> bool {
    matches!(opening.cause, Cause::StoreDown)
        || latest.is_some_and(|latest| latest <= now)
        || opening.earliest > latest.unwrap_or(now + LONGEST_SHUT)
}

#[derive(Default)]
pub(super) struct Queue {
    pub(super) waiters: BTreeMap<Rank, Waiter>,
}

/// The bounds on a queue: its own length, and the bytes of all queues together.
pub(super) struct Room {
    pub(super) max_len: usize,
    pub(super) backlog: Backlog,
}

impl Queue {
    /// Makes room, if need be, by refusing calls of a lower priority.
    pub(super) fn push(
        &mut self,
        rank: Rank,
        (request, bytes): (Arc<Summary>, usize),
        latest: Option<Time>,
        room: &Room,
    ) -> Result<oneshot::Receiver<Decision>, Refusal> {
        loop {
            let is_short = self.waiters.len() < room.max_len;
            if let Some(place) = is_short.then(|| room.backlog.enter(bytes)).flatten() {
                let (decision, receiver) = oneshot::channel();
                self.waiters.insert(rank, Waiter { request, latest, decision, place });
                return Ok(receiver);
            }
            let message = match is_short {
                true => format!("waiting calls fill max_queue_bytes of {}", room.backlog.max_bytes),
                false => format!("waiting calls fill max_queue of {}", room.max_len),
            };
            let full = Refusal::new(RefusalKind::QueueFull, message)
                .with_retry_after(Duration::from_secs(1));
            let lower = self.waiters.iter().rev();
            let lower = lower.take_while(|(other, _)| other.priority() < rank.priority());
            let would_help = room.backlog.could_take(bytes, lower.map(|(_, it)| &it.place));
            match self.waiters.last_entry() {
                Some(last) if would_help => last.remove().decide(Err(full)),
                _ => return Err(full),
            }
        }
    }

    pub(super) fn first(&self) -> Option<Rank> {
        self.waiters.keys().next().copied()
    }
}
