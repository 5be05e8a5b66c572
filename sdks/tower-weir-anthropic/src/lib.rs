//! The layers of [`tower_weir`] as a middleware for [`anthropic`], Anthropic's own SDK.
//!
//! ```no_run
//! use tower_weir::WeirLayer;
//! use tower_weir_anthropic::WeirMiddleware;
//!
//! let client = anthropic::Client::builder()
//!     .middleware(WeirMiddleware::new(WeirLayer::new()))
//!     .max_retries(0)
//!     .build()?;
//! # Ok::<(), anthropic::ConfigError>(())
//! ```
//!
//! Set `max_retries(0)`, or the SDK repeats all of the layers' attempts. A local refusal is one of
//! the SDK's API errors. A call's [`Priority`](tower_weir::Priority),
//! [`Deadline`](tower_weir::Deadline) or [`Scope`](tower_weir::Scope) goes in its `extension`.
//!
//! # Bedrock and Vertex AI
//!
//! The SDK's clients for the clouds add their credential after all middleware. So each attempt is
//! signed when it leaves, however long it has waited, but the layers cannot see whose call it is.
//! Give each such client its own layers, or a scope of its own with
//! [`InspectLayer::scope`](tower_weir::InspectLayer::scope). Do not route its calls to another
//! host, which would be sent that credential.

use std::fmt;
use std::task::{Context, Poll};

use anthropic::CallError;
use anthropic::middleware::{self, Middleware, Next};
use anthropic::transport::Body as SdkBody;
use futures_util::future::BoxFuture;
use http::{Request, Response};
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Layer, Service, ServiceExt};
use tower_weir::Body;

/// Layers as a middleware for an [`anthropic::Client`].
///
/// Middleware that is added before it runs once for each call. Middleware that is added after it
/// runs once for each attempt, and not at all for a hit or a refusal. The SDK's `timeout` bounds
/// each attempt, and its `total_timeout` includes the wait for quota.
#[derive(Clone)]
pub struct WeirMiddleware {
    layers: BoxCloneSyncService<Request<Body>, Response<Body>, CallError>,
}

impl WeirMiddleware {
    /// Takes a [`WeirLayer`](tower_weir::WeirLayer), a single layer, or a `ServiceBuilder` of several.
    pub fn new<L, B>(layer: L) -> Self
    where
        L: Layer<NextService>,
        L::Service: Service<Request<Body>, Response = Response<B>, Error = CallError>,
        L::Service: Clone + Send + Sync + 'static,
        <L::Service as Service<Request<Body>>>::Future: Send,
        B: http_body::Body + Send + 'static,
        B::Error: Into<BoxError>,
    {
        let layers = layer.layer(NextService(()));
        let layers = layers.map_response(|response: Response<B>| response.map(Body::new));
        Self { layers: BoxCloneSyncService::new(layers) }
    }
}

impl Middleware for WeirMiddleware {
    async fn handle(
        &self,
        request: middleware::Request,
        next: Next,
    ) -> Result<middleware::Response, CallError> {
        let mut request =
            request.map(|body| body.try_into_bytes().map_or_else(Body::new, Body::from));
        // The layers are made once, but the rest of the SDK's chain is each call's own.
        request.extensions_mut().insert(next);
        let response = self.layers.clone().oneshot(request).await?;
        Ok(response.map(SdkBody::new))
    }
}

impl fmt::Debug for WeirMiddleware {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WeirMiddleware").finish_non_exhaustive()
    }
}

/// The rest of the SDK's chain, as the service under the layers of a [`WeirMiddleware`].
#[derive(Clone, Debug)]
pub struct NextService(());

impl NextService {
    async fn send(request: Request<Body>) -> Result<Response<Body>, CallError> {
        let (mut head, body) = request.into_parts();
        let next = head.extensions.remove::<Next>();
        let next =
            next.ok_or_else(|| CallError::other("a layer has dropped the request's extensions"))?;
        // The SDK can sign a body, or follow a redirect with it, only if it gets it as bytes.
        let body = match body.in_memory() {
            Some(_) => body.bytes().await.map_err(CallError::other)?.into(),
            None => SdkBody::new(body),
        };
        Ok(next.run(Request::from_parts(head, body)).await?.map(Body::new))
    }
}

impl Service<Request<Body>> for NextService {
    type Response = Response<Body>;
    type Error = CallError;
    type Future = BoxFuture<'static, Result<Response<Body>, CallError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), CallError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        Box::pin(Self::send(request))
    }
}
