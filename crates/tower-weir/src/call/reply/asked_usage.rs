//! A usage that one of our layers has asked for, and that the caller must not see.
//!
//! The chain that asked reads the usage event, and removes it from the stream. If a foreign layer
//! stands above that chain, the chain above it gets a stream with no usage. So the usage also goes
//! up beside the stream, in an extension of the response.

use std::sync::{Arc, OnceLock};

use crate::provider::{Ending, Usage};

/// It is filled when the stream ends below, which is before it ends above.
#[derive(Clone, Default)]
pub(super) struct AskedUsage(Arc<OnceLock<Usage>>);

impl AskedUsage {
    pub(super) fn keep(&self, ending: &Ending) {
        if let Some(usage) = ending.usage.filter(|usage| !usage.is_estimated()) {
            _ = self.0.set(usage);
        }
    }

    /// Puts the usage that was kept in place of an estimate.
    pub(super) fn correct(&self, ending: &mut Ending) {
        if ending.usage.is_some_and(|usage| usage.is_estimated()) {
            ending.usage = self.0.get().copied().or(ending.usage);
        }
    }
}
