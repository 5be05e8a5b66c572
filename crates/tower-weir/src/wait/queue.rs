//! The calls that wait for one resource, in order and within bounds.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::not_until::NotUntil;
use super::rank::{Rank, Turn};
use crate::call::Refusal;
use crate::support::backlog::{Backlog, Place};
use crate::support::clock::{Clock, Time};
use crate::support::setting::Count;
use crate::support::worker::Worker;

/// What all the queues of one layer have in common.
pub(crate) struct QueueGroup {
    pub(crate) clock: Clock,
    /// The most calls in each queue.
    max_len: usize,
    /// The memory of the calls in all queues together.
    backlog: Backlog,
    /// Numbers the calls that have had to wait, so that ranks compare across queues too.
    arrivals: AtomicU64,
}

impl QueueGroup {
    pub(crate) fn new(max_len: Option<Count>, max_bytes: Count, clock: Clock) -> Arc<Self> {
        Arc::new(Self {
            clock,
            max_len: max_len.map_or(usize::MAX, Count::as_usize),
            backlog: Backlog::new(max_bytes),
            arrivals: AtomicU64::new(0),
        })
    }

    pub(super) fn next_arrival(&self) -> u64 {
        self.arrivals.fetch_add(1, Relaxed)
    }
}

/// The calls that wait for one resource. `N` is what each needs, and `G` what it is granted.
///
/// Its lock is the last to be taken: nothing else is locked, and no grant is dropped, under it.
pub(crate) struct WaitQueue<N, G> {
    pub(super) group: Arc<QueueGroup>,
    pub(super) driver: Arc<Worker>,
    waiters: Mutex<BTreeMap<Rank, Waiter<N, G>>>,
    /// Lets a call that finds the queue empty, as most do, pass without taking the lock.
    len: AtomicUsize,
}

/// A call in the queue. Dropping it makes the call join again.
pub(crate) struct Waiter<N, G> {
    need: N,
    limit: WaitLimit,
    decision: oneshot::Sender<Result<G, Refusal>>,
    place: Place,
}

/// What a call leaves in the queue when it joins.
pub(super) struct Joining<N> {
    pub(super) rank: Rank,
    pub(super) need: N,
    pub(super) limit: WaitLimit,
    pub(super) body_len: usize,
}

/// A copy of what the queue knows of a call.
#[derive(Clone)]
pub(crate) struct Queued<N> {
    pub(crate) rank: Rank,
    pub(crate) need: N,
    pub(super) limit: WaitLimit,
}

/// How long a call is willing to wait.
#[derive(Clone, Copy)]
pub(super) enum WaitLimit {
    /// Until this time.
    Until(Time),
    /// For as long as the resource is never certain to stay closed for longer than this.
    WhileOpenWithin(std::time::Duration),
    Unlimited,
}

impl WaitLimit {
    /// True if a call that is held back like this cannot get through in time.
    pub(super) fn rules_out<C>(self, not_until: &NotUntil<C>, now: Time) -> bool {
        match self {
            Self::Until(end) => end <= now || not_until.earliest > end,
            Self::WhileOpenWithin(longest) => not_until.earliest > now + longest,
            Self::Unlimited => false,
        }
    }
}

/// The bound that a queue has reached.
#[derive(Clone, Copy)]
pub(crate) enum QueueFull {
    Calls(usize),
    Bytes(u64),
}

impl fmt::Display for QueueFull {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Calls(calls) => write!(f, "max_queue of {calls}"),
            Self::Bytes(bytes) => write!(f, "max_queue_bytes of {bytes}"),
        }
    }
}

impl<N, G> Waiter<N, G> {
    pub(crate) fn need(&self) -> &N {
        &self.need
    }

    /// Ends the wait. If the caller has just left, a grant is dropped here, so no lock may be held.
    pub(crate) fn decide(self, decision: Result<G, Refusal>) {
        _ = self.decision.send(decision);
    }
}

impl<N: Clone, G> WaitQueue<N, G> {
    pub(crate) fn new(group: Arc<QueueGroup>) -> Self {
        Self { group, driver: Arc::default(), waiters: Mutex::default(), len: AtomicUsize::new(0) }
    }

