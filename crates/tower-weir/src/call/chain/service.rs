//! The tower service that a finished chain is.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use http::{Request, Response};
use tower::{BoxError, Service};

use super::entry::Serve;
use crate::body::Body;

/// The service that every layer makes. `E` is the error of the service that it wraps.
///
/// It takes a request with any body, is always ready, and is cheap to clone. It fails only with
/// the inner service's errors: a [`Refusal`](crate::Refusal) is a response.
pub struct Weir<E> {
    pub(super) entry: Arc<dyn Serve<E>>,
}

impl<E, B> Service<Request<B>> for Weir<E>
where
    B: http_body::Body + Send + 'static,
    B::Error: Into<BoxError>,
{
    type Response = Response<Body>;
    type Error = E;
    type Future = ResponseFuture<E>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), E>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> ResponseFuture<E> {
        ResponseFuture(self.entry.clone().serve(request.map(Body::new)))
    }
}

impl<E> Clone for Weir<E> {
    fn clone(&self) -> Self {
        Self { entry: self.entry.clone() }
    }
}

impl<E> fmt::Debug for Weir<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Weir").finish_non_exhaustive()
    }
}

/// The future of a call to a [`Weir`]. Dropping it cancels the call, and frees all that it holds.
#[must_use = "a call is not made until its future is awaited"]
pub struct ResponseFuture<E>(BoxFuture<'static, Result<Response<Body>, E>>);

impl<E> Future for ResponseFuture<E> {
    type Output = Result<Response<Body>, E>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.as_mut().poll(cx)
    }
}

impl<E> fmt::Debug for ResponseFuture<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
