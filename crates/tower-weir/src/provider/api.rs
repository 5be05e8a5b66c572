use std::fmt;
use std::sync::Arc;

use http::request::Parts;

use super::{Tokens, Usage};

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
/// let rerank = Api::new(|request| request.uri.path().ends_with("/rerank"))
///     .tokens(|_, body| Tokens::new(body.len() as u64 / 4, 0))
///     .usage(|event| {
///         let event: serde_json::Value = serde_json::from_slice(event).ok()?;
///         Some(Usage::new(event["meta"]["tokens"].as_u64()?, 0))
///     });
/// let layer = InspectLayer::new().api(rerank);
/// ```
#[derive(Clone)]
#[must_use]
pub struct Api {
    pub(super) matches: Arc<dyn Fn(&Parts) -> bool + Send + Sync>,
    pub(super) model: Option<OfRequest<Option<String>>>,
    pub(super) tokens: Option<OfRequest<Tokens>>,
    pub(super) stateful: Option<OfRequest<bool>>,
    pub(super) usage: Option<OfEvent<Option<Usage>>>,
    pub(super) is_end: Option<OfEvent<bool>>,
    pub(super) is_error: Option<OfEvent<bool>>,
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
}

impl fmt::Debug for Api {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Api").finish_non_exhaustive()
    }
}
