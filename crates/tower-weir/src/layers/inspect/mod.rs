//! Telling the layers how to read requests.
//!
//! This layer does nothing for each call. It only adds to the settings of the chain below it.

use std::sync::Arc;

use http::HeaderName;

use crate::call::{Chain, ChainSettings, Inspection, Scope, impl_layer};
use crate::provider::Api;
use crate::support::setting::{Count, Header, Hook, setters};

/// Changes how the layers below it read a request.
///
/// The other layers work without it. Add it to count tokens with your own
/// [`tokenizer`](Self::tokenizer), to describe an [`api`](Self::api) that is not built in, to make
/// the cache [ignore a header](Self::ignore_header), or to limit [how large a body is
/// parsed](Self::max_body_bytes).
///
/// # Where it goes
///
/// Add it to a [`WeirLayer`](crate::WeirLayer) with
/// [`with_inspect`](crate::WeirLayer::with_inspect). In a stack of your own, put it above all other
/// layers. If a stack has two, both apply: a call is in the scope of each, and the lower one's
/// tokenizer and APIs take precedence.
///
/// # Example
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), tower::BoxError> {
/// # let (provider, request) = (weir_sim::Sim::new(), weir_sim::Chat::new("Hello").request());
/// # let count_tokens = |_: &str| 1_000_000;
/// use tower::{ServiceBuilder, ServiceExt};
/// use tower_weir::{InspectLayer, RateLimitLayer};
///
/// let client = ServiceBuilder::new()
///     .layer(InspectLayer::new().tokenizer(count_tokens))
///     .layer(RateLimitLayer::new().tpm(200_000))
///     .service(provider);
/// // By this tokenizer, the prompt is larger than the whole quota.
/// assert_eq!(client.oneshot(request).await?.status(), 413);
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct InspectLayer {
    settings: Arc<Inspection>,
}

impl InspectLayer {
    /// A layer that changes nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    setters! {
        /// The largest JSON body that is read into memory. The default is 128 MiB.
        ///
        /// A larger one streams through as one request, and is never cached, shared or retried.
        max_body_bytes(bytes: u64) as Count;
        /// Puts all calls in a scope, as if each had this extension beside its own.
        scope(scope: Scope);
        /// Whether a chat stream is asked for its usage, which is then kept from the caller.
        ///
        /// Without its usage, a stream's hidden reasoning is not counted. By default only a stack
        /// with a budget asks, and only hosts that are known to accept the option.
        ask_for_usage(ask: bool);
    }

    /// Calls that differ only in this header count as the same, for the cache and single flight.
    ///
    /// Request ids, trace headers and the SDKs' own are ignored already.
    pub fn ignore_header(self, name: HeaderName) -> Self {
        self.with(|settings| settings.ignore_headers.push(Header(name)))
    }

    /// Describes an API that the layers do not know. The first that matches a request applies.
    pub fn api(self, api: Api) -> Self {
        self.with(|settings| settings.apis.push(Arc::new(api)))
    }

    /// Counts the tokens in each text of a prompt, in place of the built-in estimate.
    pub fn tokenizer(self, count: impl Fn(&str) -> u64 + Send + Sync + 'static) -> Self {
        self.with(|settings| settings.tokenizer = Some(Hook(Arc::new(count))))
    }

    pub(crate) fn from_settings(settings: Inspection) -> Self {
        Self { settings: Arc::new(settings) }
    }

    fn with(mut self, change: impl FnOnce(&mut Inspection)) -> Self {
        change(Arc::make_mut(&mut self.settings));
        self
    }

    pub(crate) fn configure(&self, settings: &mut ChainSettings) {
        settings.inspect_with(&self.settings);
    }
}

impl_layer!(InspectLayer, |layer, inner| {
    Chain::over(inner).configured(|settings| layer.configure(settings))
});
