//! The top of the layers, which the SDK takes for its HTTP client.

use std::fmt;

use aws_smithy_runtime_api::client::http::{
    HttpClient, HttpConnector, HttpConnectorFuture, HttpConnectorSettings, SharedHttpClient,
    SharedHttpConnector,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_runtime_api::client::runtime_components::RuntimeComponents;
use aws_smithy_types::body::SdkBody;
use http::header::{CONTENT_TYPE, DATE};
use http::{Request, Response};
use tower::ServiceExt;
use tower::util::BoxCloneSyncService;
use tower_weir::Body;

use crate::refusal;
use crate::signing::Signer;
use crate::transport::{Onward, other};

/// The content type of a request that is a stream of signed events.
const EVENT_STREAM: &str = "application/vnd.amazon.eventstream";

/// The user's layers, with their type erased.
type Layers = BoxCloneSyncService<Request<Body>, Response<Body>, ConnectorError>;

/// The layers over the HTTP client that really sends.
pub(crate) struct LayeredClient {
    layers: Layers,
    http: SharedHttpClient,
}

impl LayeredClient {
    pub(crate) fn new(layers: Layers, http: SharedHttpClient) -> Self {
        Self { layers, http }
    }
}

impl HttpClient for LayeredClient {
    /// The SDK asks for a connector for each call, with that call's timeouts and credentials.
    fn http_connector(
        &self,
        settings: &HttpConnectorSettings,
        components: &RuntimeComponents,
    ) -> SharedHttpConnector {
        SharedHttpConnector::new(Connector {
            layers: self.layers.clone(),
            http: self.http.http_connector(settings, components),
            components: components.clone(),
        })
    }
}

#[derive(Clone)]
struct Connector {
    layers: Layers,
    http: SharedHttpConnector,
    components: RuntimeComponents,
}

impl HttpConnector for Connector {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        if request.headers().get(CONTENT_TYPE) == Some(EVENT_STREAM) {
            return self.http.call(request);
        }
        HttpConnectorFuture::new(self.clone().send(request))
    }
}

impl Connector {
    async fn send(self, request: HttpRequest) -> Result<HttpResponse, ConnectorError> {
        let (mut head, body) = request.try_into_http1x().map_err(other)?.into_parts();
        let signer = Signer::take_over(&mut head, self.components).await.map_err(other)?;
        head.extensions.insert(Onward { http: self.http, signer });

        let mut response = self.layers.oneshot(Request::from_parts(head, Body::new(body))).await?;
        if response.status().is_success() {
            // The SDK sets its clock by this, and an answer from the cache has an old one. If the
            // clock is so far off that it matters, the error that says so still corrects it.
            response.headers_mut().remove(DATE);
        }
        refusal::restate(response).map(SdkBody::from_body_1_x).try_into().map_err(other)
    }
}

impl fmt::Debug for LayeredClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LayeredClient").field("http", &self.http).finish_non_exhaustive()
    }
}

impl fmt::Debug for Connector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connector").field("http", &self.http).finish_non_exhaustive()
    }
}