    pub(crate) fn len(&self) -> usize {
        self.len.load(Relaxed)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Has the first call tried again, since the resource has changed.
    ///
    /// A call that joins just after this is not missed: it wakes the driver itself.
    pub(crate) fn wake(&self) {
        if !self.is_empty() {
            self.driver.wake();
        }
    }

    /// A handle by which something else that the first call waits for can wake the queue.
    pub(crate) fn driver(&self) -> &Arc<Worker> {
        &self.driver
    }

    pub(crate) fn first(&self) -> Option<Queued<N>> {
        self.waiters.lock().first_key_value().map(|(&rank, waiter)| waiter.copy(rank))
    }

    /// The first calls that have the same priority, up to `most` of them.
    pub(crate) fn front(&self, most: usize) -> Vec<Queued<N>> {
        let waiters = self.waiters.lock();
        of_first_priority(&waiters).take(most).map(|(&rank, waiter)| waiter.copy(rank)).collect()
    }

    /// How many calls [`front`](Self::front) would give.
    pub(crate) fn front_len(&self, most: usize) -> usize {
        of_first_priority(&self.waiters.lock()).take(most).count()
    }

    /// Takes a call out, to decide on it. `None` if it has left.
    pub(crate) fn take(&self, rank: Rank) -> Option<Waiter<N, G>> {
        self.change(|waiters| waiters.remove(&rank))
    }

    /// Where a call that is not in the queue would stand.
    pub(super) fn turn_of(&self, rank: Rank) -> Turn {
        let is_next = self.is_empty() || self.is_ahead_of_all(rank);
        Turn { rank, is_next, is_queued: false }
    }

    /// True if no other call is ahead of this rank.
    pub(crate) fn is_ahead_of_all(&self, rank: Rank) -> bool {
        self.waiters.lock().first_key_value().is_none_or(|(&first, _)| rank <= first)
    }

    /// Adds a call. If the queue is full, it makes room by refusing the last calls of a lower
    /// priority, unless even that would not be enough.
    pub(super) fn push(
        &self,
        call: Joining<N>,
        refusal: impl Fn(QueueFull) -> Refusal,
    ) -> Result<oneshot::Receiver<Result<G, Refusal>>, Refusal> {
        let Joining { rank, need, limit, body_len } = call;
        loop {
            let mut waiters = self.waiters.lock();
            let full = if waiters.len() >= self.group.max_len {
                QueueFull::Calls(self.group.max_len)
            } else if let Some(place) = self.group.backlog.enter(body_len) {
                let (decision, receiver) = oneshot::channel();
                waiters.insert(rank, Waiter { need, limit, decision, place });
                self.len.store(waiters.len(), Relaxed);
                return Ok(receiver);
            } else {
                QueueFull::Bytes(self.group.backlog.max_bytes)
            };
            let lower = waiters.iter().rev();
            let lower = lower.take_while(|(other, _)| other.priority() < rank.priority());
            let would_help = self.group.backlog.could_take(body_len, lower.map(|it| &it.1.place));
            let displaced = if would_help { waiters.pop_last() } else { None };
            self.len.store(waiters.len(), Relaxed);
            drop(waiters);
            let Some((_, displaced)) = displaced else { return Err(refusal(full)) };
            displaced.decide(Err(refusal(full)));
        }
    }

    /// Moves a call to a better rank.
    pub(super) fn promote(&self, from: Rank, to: Rank) {
        self.change(|waiters| {
            if let Some(waiter) = waiters.remove(&from) {
                waiters.insert(to, waiter);
            }
        });
        self.wake();
    }

    /// Makes every call ask the resource again, and come back to its place if it still must wait.
    pub(crate) fn rejoin_all(&self) {
        drop(self.change(std::mem::take));
    }

    fn change<T>(&self, change: impl FnOnce(&mut BTreeMap<Rank, Waiter<N, G>>) -> T) -> T {
        let mut waiters = self.waiters.lock();
        let result = change(&mut waiters);
        self.len.store(waiters.len(), Relaxed);
        result
    }
}

impl<N: Clone, G> Waiter<N, G> {
    fn copy(&self, rank: Rank) -> Queued<N> {
        Queued { rank, need: self.need.clone(), limit: self.limit }
    }
}

fn of_first_priority<W>(waiters: &BTreeMap<Rank, W>) -> impl Iterator<Item = (&Rank, &W)> {
    let first = waiters.keys().next().map(|rank| rank.priority());
    waiters.iter().take_while(move |(rank, _)| Some(rank.priority()) == first)
}
