//! Users' own layers within a `WeirLayer`.
//!
//! A `WeirLayer` is not generic, so that it can be built from a file and kept in a struct. A user's
//! layer is therefore given one concrete service type, [`InnerService`]. The real inner service's
//! error is boxed on its way through that layer, and comes out with its own type again.

use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::future::{BoxFuture, ready as ready_future};
use http::{Request, Response};
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Layer, Service, ServiceExt};

use crate::body::Body;
use crate::call::{BoxedError, InnerError, Refusal, RequestInfo};
use crate::provider::grpc;
use crate::support::setting::Hook;

/// The service that a layer of your own wraps within a [`WeirLayer`](crate::WeirLayer).
///
/// Its errors are those of your HTTP client, boxed. Return them as they are, and the caller gets
/// them with their own type.
pub type InnerService = BoxCloneSyncService<Request<Body>, Response<Body>, BoxError>;

/// The user's layers at one place in the stack, outermost first.
#[derive(Clone, Debug, Default)]
pub(super) struct CustomLayers(Vec<Hook<dyn Fn(InnerService) -> InnerService + Send + Sync>>);

impl CustomLayers {
    pub(super) fn push<L, B>(&mut self, layer: L)
    where
        L: Layer<InnerService> + Send + Sync + 'static,
        L::Service: Service<Request<Body>, Response = Response<B>, Error: Into<BoxError>>,
        L::Service: Clone + Send + Sync + 'static,
        <L::Service as Service<Request<Body>>>::Future: Send,
        B: http_body::Body<Error: Into<BoxError>> + Send + 'static,
    {
        self.0.push(Hook(Arc::new(move |inner| {
            let service = layer.layer(inner).map_response(|response| response.map(Body::new));
            InnerService::new(service.map_err(Into::into))
        })));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `inner` under these layers, with its error type unchanged.
    pub(super) fn wrap<S, B>(&self, inner: S) -> Unboxed<S::Error>
    where
        S: Service<Request<Body>, Response = Response<B>, Error: InnerError, Future: Send>,
        S: Clone + Send + Sync + 'static,
        B: http_body::Body<Error: Into<BoxError>> + Send + 'static,
    {
        let inner = inner
            .map_request(confirm_send)
            .map_response(|response: Response<B>| response.map(Body::new))
            .map_err(BoxedError::wrap);
        let layers = self.0.iter().rev();
        let service = layers.fold(InnerService::new(inner), |service, layer| layer.0(service));
        Unboxed { service, unbox: BoxedError::unwrap, unready: None }
    }
}

/// A layer may still refuse once it has seen the answer. The attempt must then be paid for.
fn confirm_send(request: Request<Body>) -> Request<Body> {
    if let Some(info) = request.extensions().get::<RequestInfo>() {
        info.confirm_send();
    }
    request
}

/// Gives the inner service's errors their type back, and turns any other into a refusal.
pub(super) struct Unboxed<E> {
    service: InnerService,
    unbox: fn(BoxError) -> Result<E, Refusal>,
    /// The answer to the next call, after a user's layer has failed to become ready.
    unready: Option<Refusal>,
}

impl<E: InnerError> Service<Request<Body>> for Unboxed<E> {
    type Response = Response<Body>;
    type Error = E;
    type Future = BoxFuture<'static, Result<Response<Body>, E>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), E>> {
        match ready!(self.service.poll_ready(cx)).map_err(self.unbox) {
            Err(Ok(error)) => return Poll::Ready(Err(error)),
            Err(Err(refusal)) => self.unready = Some(refusal),
            Ok(()) => {}
        }
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let is_grpc = grpc::is_grpc(request.headers());
        if let Some(refusal) = self.unready.take() {
            return Box::pin(ready_future(Ok(refusal.respond(is_grpc))));
        }
        let (response, unbox) = (self.service.call(request), self.unbox);
        Box::pin(async move {
            response.await.or_else(|error| match unbox(error) {
                Ok(error) => Err(error),
                Err(refusal) => Ok(refusal.respond(is_grpc)),
            })
        })
    }
}

impl<E> Clone for Unboxed<E> {
    fn clone(&self) -> Self {
        Self { service: self.service.clone(), unbox: self.unbox, unready: None }
    }
}
