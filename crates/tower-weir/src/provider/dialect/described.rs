//! An API that the user describes with closures.
//!
//! Its bodies may be anything, so each closure is shown the plain bytes. Whatever has no closure is
//! read with the shared vocabularies, which serves the many APIs that resemble OpenAI's.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use http::HeaderMap;
use http::request::Parts;

use super::{gemini, openai_chat, table};
use crate::provider::azure;
use crate::provider::interface::{
    Dialect, FreeFormFindings, ModelInBody, NewPath, Operation, Overrides, Relocation, Replaced,
    RequestFields,
};
use crate::provider::json::SearchKey;
use crate::provider::tokens::Tokens;
use crate::provider::usage::Usage;

type OfRequest<T> = Arc<dyn Fn(&Parts, &[u8]) -> T + Send + Sync>;
type OfEvent<T> = Arc<dyn Fn(&[u8]) -> T + Send + Sync>;

/// Describes an API that the layers do not know, for [`InspectLayer::api`](crate::InspectLayer::api).
///
/// A call to a described API is taken to have no side effects, so it can be cached, shared and
/// retried. A closure replaces the built-in reading, and what has none is read as OpenAI's.
///
/// An *event* is the data of one server-sent event, one line of NDJSON, or a whole plain body.
/// The closures are not shown events of over 256 KiB.
///
/// ```
/// use tower_weir::{Api, InspectLayer, Tokens, Usage};
///
/// let classify = Api::new(|request| request.uri.path().ends_with("/classify"))
///     .tokens(|_, body| Tokens::new(body.len() as u64 / 4, 0))
///     .usage(|event| {
///         let event: serde_json::Value = serde_json::from_slice(event).ok()?;
///         Some(Usage::new(event["meta"]["tokens"].as_u64()?, 0))
///     });
/// let layer = InspectLayer::new().api(classify);
/// ```
#[derive(Clone)]
#[must_use]
pub struct Api {
    matches: Arc<dyn Fn(&Parts) -> bool + Send + Sync>,
    model: Option<OfRequest<Option<String>>>,
    tokens: Option<OfRequest<Tokens>>,
    stateful: Option<OfRequest<bool>>,
    usage: Option<OfEvent<Option<Usage>>>,
    is_end: Option<OfEvent<bool>>,
    is_error: Option<OfEvent<bool>>,
}

impl Api {
    /// An API whose requests are those that `matches` picks.
    pub fn new(matches: impl Fn(&Parts) -> bool + Send + Sync + 'static) -> Self {
        Self {
            matches: Arc::new(matches),
            model: None,
            tokens: None,
            stateful: None,
            usage: None,
            is_end: None,
            is_error: None,
        }
    }

    /// Finds the model in a request's head and body.
    pub fn model(
        self,
        model: impl Fn(&Parts, &[u8]) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        Self { model: Some(Arc::new(model)), ..self }
    }

    /// Gives a request's size.
    pub fn tokens(self, tokens: impl Fn(&Parts, &[u8]) -> Tokens + Send + Sync + 'static) -> Self {
        Self { tokens: Some(Arc::new(tokens)), ..self }
    }

    /// Picks the requests that do have side effects.
    pub fn is_stateful(
        self,
        is_stateful: impl Fn(&Parts, &[u8]) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self { stateful: Some(Arc::new(is_stateful)), ..self }
    }

    /// Finds the usage so far in an event. The last one found counts.
    pub fn usage(self, usage: impl Fn(&[u8]) -> Option<Usage> + Send + Sync + 'static) -> Self {
        Self { usage: Some(Arc::new(usage)), ..self }
    }

    /// Picks the event that ends a stream. A stream that closes before it has then failed.
    ///
    /// Without this, a stream is complete if it closes cleanly.
    pub fn is_end(self, is_end: impl Fn(&[u8]) -> bool + Send + Sync + 'static) -> Self {
        Self { is_end: Some(Arc::new(is_end)), ..self }
    }

    /// Picks the events that report a failure behind a 200.
    pub fn is_error(self, is_error: impl Fn(&[u8]) -> bool + Send + Sync + 'static) -> Self {
        Self { is_error: Some(Arc::new(is_error)), ..self }
    }

    /// True if the request with this head is a call to this API.
    pub(super) fn matches(&self, head: &Parts) -> bool {
        (self.matches)(head)
    }
}

impl fmt::Debug for Api {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Api").finish_non_exhaustive()
    }
}

/// It has no row in the table, since the user's closure picks its calls.
impl Dialect for Api {
    fn path_endings(&self) -> &'static [&'static str] {
        &[]
    }

    fn operation(&self) -> Operation {
        Operation::Other
    }

    fn is_free_form(&self) -> bool {
        true
    }

    fn owns(&self, _fields: &RequestFields<'_>) -> bool {
        true
    }

    /// The API may follow Google's way or Azure's.
    fn model_in_path(&self, path: &str) -> Option<Range<usize>> {
        let is_known_ending = |ending: &str| {
            table::dialects().any(|dialect| dialect.path_endings().contains(&ending))
        };
        gemini::model_before_method(path).or_else(|| azure::deployment_in(path, is_known_ending))
    }

    fn overrides(&self, head: &Parts, body: &[u8]) -> Overrides {
        Overrides {
            model: self.model.as_ref().and_then(|model| model(head, body)),
            tokens: self.tokens.as_ref().map(|tokens| tokens(head, body)),
            is_stateful: self.stateful.as_ref().map(|is_stateful| is_stateful(head, body)),
        }
    }

    fn text_keys(&self, _is_document: bool) -> &'static [SearchKey] {
        &openai_chat::TEXT_KEYS
    }

    fn ends_by_closing(&self) -> bool {
        true
    }

    fn read_free_form(&self, event: &[u8]) -> FreeFormFindings {
        FreeFormFindings {
            usage: self.usage.as_ref().and_then(|usage| usage(event)),
            is_error: self.is_error.as_ref().is_some_and(|is_error| is_error(event)),
            is_terminal: self.is_end.as_ref().is_some_and(|is_end| is_end(event)),
            may_be_last: self.is_end.is_none(),
        }
    }

    fn replaced(&self) -> Replaced {
        Replaced {
            usage: self.usage.is_some(),
            errors: self.is_error.is_some(),
            end: self.is_end.is_some(),
        }
    }

    /// We do not know where the old base ends, and take that to be after its version.
    fn path_under(&self, to: &Relocation<'_>) -> Option<String> {
        let tail = match to.old_version() {
            Some(version) => to.old_path.rsplit_once(&format!("/{version}"))?.1,
            None => to.old_path,
        };
        Some(self.path_with_model(&format!("{}{tail}", to.base), to.model))
    }

    /// A request that has no field `model` names its model in some way that we cannot change.
    fn body_for(&self, to: &NewPath<'_>, body: &[u8], _headers: &mut HeaderMap) -> Option<Vec<u8>> {
        ModelInBody { may_add: false, ..ModelInBody::PLAIN }.rewrite(body, to)
    }
}
