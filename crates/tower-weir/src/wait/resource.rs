//! What a queue needs to know of the thing that its calls wait for.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::holdings::QueueFull;
use super::ledger::{Costs, PendingCharge};
use super::not_until::NotUntil;
use super::queue::{Asker, WaitQueue, Waiter};
use super::rank::Turn;
use crate::call::Refusal;

/// A lane, a budget or a circuit.
///
/// It must [wake](WaitQueue::wake) its queue whenever a call may be able to go sooner than it said.
/// None of its methods is called under the queue's lock, so they may lock the queue themselves.
pub(crate) trait Resource: Send + Sync + Sized + 'static {
    /// What it must know of a call. The queue keeps this, so that the call need not be polled.
    type Need: Clone + Send + Sync + 'static;
    /// Leave for one call to go. Dropping it unused must give back all that it took.
    type Grant: Send + 'static;
    /// Why a call cannot go.
    type Cause: Copy + Send + fmt::Display;

    fn queue(&self) -> &WaitQueue<Self::Need, Self::Grant>;

    /// Takes what the call needs, if it is next and there is enough.
    fn try_grant(
        self: &Arc<Self>,
        need: &Self::Need,
        turn: Turn,
    ) -> Result<Self::Grant, Denial<Self::Cause>>;

    /// Counts a grant toward its tenant's share. By default every call costs the same.
    ///
    /// This is only called while tenants compete. A resource that learns the real cost later keeps
    /// the result in the grant, and corrects it.
    fn charge(&self, _grant: &mut Self::Grant, pending: PendingCharge) {
        pending.charge(Costs::both(1.0));
    }

    /// The refusal for a call that will wait no longer.
    fn refusal(&self, why: GaveUp<Self::Cause>) -> Refusal;

    /// The time that a call needs once it has its grant. It stops waiting that long before its
    /// deadline. Otherwise a long queue would let each call go just too late to finish.
    fn time_needed(&self, _need: &Self::Need) -> Duration {
        Duration::ZERO
    }

    /// True if a grant that its caller was slow to pick up no longer holds.
    fn has_lapsed(&self, _grant: &Self::Grant) -> bool {
        false
    }

    /// A call begins to wait.
    fn on_wait(&self, cause: Self::Cause);

    /// A call has stopped waiting, for whatever reason.
    fn on_waited(&self, _time: Duration) {}

    /// The last call has left the queue.
    fn on_empty(&self) {}
}

/// Gives a grant to a call that has been taken out of the resource's queue.
///
/// If the caller has just left, the grant is dropped here, so no lock may be held.
pub(crate) fn deliver<R: Resource>(
    resource: &R,
    waiter: Waiter<R::Need, R::Grant>,
    grant: R::Grant,
) {
    let grant = counted(resource, grant, waiter.asker);
    waiter.decide(Ok(grant));
}

/// The grant, once it has been counted toward its tenant's share.
pub(super) fn counted<R: Resource>(resource: &R, mut grant: R::Grant, asker: Asker) -> R::Grant {
    if let Some(pending) = resource.queue().pending_charge(asker) {
        resource.charge(&mut grant, pending);
    }
    grant
}

/// Why a resource did not let a call go.
pub(crate) enum Denial<C> {
    /// The call can wait.
    NotYet(NotUntil<C>),
    /// A shared store is being asked, so it is not known yet whether the call must wait at all.
    /// However short its `max_wait`, the call waits up to `timeout` for the answer.
    Asking { not_until: NotUntil<C>, timeout: Duration },
    /// Waiting would not help.
    Refused(Refusal),
}

/// Why a call is refused although it might have gone later.
pub(crate) enum GaveUp<C> {
    /// Its `max_wait` is over, or it could not go before that or its deadline.
    TooLong(NotUntil<C>),
    /// Its deadline has passed.
    Deadline(NotUntil<C>),
    /// The queue has no room for it.
    Full(QueueFull),
}
