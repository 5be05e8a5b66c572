//! A client with the methods of reqwest's own, whose calls pass through the layers.

use std::fmt;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use http::{Extensions, Method};
use reqwest::{IntoUrl, Request, Response};
use tower::{BoxError, Layer, Service};
use tower_weir::Body;

use crate::request::RequestBuilder;
use crate::stack::Stack;
use crate::transport::Transport;

/// A `reqwest::Client` whose calls pass through layers. Clones share the layers and the pool.
///
/// A local refusal is a response like any other, so `error_for_status` turns it into an error.
/// The layers' own extensions, such as [`Refusal`](tower_weir::Refusal), are in
/// `Response::extensions`.
#[derive(Clone)]
pub struct Client {
    client: reqwest::Client,
    stack: Stack<reqwest::Error>,
}

impl Client {
    /// Puts `layer` over `client`. It may be one layer, a whole
    /// [`WeirLayer`](tower_weir::WeirLayer), or a `ServiceBuilder` of any layers that leave the
    /// error type alone.
    pub fn new<L, B>(client: reqwest::Client, layer: L) -> Self
    where
        L: Layer<Transport>,
        L::Service:
            Service<http::Request<Body>, Response = http::Response<B>, Error = reqwest::Error>,
        L::Service: Clone + Send + Sync + 'static,
        <L::Service as Service<http::Request<Body>>>::Future: Send,
        B: http_body::Body + Send + 'static,
        B::Error: Into<BoxError>,
    {
        Self { stack: Stack::new(layer.layer(Transport::new(client.clone()))), client }
    }

    /// Starts a `GET` request.
    pub fn get(&self, url: impl IntoUrl) -> RequestBuilder {
        self.request(Method::GET, url)
    }

    /// Starts a `POST` request.
    pub fn post(&self, url: impl IntoUrl) -> RequestBuilder {
        self.request(Method::POST, url)
    }

    /// Starts a `PUT` request.
    pub fn put(&self, url: impl IntoUrl) -> RequestBuilder {
        self.request(Method::PUT, url)
    }

    /// Starts a `PATCH` request.
    pub fn patch(&self, url: impl IntoUrl) -> RequestBuilder {
        self.request(Method::PATCH, url)
    }

    /// Starts a `DELETE` request.
    pub fn delete(&self, url: impl IntoUrl) -> RequestBuilder {
        self.request(Method::DELETE, url)
    }

    /// Starts a `HEAD` request.
    pub fn head(&self, url: impl IntoUrl) -> RequestBuilder {
        self.request(Method::HEAD, url)
    }

    /// Starts a request with any method.
    pub fn request(&self, method: Method, url: impl IntoUrl) -> RequestBuilder {
        RequestBuilder::new(self.stack.clone(), self.client.request(method, url))
    }

    /// Sends a request that was built elsewhere.
    pub fn execute(
        &self,
        request: Request,
    ) -> impl Future<Output = reqwest::Result<Response>> + Send + use<> {
        let stack = self.stack.clone();
        async move { stack.send(request, Extensions::new()).await? }
    }
}

impl Service<Request> for Client {
    type Response = Response;
    type Error = reqwest::Error;
    type Future = BoxFuture<'static, reqwest::Result<Response>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<reqwest::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> Self::Future {
        Box::pin(self.execute(request))
    }
}

/// Leaves out the client, which would show its default headers.
impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").finish_non_exhaustive()
    }
}
