//! Keeping a user's clone of a layer useful after a stack has made the layer anew.
//!
//! A stack gives its store to a layer by making a new one. A user who has kept a clone of the old
//! layer, for a usage page, would then read zeros, and top up a budget that no call pays from.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// What has taken a layer's place. The layer's clones share it.
pub(crate) struct Successor<T> {
    layer: OnceLock<T>,
    is_applied: AtomicBool,
}

impl<T> Successor<T> {
    pub(crate) fn new() -> Self {
        Self { layer: OnceLock::new(), is_applied: false.into() }
    }

    /// If several stacks are made from one layer, the first is its successor.
    pub(crate) fn set(&self, layer: T) {
        _ = self.layer.set(layer);
    }

    /// A service has been made from the old layer, which therefore has counts of its own.
    pub(crate) fn note_applied(&self) {
        self.is_applied.store(true, Relaxed);
    }

    /// The layer to read and to change in place of the old one, if there is one.
    pub(crate) fn get(&self) -> Option<&T> {
        self.layer.get().filter(|_| !self.is_applied.load(Relaxed))
    }
}
