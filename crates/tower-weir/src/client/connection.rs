//! What is known about one connection: whether calls are using it, and whether it should close.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::Waker;

use futures_util::task::AtomicWaker;
use http::uri::{Authority, Scheme};
use parking_lot::Mutex;
use tokio::time::Instant;

/// The key of hyper-util's pool, and so of the limit for each host.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Origin {
    pub(super) scheme: Option<Scheme>,
    pub(super) authority: Option<Authority>,
}

/// Shared by a connection's socket, the calls on it, and the limits.
pub(super) struct ConnectionState {
    pub(super) origin: Origin,
    calls: AtomicUsize,
    last_used: Mutex<Instant>,
    has_answered: AtomicBool,
    newly_claimed: AtomicBool,
    asked_to_close: AtomicBool,
    reader: AtomicWaker,
}

impl ConnectionState {
    pub(super) fn new(origin: Origin) -> Self {
        Self {
            origin,
            calls: AtomicUsize::new(0),
            last_used: Mutex::new(Instant::now()),
            has_answered: AtomicBool::new(false),
            newly_claimed: AtomicBool::new(false),
            asked_to_close: AtomicBool::new(false),
            reader: AtomicWaker::new(),
        }
    }

    pub(super) fn claim(self: &Arc<Self>) -> Claim {
        if self.calls.fetch_add(1, SeqCst) == 0 {
            self.newly_claimed.store(true, SeqCst);
        }
        self.asked_to_close.store(false, SeqCst);
        Claim(self.clone())
    }

    pub(super) fn idle_since(&self) -> Option<Instant> {
        (self.calls.load(SeqCst) == 0).then(|| *self.last_used.lock())
    }

    /// Records a response, and tells whether there was an earlier one.
    pub(super) fn answered(&self) -> bool {
        self.has_answered.swap(true, SeqCst)
    }

    /// True once for each time that the connection goes from idle to busy.
    pub(super) fn take_newly_claimed(&self) -> bool {
        self.newly_claimed.swap(false, SeqCst)
    }

    /// The socket decides, as only its task can know that no request is being written.
    pub(super) fn ask_to_close(&self) {
        self.asked_to_close.store(true, SeqCst);
        self.reader.wake();
    }

    /// If not, `reader` is woken when that changes.
    pub(super) fn is_asked_to_close(&self, reader: &Waker) -> bool {
        self.reader.register(reader);
        self.asked_to_close.load(SeqCst)
    }
}

/// Marks a connection as busy until it is dropped.
pub(super) struct Claim(Arc<ConnectionState>);

impl Claim {
    pub(super) fn connection(&self) -> &Arc<ConnectionState> {
        &self.0
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        *self.0.last_used.lock() = Instant::now();
        self.0.calls.fetch_sub(1, SeqCst);
    }
}
