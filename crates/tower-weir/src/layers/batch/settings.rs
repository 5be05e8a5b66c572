//! The `[batch]` table. The builder methods of the layer say what each key means.

use std::time::Duration;

use serde::Deserialize;

use crate::support::backlog;
use crate::support::setting::{Count, Wait};

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Settings {
    pub(super) max_delay: Wait,
    pub(super) max_inputs: Count,
    pub(super) max_tokens: Count,
    pub(super) max_response_bytes: Count,
    pub(super) max_queue_bytes: Count,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            max_delay: Wait(Duration::from_millis(5)),
            max_inputs: Count(256),
            // A third of what OpenAI takes, since ours is an estimate.
            max_tokens: Count(100_000),
            // OpenAI's largest, 2,048 vectors of 3,072 floats, is about half of this.
            max_response_bytes: Count(256 << 20),
            max_queue_bytes: backlog::DEFAULT_BYTES,
        }
    }
}
