//! The task that lets the calls of one queue go, in order.

use std::pin::pin;
use std::sync::Arc;

use super::not_until::ON_CHANGE;
use super::rank::Turn;
use super::resource::{Denial, GaveUp, Resource, deliver};
use crate::support::clock::{Time, before};
use crate::support::worker::Running;

/// The most calls that are decided before the task yields, so that a long queue that opens all at
/// once does not keep other tasks from running.
const CALLS_PER_PASS: usize = 256;

/// Sees to it that the current runtime has a driver for the queue. Returns true if it had none.
pub(super) fn start<R: Resource>(resource: &Arc<R>) -> bool {
    resource.queue().driver.start(|running| Driver { resource: resource.clone(), running }.run())
}

struct Driver<R: Resource> {
    resource: Arc<R>,
    running: Running,
}

impl<R: Resource> Driver<R> {
    async fn run(mut self) {
        let resource = self.resource.clone();
        let (queue, clock) = (resource.queue(), resource.queue().group.clock);
        loop {
            let woken = pin!(queue.driver.woken());
            match self.decide_first_calls() {
                Some(ON_CHANGE) => woken.await,
                Some(time) if time <= clock.now() => tokio::task::yield_now().await,
                Some(time) => _ = before(Some(clock.instant_of(time)), woken).await,
                None => {
                    resource.on_empty();
                    if self.running.try_stop() {
                        // The drivers on other runtimes can stop too.
                        return queue.driver.wake();
                    }
                }
            }
        }
    }

    /// Decides on calls until one must wait. Returns when to look again, or `None` if none is left.
    fn decide_first_calls(&self) -> Option<Time> {
        let (resource, queue) = (&self.resource, self.resource.queue());
        for _ in 0..CALLS_PER_PASS {
            let first = queue.first()?;
            let turn = Turn { rank: first.rank, is_next: true, is_queued: true };
            let decision = match resource.try_grant(&first.need, turn) {
                Ok(grant) => Ok(grant),
                Err(Denial::Refused(refusal)) => Err(refusal),
                Err(Denial::NotYet(not_until))
                    if first.limit.rules_out(&not_until, queue.group.clock.now()) =>
                {
                    Err(resource.refusal(GaveUp::TooLong(not_until)))
                }
                Err(Denial::NotYet(not_until) | Denial::Asking { not_until, .. }) => {
                    return Some(not_until.likely);
                }
            };
            // If the call has left meanwhile, its grant is dropped, which gives all of it back.
            match (queue.take(first.rank), decision) {
                (Some(waiter), Ok(grant)) => deliver(&**resource, waiter, grant),
                (Some(waiter), Err(refusal)) => waiter.refuse(refusal),
                (None, _) => {}
            }
        }
        Some(Time::ZERO)
    }
}

/// If the task goes down with its runtime, the waiting calls wake and join again, and so start a
/// driver on the runtime where they are now.
impl<R: Resource> Drop for Driver<R> {
    fn drop(&mut self) {
        if self.running.is_running() {
            self.resource.queue().rejoin_all();
            self.resource.on_empty();
        }
    }
}
