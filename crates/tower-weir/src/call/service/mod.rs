//! The one service that every layer makes.
//!
//! Adjacent layers of ours join into a chain that passes a [`Call`] down and a [`Reply`] up, so a
//! request is buffered, scanned and digested once, and a response is read once. Only the two ends
//! of the chain speak tower: `entry` at the top, and `wire` at the bottom.

mod entry;
mod wire;

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use http::{Request, Response};
use tower::{BoxError, Service};

use crate::body::{Body, downcast};
use crate::call::reply::{Refusal, RefusalKind, Reply};
use crate::call::{Call, Intake};
use entry::{Entry, Serve};
use wire::Wire;

/// The service that every layer makes. `E` is the error of the service that it wraps.
///
/// It takes a request with any body, is always ready, and is cheap to clone. It fails only with
/// the inner service's errors: a [`Refusal`](crate::Refusal) is a response.
pub struct Weir<E> {
    entry: Arc<dyn Serve<E>>,
}

/// What the layers need of the inner service's error.
pub(crate) trait Fault: fmt::Display + Send + 'static {}

impl<E: fmt::Display + Send + 'static> Fault for E {}

/// The rest of the chain.
pub(crate) type Next<E> = Arc<dyn Handler<E>>;

pub(crate) trait Handler<E>: Send + Sync {
    fn call<'a>(&'a self, call: &'a mut Call) -> BoxFuture<'a, Result<Reply, E>>;
}

/// What a layer does.
pub(crate) trait Middleware: Clone + Send + Sync + 'static {
    fn call<E: Fault>(
        &self,
        call: &mut Call,
        next: &Next<E>,
    ) -> impl Future<Output = Result<Reply, E>> + Send;

    /// Says what the layer needs done when a request comes in.
    fn amend(&self, _: &mut Intake) {}
}

fn unreadable() -> Refusal {
    Refusal::new(RefusalKind::UnreadableRequest, "the request's body could not be read to its end")
}

struct Link<M, E> {
    layer: M,
    next: Next<E>,
}

impl<M: Middleware, E: Fault> Handler<E> for Link<M, E> {
    fn call<'a>(&'a self, call: &'a mut Call) -> BoxFuture<'a, Result<Reply, E>> {
        Box::pin(self.layer.call(call, &self.next))
    }
}

/// A chain that layers can still be added to.
pub(crate) struct Chain<E> {
    first: Next<E>,
    intake: Arc<Intake>,
}

impl<E: Fault> Chain<E> {
    pub(crate) fn over<S, B>(inner: S) -> Self
    where
        S: Service<Request<Body>, Response = Response<B>, Error = E>,
        S: Clone + Send + Sync + 'static,
        S::Future: Send,
        B: http_body::Body<Error: Into<BoxError>> + Send + 'static,
    {
        match downcast::<Weir<E>, S>(inner) {
            Ok(ours) => ours.entry.chain(),
            Err(foreign) => Self { first: Arc::new(Wire(foreign)), intake: Arc::default() },
        }
    }

    pub(crate) fn under(mut self, layer: &impl Middleware) -> Self {
        layer.amend(Arc::make_mut(&mut self.intake));
        Self { first: Arc::new(Link { layer: layer.clone(), next: self.first }), ..self }
    }

    pub(crate) fn under_any(self, layer: &Option<impl Middleware>) -> Self {
        layer.iter().fold(self, Self::under)
    }

    /// Changes what is done when a request comes in, and adds no link.
    pub(crate) fn amended(mut self, amend: impl FnOnce(&mut Intake)) -> Self {
        amend(Arc::make_mut(&mut self.intake));
        self
    }

    pub(crate) fn finish(self) -> Weir<E> {
        Weir { entry: Arc::new(Entry(self)) }
    }
}

/// Implements `tower::Layer`, for a [`Middleware`] or with a closure that extends a [`Chain`].
///
/// The bounds stand here and not on the service, where they would keep a stack from being awaited
/// within `tokio::spawn` or an axum handler.
macro_rules! impl_layer {
    ($layer:ty) => {
        $crate::call::service::impl_layer!($layer, |layer, chain| chain.under(layer));
    };
    ($layer:ty, |$this:ident, $chain:ident| $extend:expr) => {
        impl<S, B> tower::Layer<S> for $layer
        where
            S: tower::Service<http::Request<$crate::Body>, Response = http::Response<B>>,
            S: Clone + Send + Sync + 'static,
            S::Future: Send,
            S::Error: std::fmt::Display + Send + 'static,
            B: http_body::Body + Send + 'static,
            B::Error: Into<tower::BoxError>,
        {
            type Service = $crate::Weir<S::Error>;

            fn layer(&self, inner: S) -> Self::Service {
                let ($this, $chain) = (self, $crate::call::service::Chain::over(inner));
                $extend.finish()
            }
        }
    };
}
pub(crate) use impl_layer;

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
