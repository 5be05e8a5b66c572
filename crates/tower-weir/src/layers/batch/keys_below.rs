//! The key closures of layers that stand below a foreign layer.
//!
//! Calls to which such a closure gives different keys must not be merged. The batch layer cannot see
//! those closures when the stack is built, and learns of them when their chain refuses a batch.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::RwLock;

use crate::call::{KeyFn, Objection};

/// No stack has more key closures than this. The bound is for a program that keeps making stacks.
const MAX_KEYS: usize = 16;

#[derive(Default)]
pub(super) struct KeysBelow {
    known: RwLock<Vec<KeyFn>>,
    has_warned: AtomicBool,
}

impl KeysBelow {
    /// A copy, so that no lock is held while a user's closure runs.
    pub(super) fn all(&self) -> Vec<KeyFn> {
        self.known.read().clone()
    }

    /// A chain below a foreign layer has refused a merged call.
    pub(super) fn learn(&self, objection: &Objection) {
        match objection {
            Objection::DifferentKeys(keys) => {
                let mut known = self.known.write();
                for key in keys {
                    let is_known = known.iter().any(|other| Arc::ptr_eq(&other.0, &key.0));
                    if !is_known && known.len() < MAX_KEYS {
                        known.push(key.clone());
                    }
                }
            }
            Objection::Undecidable if !self.has_warned.swap(true, Relaxed) => tracing::warn!(
                "calls are not merged, since a layer below the batch layer changes their keys or \
                 hides their route's conditions"
            ),
            Objection::Undecidable => {}
        }
    }
}
