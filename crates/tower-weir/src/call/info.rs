//! The extension that our layers add to each request that they pass on.

use std::fmt;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use http::Uri;
use http::request::Parts;

use super::handoff::Handoff;
use super::settings::ChainSettings;
use crate::provider::{Summary, Tokens};

/// A request extension that tells a layer of your own what the layers above it have read.
///
/// Every request that a tower-weir layer passes on has one, so your layer needs no scan of its own.
/// If your layer is the outermost, put an [`InspectLayer`](crate::InspectLayer) above it.
///
/// It describes the request as it left the last tower-weir layer. Below a route, that is the
/// request to the chosen target. Keep the request's extensions when you pass it on: this one also
/// joins the layers above yours to those below.
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), tower::BoxError> {
/// # let provider = weir_sim::Sim::new();
/// # let request = weir_sim::Chat::new("Hello").model("gpt-4.1").max_tokens(50).request();
/// use http::Request;
/// use tower::{ServiceBuilder, ServiceExt};
/// use tower_weir::{Body, InspectLayer, RequestInfo};
///
/// let client = ServiceBuilder::new()
///     .layer(InspectLayer::new())
///     .map_request(|request: Request<Body>| {
///         let info = request.extensions().get::<RequestInfo>().unwrap();
///         assert_eq!(info.model(), Some("gpt-4.1"));
///         assert_eq!(info.max_output_tokens(), Some(50));
///         request
///     })
///     .service(provider);
/// client.oneshot(request).await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct RequestInfo {
    pub(super) summary: Arc<Summary>,
    /// What the summary was read from, if the body is in memory.
    pub(super) scanned: Option<Scanned>,
    pub(super) settings: Arc<ChainSettings>,
    pub(super) handoff: Weak<Handoff>,
}

/// All that a summary depends on.
#[derive(Clone)]
pub(super) struct Scanned {
    uri: Uri,
    body: Bytes,
    tokens: Option<Tokens>,
}

impl Scanned {
    pub(super) fn new(head: &Parts, body: &Bytes) -> Self {
        Self { uri: head.uri.clone(), body: body.clone(), tokens: head.extensions.get().copied() }
    }

    /// The bodies are compared by address, which costs nothing. A copy is only scanned again.
    pub(super) fn is_same_as(&self, head: &Parts, body: &Bytes) -> bool {
        std::ptr::eq(&*self.body, &**body)
            && self.uri == head.uri
            && self.tokens.as_ref() == head.extensions.get()
    }
}

impl RequestInfo {
    /// The model that the request names, in its body or in its path.
    pub fn model(&self) -> Option<&str> {
        self.summary.model()
    }

    /// An estimate of the prompt's tokens, or the size that the caller stated with [`Tokens`].
    ///
    /// It is zero for a request that the layers cannot read.
    pub fn input_tokens(&self) -> u64 {
        self.summary.input
    }

    /// The most output that the request allows, over all of its choices.
    pub fn max_output_tokens(&self) -> Option<u64> {
        self.summary.cap
    }

    /// True if the request asks for a stream.
    pub fn is_stream(&self) -> bool {
        self.summary.is_stream
    }

    /// True if this is a model call that the layers have read in full, and it needs nothing that the
    /// provider's account keeps.
    ///
    /// It is false for a call that names a file, an earlier response or a conversation, that has a
    /// tool which acts at the provider, or that goes on in the background.
    pub fn is_self_contained(&self) -> bool {
        self.summary.is_self_contained()
    }

    /// The request's JSON, if the layers have it in memory. Looking at it leaves the body unread.
    pub fn body(&self) -> Option<&Bytes> {
        self.scanned.as_ref().map(|scanned| &scanned.body)
    }

    /// Notes that the request has got past the user's layers.
    pub(crate) fn confirm_send(&self) {
        if let Some(handoff) = self.handoff.upgrade() {
            handoff.confirm_send();
        }
    }
}

/// Never shows the body, which has the prompt.
impl fmt::Debug for RequestInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RequestInfo")
            .field("model", &self.model())
            .field("input_tokens", &self.input_tokens())
            .field("max_output_tokens", &self.max_output_tokens())
            .field("is_stream", &self.is_stream())
            .finish_non_exhaustive()
    }
}
