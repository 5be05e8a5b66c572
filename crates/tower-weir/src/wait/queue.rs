//! The calls that wait for one resource, in order and within bounds.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::group::QueueGroup;
use super::holdings::{Holder, Measure, QueueFull};
use super::ledger::{Entry, PendingCharge};
use super::not_until::NotUntil;
use super::order::{Order, Removed};
use super::rank::{Flow, Rank, Served, Turn};
use crate::call::Refusal;
use crate::support::backlog::{Place, size_of_call};
use crate::support::clock::Time;
use crate::support::worker::Worker;

/// The calls that wait for one resource. `N` is what each needs, and `G` what it is granted.
///
/// Nothing but a ledger is locked, and no grant is dropped, under its lock.
pub(crate) struct WaitQueue<N, G> {
    pub(super) group: Arc<QueueGroup>,
    pub(super) driver: Arc<Worker>,
    /// There may be a queue for each of very many idle tenants. So this is dropped when the last call
    /// leaves, unless tenants have competed here, and one may still owe the others.
    order: Mutex<Option<Box<Sleepers<N, G>>>>,
    /// Lets a call that finds the queue empty, as most do, pass without taking the lock.
    len: AtomicUsize,
    bytes: AtomicU64,
}

type Sleepers<N, G> = Order<Sleeper<N, G>>;

/// Where a waiting call gets its decision.
pub(super) type Decided<G> = oneshot::Receiver<Result<G, Refusal>>;

/// A call in the queue.
pub(super) struct Sleeper<N, G> {
    need: N,
    limit: WaitLimit,
    decision: oneshot::Sender<Result<G, Refusal>>,
    place: Place,
}

/// A call that has been taken out of the queue. Dropping it makes the call join again.
pub(crate) struct Waiter<N, G> {
    sleeper: Sleeper<N, G>,
    pub(super) asker: Asker,
}

/// Who gets a grant.
#[derive(Clone, Copy)]
pub(super) struct Asker {
    pub(super) flow: Flow,
    pub(super) weight: f64,
    /// The count with which the flow has waited, if the call has.
    pub(super) waited_with: Option<Served>,
}

/// What a call leaves in the queue when it joins.
pub(super) struct Joining<N> {
    pub(super) rank: Rank,
    pub(super) weight: f64,
    pub(super) need: N,
    pub(super) limit: WaitLimit,
    pub(super) body_len: usize,
}

/// Why a call could not join.
pub(super) struct NoRoom {
    pub(super) full: QueueFull,
    /// What its flow would have held with it.
    pub(super) newcomer: Holder,
    /// How much must leave, in the measure that is full.
    pub(super) lacking: u64,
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

impl<N, G> Waiter<N, G> {
    pub(crate) fn need(&self) -> &N {
        &self.sleeper.need
    }

    pub(crate) fn refuse(self, refusal: Refusal) {
        self.decide(Err(refusal));
    }

    /// Ends the wait. If the caller has just left, a grant is dropped here, so no lock may be held.
    pub(super) fn decide(self, decision: Result<G, Refusal>) {
        _ = self.sleeper.decision.send(decision);
    }
}

/// What a resource can do with its queue.
impl<N: Clone, G> WaitQueue<N, G> {
    pub(crate) fn new(group: Arc<QueueGroup>) -> Self {
        let (driver, order) = Default::default();
        Self { group, driver, order, len: 0.into(), bytes: 0.into() }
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
        self.with_order(|order| order.first().map(|(rank, sleeper)| sleeper.copy(rank)))?
    }

    /// True if no call here is ahead of this one, which waits in another of the layer's queues.
    pub(crate) fn is_ahead_of_all(&self, rank: Rank) -> bool {
        let first = self.with_order(|order| order.first().map(|(first, _)| first));
        first.flatten().is_none_or(|first| rank <= first)
    }

    /// The first calls that have the same priority, up to `most` of them.
    pub(crate) fn front(&self, most: usize) -> Vec<Queued<N>> {
        let copies = self.with_order(|order| {
            order.front(most).into_iter().map(|(rank, sleeper)| sleeper.copy(rank)).collect()
        });
        copies.unwrap_or_default()
    }

    /// How many calls [`front`](Self::front) would give.
    pub(crate) fn front_len(&self, most: usize) -> usize {
        self.with_order(|order| order.front_len(most)).unwrap_or(0)
    }

    /// Takes a call out, to decide on it. `None` if it has left.
    pub(crate) fn take(&self, rank: Rank) -> Option<Waiter<N, G>> {
        let mut order = self.order.lock();
        let Removed { waiter: sleeper, weight, served } = order.as_mut()?.remove(rank)?;
        order.take_if(|order| order.len() == 0 && !order.has_history());
        let was_last = self.len.fetch_sub(1, Relaxed) == 1;
        self.bytes.fetch_sub(sleeper.place.bytes(), Relaxed);
        drop(order);
        if was_last {
            self.let_driver_stop();
        }
        let asker = Asker { flow: rank.flow(), weight, waited_with: Some(served) };
        Some(Waiter { sleeper, asker })
    }

