//! What a gRPC channel needs in order to stand under the layers.

use std::fmt;
use std::task::{Context, Poll};

use http::Request;
use tower::{Layer, Service};

use crate::body::Body;

/// Fits a gRPC channel under the other layers.
///
/// The layers send our [`Body`], and a tonic `Channel` accepts only tonic's. Give this layer the
/// function that wraps one in the other, which is `tonic::body::Body::new`, and put it last.
/// Naming the function yourself keeps this crate independent of tonic's version. A server needs
/// no adaptor.
///
/// ```
/// # mod tonic { pub mod body {
/// #     pub struct Body;
/// #     impl Body { pub fn new<B: http_body::Body>(_: B) -> Self { Self } }
/// # } }
/// # let channel = tower::service_fn(|_: http::Request<tonic::body::Body>| async {
/// #     Ok::<_, std::io::Error>(http::Response::new(String::new()))
/// # });
/// use tower_weir::GrpcChannelLayer;
///
/// let channel = tower::ServiceBuilder::new()
///     // The other layers go here.
///     .layer(GrpcChannelLayer::new(tonic::body::Body::new))
///     .service(channel);
/// ```
pub struct GrpcChannelLayer<B> {
    wrap: fn(Body) -> B,
}

impl<B> GrpcChannelLayer<B> {
    /// Passes each request's body through `wrap`.
    pub fn new(wrap: fn(Body) -> B) -> Self {
        Self { wrap }
    }
}

impl<S, B> Layer<S> for GrpcChannelLayer<B> {
    type Service = GrpcChannel<S, B>;

    fn layer(&self, channel: S) -> Self::Service {
        GrpcChannel { channel, wrap: self.wrap }
    }
}

/// The service of a [`GrpcChannelLayer`].
pub struct GrpcChannel<S, B> {
    channel: S,
    wrap: fn(Body) -> B,
}

impl<S: Service<Request<B>>, B> Service<Request<Body>> for GrpcChannel<S, B> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = S::Future;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.channel.poll_ready(cx)
    }

    fn call(&mut self, request: Request<Body>) -> S::Future {
        self.channel.call(request.map(self.wrap))
    }
}

// Deriving these would ask the same of `B`, and bodies are not `Clone`.

impl<B> Clone for GrpcChannelLayer<B> {
    fn clone(&self) -> Self {
        Self { wrap: self.wrap }
    }
}

impl<S: Clone, B> Clone for GrpcChannel<S, B> {
    fn clone(&self) -> Self {
        Self { channel: self.channel.clone(), wrap: self.wrap }
    }
}

impl<B> fmt::Debug for GrpcChannelLayer<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GrpcChannelLayer").finish_non_exhaustive()
    }
}

impl<S: fmt::Debug, B> fmt::Debug for GrpcChannel<S, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GrpcChannel").field("channel", &self.channel).finish_non_exhaustive()
    }
}
