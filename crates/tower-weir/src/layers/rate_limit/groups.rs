//! The queues of the groups that have calls right now.
//!
//! A group's calls share one queue. A call that can use only some members, such as a retry or one
//! that continues a stored response, would hold up those behind it while other members have room.
//! So there is a queue for each set of members, and the lanes serve them all in one order (`line`).
//!
//! A call may also be too large for a member, or find it closed to its caller alone. That shows only
//! when the call asks, and can change while it waits. It then moves to a queue of its caller's own.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::common::Common;
use super::group::{GroupDemand, GroupQueue};
use crate::call::{CallerId, CredentialId};

#[derive(PartialEq, Eq, Hash)]
struct QueueKey {
    /// The addresses of some lanes. A queue's calls keep those alive for as long as it is in use.
    lanes: Vec<usize>,
    owner: Option<Owner>,
}

/// Whose calls wait in a queue apart. Circuits stop a caller, and providers pause a credential.
pub(super) type Owner = (CallerId, CredentialId);

/// A queue lasts only while a call holds on to it, which bounds their number.
#[derive(Default)]
pub(super) struct GroupQueues(Mutex<HashMap<QueueKey, Weak<GroupQueue>>>);

impl GroupQueues {
    pub(super) fn queue_for(
        &self,
        need: &GroupDemand,
        owner: Option<Owner>,
        common: &Arc<Common>,
    ) -> Arc<GroupQueue> {
        let candidates = &need.group.candidates;
        let attempts = |&index: &usize| candidates.attempts_at(index);
        let left = candidates.left();
        let fewest = left.iter().map(attempts).min();
        let wanted = left.iter().filter(|index| Some(attempts(index)) == fewest);
        let lanes = wanted.map(|&index| Arc::as_ptr(&need.lanes[index].lane).addr()).collect();

        let mut queues = self.0.lock();
        if queues.len() == queues.capacity() {
            queues.retain(|_, queue| queue.strong_count() > 0);
        }
        let entry = queues.entry(QueueKey { lanes, owner }).or_default();
        entry.upgrade().unwrap_or_else(|| {
            let queue =
                Arc::new(GroupQueue::new(&candidates.group, owner.is_some(), common.clone()));
            *entry = Arc::downgrade(&queue);
            queue
        })
    }

    pub(super) fn all(&self) -> Vec<Arc<GroupQueue>> {
        self.0.lock().values().filter_map(Weak::upgrade).collect()
    }
}
