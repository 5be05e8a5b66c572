//! The `[cache]` table. The builder methods of the layer say what each key means.

use std::time::Duration;

use serde::Deserialize;

use crate::support::setting::{Count, Hook, Span, Wait};
use crate::support::store::DynStore;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Settings {
    pub(super) ttl: Span,
    pub(super) max_bytes: Count,
    pub(super) max_entry_bytes: Count,
    pub(super) stale_if_error: Wait,
    pub(super) deterministic_only: bool,
    pub(super) store_timeout: Span,
    #[serde(skip)]
    pub(super) store: Option<Hook<dyn DynStore>>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            ttl: Span::secs(300),
            max_bytes: Count(64 << 20),
            max_entry_bytes: Count(12 << 20),
            stale_if_error: Wait(Duration::ZERO),
            deterministic_only: false,
            store_timeout: Span::secs(5),
            store: None,
        }
    }
}
