//! How requests are read: the settings of an `InspectLayer`, and the `[inspect]` table.

use std::sync::Arc;

use serde::Deserialize;

use super::extensions::Scope;
use crate::provider::{Api, Tokenizer};
use crate::support::setting::{Count, Header, Hook};

/// The largest request that Anthropic and Gemini accept.
const DEFAULT_MAX_BODY_BYTES: Count = Count(128 << 20);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Inspection {
    pub(crate) max_body_bytes: Option<Count>,
    pub(crate) ignore_headers: Vec<Header>,
    pub(crate) scope: Option<Scope>,
    pub(crate) ask_for_usage: Option<bool>,
    /// The scopes of further `InspectLayer`s above, innermost first.
    #[serde(skip)]
    outer_scopes: Vec<Scope>,
    #[serde(skip)]
    pub(crate) apis: Vec<Arc<Api>>,
    #[serde(skip)]
    pub(crate) tokenizer: Option<Hook<Tokenizer>>,
}

impl Inspection {
    pub(super) fn body_limit(&self) -> usize {
        self.max_body_bytes.unwrap_or(DEFAULT_MAX_BODY_BYTES).as_usize()
    }

    /// Every scope that the call is in, innermost first.
    pub(super) fn scopes(&self) -> impl Iterator<Item = &Scope> {
        self.scope.iter().chain(&self.outer_scopes)
    }

    /// These settings together with those of a layer further out.
    ///
    /// Neither erases the other. Above all, each scope still keeps answers apart. Where only one
    /// can apply, the inner one does, since it is the more particular.
    pub(super) fn within(&self, outer: &Self) -> Self {
        let is_new = |scope: &&Scope| self.scopes().all(|known| known != *scope);
        let outer_scopes = self.outer_scopes.iter().chain(outer.scopes().filter(is_new));
        let body_limits = self.max_body_bytes.into_iter().chain(outer.max_body_bytes);
        Self {
            max_body_bytes: body_limits.min_by_key(|limit| limit.0),
            ignore_headers: [&self.ignore_headers[..], &outer.ignore_headers].concat(),
            scope: self.scope.clone(),
            ask_for_usage: self.ask_for_usage.or(outer.ask_for_usage),
            outer_scopes: outer_scopes.cloned().collect(),
            apis: [&self.apis[..], &outer.apis].concat(),
            tokenizer: self.tokenizer.clone().or_else(|| outer.tokenizer.clone()),
        }
    }
}
