//! What the layers of a stack ask of the one that receives a request first.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use http::HeaderName;
use serde::Deserialize;

use super::{Call, Scope};
use crate::endpoint::KeyFn;
use crate::provider::{Api, Tokenizer};
use crate::support::setting::{Count, Header, Hook};
use crate::support::store::Store;

#[derive(Clone, Default)]
pub(crate) struct Intake {
    pub(crate) inspection: Option<Arc<Inspection>>,
    pub(crate) priority_header: Option<HeaderName>,
    /// The time that a call may take in all, which includes reading its request.
    pub(crate) total: Option<Duration>,
    /// The cache's store, for a layer that can keep the parts of an answer.
    pub(crate) store: Option<Arc<Store>>,
    /// The user's closures that tell lanes, circuits and budgets apart, for a layer that merges calls.
    pub(crate) keys: Option<Arc<[KeyFn]>>,
    pub(crate) conditions: Vec<Conditions>,
}

/// Which of its route's conditions a call meets. Calls that differ in this are not the same call.
type Conditions = Arc<dyn Fn(&Call) -> Vec<bool> + Send + Sync>;

/// How requests are read.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Inspection {
    pub(crate) max_body_bytes: Count,
    pub(crate) ignore_headers: Vec<Header>,
    pub(crate) scope: Option<Scope>,
    #[serde(skip)]
    pub(crate) apis: Vec<Arc<Api>>,
    #[serde(skip)]
    pub(crate) tokenizer: Option<Hook<Tokenizer>>,
}

impl Default for Inspection {
    fn default() -> Self {
        Self {
            // The largest request that Anthropic and Gemini accept.
            max_body_bytes: Count(128 << 20),
            ignore_headers: Vec::new(),
            scope: None,
            apis: Vec::new(),
            tokenizer: None,
        }
    }
}

impl Intake {
    pub(crate) fn add_key(&mut self, key: Option<&KeyFn>) {
        let Some(key) = key else { return };
        let earlier = self.keys.as_deref().unwrap_or_default();
        self.keys = Some(earlier.iter().chain([key]).cloned().collect());
    }

    pub(crate) fn inspection(&self) -> &Inspection {
        static DEFAULT: LazyLock<Inspection> = LazyLock::new(Inspection::default);
        self.inspection.as_deref().unwrap_or_else(|| &DEFAULT)
    }
}
