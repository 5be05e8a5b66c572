//! The part that the client and the middleware share: convert, call the layers, and convert back.

use http::{Extensions, Request, Response};
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Service, ServiceExt};
use tower_weir::Body;

use crate::convert;

/// The user's layers with their type erased, called with reqwest's types.
pub(crate) struct Stack<E>(BoxCloneSyncService<Request<Body>, Response<Body>, E>);

impl<E: 'static> Stack<E> {
    pub(crate) fn new<S, B>(service: S) -> Self
    where
        S: Service<Request<Body>, Response = Response<B>, Error = E>,
        S: Clone + Send + Sync + 'static,
        S::Future: Send,
        B: http_body::Body + Send + 'static,
        B::Error: Into<BoxError>,
    {
        Self(BoxCloneSyncService::new(service.map_response(|r: Response<B>| r.map(Body::new))))
    }

    /// The outer error is a URL that `http` cannot hold; the inner one is the layers'.
    pub(crate) async fn send(
        self,
        request: reqwest::Request,
        extensions: Extensions,
    ) -> reqwest::Result<Result<reqwest::Response, E>> {
        let url = request.url().clone();
        let mut request = convert::request_for_layers(request)?;
        request.extensions_mut().extend(extensions);
        let response = self.0.oneshot(request).await;
        Ok(response.map(|response| convert::response_for_reqwest(response, url)))
    }
}

impl<E> Clone for Stack<E> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
