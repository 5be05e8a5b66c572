//! What the layers tell each other about a call, up and down the stack and across flights.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures_util::task::AtomicWaker;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;
use tokio::time::Instant;

use super::{Outcome, Priority, Source};
use crate::money::Charges;

#[derive(Default)]
pub(crate) struct Journey {
    /// The low half counts the times that the request has left, or may have. The high half counts
    /// those that were taken back as well, so that no value comes twice.
    sends: AtomicU64,
    /// How many foreign layers lie between ours. Only the deepest of ours touches the provider.
    pub(super) depth: AtomicU32,
    /// The highest priority of those who have joined the call, or zero.
    pub(super) priority: AtomicU8,
    /// Woken when the priority rises.
    pub(crate) on_raise: AtomicWaker,
    pub(super) on_outcome: Notify,
    log: Mutex<Log>,
}

#[derive(Default)]
pub(crate) struct Log {
    pub(crate) source: Source,
    /// Attempts that failed before the request left.
    pub(crate) false_starts: u32,
    pub(crate) queued: Duration,
    pub(crate) charges: Charges,
    pub(crate) target: Option<Chosen>,
    /// The answer is not from the route's first choice, and must not be cached as that.
    pub(crate) is_fallback: bool,
    /// The answer has parts from the cache, which must not be kept anew for a second life.
    pub(crate) has_cached_parts: bool,
    /// A circuit breaker below will hold further attempts back during an outage.
    pub(crate) is_sheltered: bool,
    pub(super) joiners: Patience,
    pub(super) outcome: Option<Outcome>,
}

/// The target that a route chose.
#[derive(Clone)]
pub(crate) struct Chosen {
    pub(crate) name: Arc<str>,
    pub(crate) model: Arc<str>,
}

/// How long those who have joined a call will wait for it.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Patience {
    #[default]
    Nobody,
    Until(Instant),
    Endless,
}

impl Journey {
    pub(crate) fn log(&self) -> MutexGuard<'_, Log> {
        self.log.lock()
    }

    /// Another caller waits for this call, which must now be as urgent and as patient as theirs.
    pub(crate) fn join(&self, priority: Priority, deadline: Option<Instant>) {
        let mut log = self.log();
        log.joiners = log.joiners.max(deadline.map_or(Patience::Endless, Patience::Until));
        drop(log);
        if self.priority.fetch_max(priority.get(), Relaxed) < priority.get() {
            self.on_raise.wake();
        }
    }

    /// This call has the answer that `other` fetched.
    pub(crate) fn follow(&self, other: &Self, source: Source) {
        let theirs = other.log();
        let (target, is_fallback) = (theirs.target.clone(), theirs.is_fallback);
        drop(theirs);
        let mut log = self.log();
        (log.source, log.target, log.is_fallback) = (source, target, is_fallback);
    }

    pub(crate) fn attempts(&self) -> u32 {
        self.mark().sends() + self.log().false_starts
    }

    /// Marks this moment, to ask later whether the request has been sent since.
    pub(crate) fn mark(&self) -> Mark {
        Mark(self.sends.load(Relaxed))
    }

    pub(crate) fn is_sent_since(&self, mark: Mark) -> bool {
        self.mark().sends() > mark.sends()
    }

    pub(crate) fn send(&self) -> Mark {
        Mark(self.sends.fetch_add(SEND, Relaxed))
    }

    /// Takes back the [`send`](Self::send) that returned `mark`, if nothing has happened since.
    pub(crate) fn unsend(&self, mark: Mark) -> bool {
        let sent = mark.0.wrapping_add(SEND);
        self.sends.compare_exchange(sent, sent - 1, Relaxed, Relaxed).is_ok()
    }

    pub(crate) fn conclude(&self, outcome: Outcome) {
        self.log().outcome = Some(outcome);
        self.on_outcome.notify_waiters();
    }
}

/// One more in each half of [`Journey::sends`].
const SEND: u64 = (1 << 32) + 1;

#[derive(Clone, Copy)]
pub(crate) struct Mark(u64);

impl Mark {
    fn sends(self) -> u32 {
        self.0 as u32
    }
}
