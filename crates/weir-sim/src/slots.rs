//! A self-hosted server's slots, and the calls that wait for one in order of arrival.

use std::collections::BTreeMap;
use std::task::{Poll, Waker};

pub(crate) struct Slots {
    capacity: u64,
    running: u64,
    /// By the number of the call.
    waiting: BTreeMap<u64, Waker>,
}

impl Slots {
    pub(crate) fn new(capacity: u64) -> Self {
        Self { capacity, running: 0, waiting: BTreeMap::new() }
    }

    pub(crate) fn running(&self) -> u64 {
        self.running
    }

    pub(crate) fn waiting(&self) -> u64 {
        self.waiting.len() as u64
    }

    /// Gives a call a slot if one is free and no earlier call waits. Otherwise the call waits.
    pub(crate) fn poll_take(&mut self, number: u64, waker: &Waker) -> Poll<()> {
        let is_next = self.waiting.keys().next().is_none_or(|&first| number <= first);
        if !is_next || self.running >= self.capacity {
            self.waiting.insert(number, waker.clone());
            return Poll::Pending;
        }
        self.running += 1;
        self.stop_waiting(number);
        Poll::Ready(())
    }

    pub(crate) fn stop_waiting(&mut self, number: u64) {
        self.waiting.remove(&number);
        self.wake_next();
    }

    pub(crate) fn release(&mut self) {
        self.running -= 1;
        self.wake_next();
    }

    /// Calls that are running beyond a smaller capacity go on to their end.
    pub(crate) fn resize(&mut self, capacity: u64) {
        self.capacity = capacity;
        self.wake_next();
    }

    /// One is enough, since each call that takes a slot wakes the one behind it.
    fn wake_next(&self) {
        if self.running < self.capacity
            && let Some(next) = self.waiting.values().next()
        {
            next.wake_by_ref();
        }
    }
}
