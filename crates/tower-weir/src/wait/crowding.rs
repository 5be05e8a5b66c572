//! Making room in a full queue.
//!
//! The call that is dropped is the last one of the lowest priority, from the tenant that holds most.
//! If that would be the newcomer itself, the newcomer is refused. All of a layer's queues share one
//! bound on memory, so for memory the call may be dropped from another queue.

use std::sync::Arc;

use super::group::AnyQueue;
use super::holdings::{Holder, Measure, QueueFull};
use super::queue::{Decided, Joining};
use super::resource::{GaveUp, Resource};
use crate::call::Refusal;

/// Adds a call to the resource's queue, if there is room or room can be made.
pub(super) fn push<R: Resource>(
    resource: &Arc<R>,
    call: &Joining<R::Need>,
) -> Result<Decided<R::Grant>, Refusal> {
    let (queue, group) = (resource.queue(), &resource.queue().group);
    loop {
        let no_room = match queue.try_push(call) {
            Ok(decided) => {
                if group.has_tenants() {
                    group.note_growth(resource);
                }
                return Ok(decided);
            }
            Err(no_room) => no_room,
        };
        let measure = no_room.full.measure;
        let elsewhere = group.largest().filter(|other| {
            measure == Measure::Bytes
                && other.largest_holder(measure) > resource.largest_holder(measure)
        });
        let crowded = elsewhere.as_deref().unwrap_or(&**resource);
        if !crowded.make_way(no_room.newcomer, no_room.lacking, no_room.full) {
            return Err(resource.refusal(GaveUp::Full(no_room.full)));
        }
    }
}

impl<R: Resource> AnyQueue for R {
    fn bytes(&self) -> u64 {
        self.queue().bytes()
    }

    fn largest_holder(&self, measure: Measure) -> Option<Holder> {
        self.queue().with_order(|order| order.holders(measure).next())?
    }

    fn make_way(&self, newcomer: Holder, lacking: u64, full: QueueFull) -> bool {
        let last = self.queue().with_order(|order| {
            let mut holders = order.holders(full.measure).peekable();
            let largest = *holders.peek()?;
            let owed = holders.map(|holder| holder.owes(newcomer)).take_while(|&owed| owed > 0);
            let mut sums = owed.scan(0, |sum: &mut u64, owed| {
                *sum += owed;
                Some(*sum)
            });
            let would_help = sums.any(|sum| sum >= lacking);
            drop(sums);
            order.last_of(largest.flow()).filter(|_| would_help)
        });
        let Some(rank) = last.flatten() else { return false };
        // A call that has just left has made room as well.
        if let Some(waiter) = self.queue().take(rank) {
            waiter.refuse(self.refusal(GaveUp::Full(full)));
            self.queue().wake();
        }
        true
    }
}
