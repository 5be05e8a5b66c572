//! The one queue in which calls wait: for quota, for a budget, or for a circuit to close.
//!
//! What they wait for is a [`Resource`]. It only says whether a call can go now, and if not, when
//! it may. This module does the rest, so that it means the same everywhere: the order by priority,
//! fair shares and arrival, `max_wait` and deadlines, the bounds on a queue, and cancellation.
//!
//! A call first tries the resource itself, and most calls never queue. One that cannot go joins the
//! resource's [`WaitQueue`] and sleeps (`waiter`). A task, the `driver`, tries the first call in the
//! queue and sends it its grant. The driver sleeps on one timer, however long the queue is, and the
//! resource wakes it when something is given back. Since the driver decides, a caller that is not
//! being polled holds nobody up.
//!
//! A grant is a drop guard. So a call can be dropped at any point, even while its grant is on the
//! way to it, and nothing leaks.
//!
//! For fair shares, the resource says what each grant costs, and a `ledger` counts that for the
//! call's tenant. The queue's `order` puts the tenant first that has had least. A full queue drops
//! from the tenant that holds most of it (`crowding`).

mod crowding;
mod driver;
mod group;
mod holdings;
mod ledger;
mod not_until;
mod order;
mod queue;
mod rank;
mod resource;
mod waiter;

pub(crate) use group::QueueGroup;
pub(crate) use ledger::{Charged, Costs, PendingCharge};
pub(crate) use not_until::{NotUntil, ON_CHANGE};
pub(crate) use queue::{Queued, WaitQueue, Waiter};
pub(crate) use rank::{Rank, Turn};
pub(crate) use resource::{Denial, GaveUp, Resource, deliver};
pub(crate) use waiter::{WaitRules, acquire};
