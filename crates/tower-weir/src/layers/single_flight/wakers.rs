//! One waker for many tasks, so that any of a flight's callers can drive it.

use std::sync::Arc;
use std::task::Waker;

use futures_util::task::ArcWake;
use parking_lot::Mutex;
use slab::Slab;

#[derive(Default)]
pub(super) struct Wakers(Mutex<Slab<Option<Waker>>>);

impl Wakers {
    pub(super) fn add(&self) -> usize {
        self.0.lock().insert(None)
    }

    pub(super) fn remove(&self, slot: usize) {
        // Dropping a waker may run any code, so it is not done under the lock.
        let _waker = self.0.lock().remove(slot);
    }

    pub(super) fn register(&self, slot: usize, waker: &Waker) {
        let mut wakers = self.0.lock();
        if !wakers[slot].as_ref().is_some_and(|known| known.will_wake(waker)) {
            let _old = wakers[slot].replace(waker.clone());
            drop(wakers);
        }
    }

    /// The task in `slot` has moved the flight on, and the others should look.
    pub(super) fn wake_all_but(&self, slot: Option<usize>) {
        let mut wakers = self.0.lock();
        let others = wakers.iter_mut().filter(|&(other, _)| Some(other) != slot);
        let mut woken = others.filter_map(|(_, waker)| waker.take());
        // Most flights have one caller, and need no list.
        let (first, rest) = (woken.next(), woken.collect::<Vec<_>>());
        drop(wakers);
        first.into_iter().chain(rest).for_each(Waker::wake);
    }
}

impl ArcWake for Wakers {
    fn wake_by_ref(wakers: &Arc<Self>) {
        wakers.wake_all_but(None);
    }
}
