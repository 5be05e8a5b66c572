//! The `[retry]` table. The builder methods of the layer say what each key means.

use serde::Deserialize;

use crate::call::{OPENING_BYTES, OPENING_PATIENCE};
use crate::support::backlog;
use crate::support::setting::{Count, Factor, Span, Wait};

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Settings {
    pub(super) attempts: Count,
    pub(super) timeout_attempts: Count,
    pub(super) base_delay: Span,
    pub(super) max_delay: Span,
    pub(super) retry_ratio: Factor,
    pub(super) hold_opening: Wait,
    pub(super) max_opening_bytes: Count,
    pub(super) max_queue_bytes: Count,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            // Four waits from a second upward ride out a failure of several seconds.
            attempts: Count(5),
            timeout_attempts: Count(2),
            base_delay: Span::secs(1),
            // A quota of a minute is renewed within this.
            max_delay: Span::secs(60),
            retry_ratio: Factor(0.2),
            hold_opening: Wait(OPENING_PATIENCE),
            max_opening_bytes: Count(OPENING_BYTES as u64),
            max_queue_bytes: backlog::DEFAULT_BYTES,
        }
    }
}
