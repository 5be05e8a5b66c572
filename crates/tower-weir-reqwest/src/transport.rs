//! reqwest as the service below the layers.

use std::fmt;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use http::{Request, Response};
use tower::Service;
use tower_weir::Body;

use crate::convert;

/// A `reqwest::Client` as the service at the bottom of a stack.
///
/// [`Client`](crate::Client) makes one itself. Make your own for a stack that you call with
/// `http` requests. The URL in its errors has no query, which may have held a key.
#[derive(Clone)]
pub struct Transport {
    client: reqwest::Client,
}

impl Transport {
    /// Sends every request with `client`.
    pub fn new(client: reqwest::Client) -> Self {
        Self { client }
    }

    async fn send(self, request: Request<Body>) -> reqwest::Result<Response<Body>> {
        let (request, original) = convert::request_for_reqwest(request)?;
        let mut result = self.client.execute(request).await;
        original.settle(result.as_ref().err());
        convert::redact(result.as_mut().err().and_then(reqwest::Error::url_mut));
        result.map(convert::response_for_layers)
    }
}

impl Service<Request<Body>> for Transport {
    type Response = Response<Body>;
    type Error = reqwest::Error;
    type Future = BoxFuture<'static, reqwest::Result<Response<Body>>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<reqwest::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        Box::pin(self.clone().send(request))
    }
}

/// Leaves out the client, which would show its default headers.
impl fmt::Debug for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transport").finish_non_exhaustive()
    }
}
