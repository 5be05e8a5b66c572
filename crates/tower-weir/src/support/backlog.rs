//! A bound on the memory of requests that wait.
//!
//! Each waiting request takes a [`Place`] of its size, and gives it back by dropping it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::support::setting::Count;

/// Room for a bulk job that queues 100,000 prompts of 20 kB at once.
pub(crate) const DEFAULT_BYTES: Count = Count(2 << 30);

/// What a waiting call costs beside its body. This bounds the number of calls too.
const OVERHEAD: u64 = 2048;

#[derive(Debug)]
pub(crate) struct Backlog {
    free: Arc<AtomicU64>,
    pub(crate) max_bytes: u64,
}

/// Room for one call, until it is dropped.
#[derive(Debug)]
pub(crate) struct Place {
    free: Arc<AtomicU64>,
    bytes: u64,
}

impl Backlog {
    pub(crate) fn new(Count(max_bytes): Count) -> Self {
        Self { free: Arc::new(max_bytes.into()), max_bytes }
    }

    /// True if no call waits.
    pub(crate) fn is_empty(&self) -> bool {
        self.free.load(Relaxed) == self.max_bytes
    }

    /// How many bytes must leave before a call with a body of this size fits.
    pub(crate) fn lacks(&self, body_len: usize) -> u64 {
        size_of_call(body_len).saturating_sub(self.free.load(Relaxed))
    }

    /// A place for a call with a body of this size, if there is room.
    pub(crate) fn enter(&self, body_len: usize) -> Option<Place> {
        let bytes = size_of_call(body_len);
        self.free.fetch_update(Relaxed, Relaxed, |free| free.checked_sub(bytes)).ok()?;
        Some(Place { free: self.free.clone(), bytes })
    }
}

/// The memory that a waiting call is taken to need.
pub(crate) fn size_of_call(body_len: usize) -> u64 {
    OVERHEAD.saturating_add(body_len as u64)
}

impl Place {
    pub(crate) fn bytes(&self) -> u64 {
        self.bytes
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.free.fetch_add(self.bytes, Relaxed);
    }
}
