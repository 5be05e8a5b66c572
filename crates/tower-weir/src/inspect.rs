//! Telling the layers how to read requests.

use std::sync::Arc;

use http::HeaderName;

use crate::call::{Inspection, Scope};
use crate::provider::Api;
use crate::service::impl_layer;
use crate::setting::{Count, Header, Hook, setters};

/// Tells all the other layers how to read a request. They work without it.
///
/// It belongs outermost.
///
/// ```
/// use http::HeaderName;
/// use tower::ServiceBuilder;
/// use tower_weir::{InspectLayer, RateLimitLayer};
///
/// let inspect = InspectLayer::new()
///     .ignore_header(HeaderName::from_static("x-job-id"))
///     .tokenizer(|text| text.split_whitespace().count() as u64);
/// let client = ServiceBuilder::new()
///     .layer(inspect)
///     .layer(RateLimitLayer::new().tpm(200_000))
///     .service(weir_sim::Sim::new());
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

    pub(crate) fn amend(&self, intake: &mut crate::call::Intake) {
        intake.inspection = Some(self.settings.clone());
    }
}

impl_layer!(InspectLayer, |layer, chain| chain.amended(|intake| layer.amend(intake)));