    /// Says whether the first call waits for something that all the layer's queues have in common,
    /// such as global limits. Shares are then of that, and not of this resource.
    pub(crate) fn note_common_wait(&self, is_common: bool) {
        if self.group.has_tenants()
            && self.with_order(|order| order.order_by_common(is_common)) == Some(true)
        {
            self.driver.wake();
        }
    }

    /// Makes every call ask the resource again, and come back to its place if it still must wait.
    pub(crate) fn rejoin_all(&self) {
        let mut order = self.order.lock();
        let calls = order.take();
        self.len.store(0, Relaxed);
        self.bytes.store(0, Relaxed);
        drop(order);
        drop(calls);
        self.let_driver_stop();
    }

    /// The driver sleeps until the first call's time, and keeps the resource alive meanwhile. So
    /// whatever empties the queue must wake it, for it to see that it can stop.
    fn let_driver_stop(&self) {
        self.driver.wake();
    }
}

/// What the rest of this module does with it.
impl<N: Clone, G> WaitQueue<N, G> {
    /// The memory that the calls take.
    pub(super) fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }

    /// Where a call that is not in the queue would stand.
    pub(super) fn turn_of(&self, rank: Rank) -> Turn {
        let is_next = self.is_empty() || self.is_next(rank);
        let count = self.group.is_contended().then(|| self.group.ledger.lock().count(rank.flow()));
        Turn {
            rank: rank.having_had(count.flatten().unwrap_or_default()),
            is_next,
            is_queued: false,
        }
    }

    /// True if no other call is ahead of one of this queue's.
    pub(super) fn is_next(&self, rank: Rank) -> bool {
        self.with_order(|order| order.is_next(rank)).unwrap_or(true)
    }

    /// Where a grant is to be counted. `None` if no tenant can lose by it.
    pub(super) fn pending_charge(&self, asker: Asker) -> Option<PendingCharge> {
        if !self.group.is_contended() {
            return None;
        }
        let Asker { flow, weight, waited_with } = asker;
        let common = Entry { ledger: self.group.ledger.clone(), waited_with: None };
        let mut pending = PendingCharge { flow, weight, others: 0.0, own: None, common };
        self.with_order(|order| {
            pending.others = order.weight_beside(flow);
            pending.own = Some(order.own_entry(waited_with));
            pending.common.waited_with = waited_with.filter(|_| order.is_by_common());
        });
        Some(pending)
    }

    /// Adds a call, if there is room.
    pub(super) fn try_push(&self, call: &Joining<N>) -> Result<Decided<G>, NoRoom> {
        let QueueGroup { backlog, max_len, ledger, .. } = &*self.group;
        let (flow, bytes, mut order) =
            (call.rank.flow(), size_of_call(call.body_len), self.order.lock());
        let no_room = |measure, bound, lacking| {
            let holds = order.as_ref().map(|order| order.held_by(flow)).unwrap_or_default();
            let newcomer = Holder::new(flow, holds.with_call(bytes), measure);
            NoRoom { full: QueueFull { measure, bound }, newcomer, lacking }
        };
        let Some(place) = backlog.enter(call.body_len) else {
            return Err(no_room(Measure::Bytes, backlog.max_bytes, backlog.lacks(call.body_len)));
        };
        if self.len() >= *max_len {
            return Err(no_room(Measure::Calls, *max_len as u64, 1));
        }
        let (decision, decided) = oneshot::channel();
        let sleeper = Sleeper { need: call.need.clone(), limit: call.limit, decision, place };
        let order = order.get_or_insert_with(|| Box::new(Order::new(ledger.clone())));
        order.insert(call.rank, call.weight, bytes, sleeper);
        self.len.fetch_add(1, Relaxed);
        self.bytes.fetch_add(bytes, Relaxed);
        Ok(decided)
    }

    /// Moves a call to a better rank.
    pub(super) fn promote(&self, from: Rank, to: Rank) {
        self.with_order(|order| {
            if let Some(Removed { waiter: sleeper, weight, .. }) = order.remove(from) {
                order.insert(to, weight, sleeper.place.bytes(), sleeper);
            }
        });
        self.wake();
    }

    /// `None` only if no call waits. `look` must leave the same calls in the queue.
    pub(super) fn with_order<T>(&self, look: impl FnOnce(&mut Sleepers<N, G>) -> T) -> Option<T> {
        self.order.lock().as_deref_mut().map(look)
    }
}

impl<N: Clone, G> Sleeper<N, G> {
    fn copy(&self, rank: Rank) -> Queued<N> {
        Queued { rank, need: self.need.clone(), limit: self.limit }
    }
}
