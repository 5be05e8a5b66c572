//! The client itself, as a tower service.

use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use http::header::PROXY_AUTHORIZATION;
use http::{Request, Response, Version};
use hyper_util::client::legacy;
use tower::{BoxError, Service};

use super::call;
use super::connect::Connector;
use super::error::Error;
use super::slots::Connections;
use crate::body::Body;

/// An HTTP/1.1 and HTTP/2 client. Clones share one pool.
///
/// It is a [`Service`] for requests with any body, and is always ready: a call that finds no
/// connection free, and no room for another, waits in its future.
#[derive(Clone)]
pub struct Client {
    inner: Arc<Inner>,
}

struct Inner {
    pool: legacy::Client<Connector, Body>,
    connector: Connector,
}

impl Client {
    pub(super) fn from_parts(pool: legacy::Client<Connector, Body>, connector: Connector) -> Self {
        Self { inner: Arc::new(Inner { pool, connector }) }
    }

    /// The most connections that can be open to one host.
    pub(super) fn max_connections_per_host(&self) -> usize {
        let slots = &self.inner.connector.slots;
        slots.max_per_host.min(slots.max)
    }

    /// How well the pool has served so far.
    pub fn connections(&self) -> Connections {
        self.inner.connector.slots.connections()
    }

    pub(super) async fn send(self, mut request: Request<Body>) -> Result<Response<Body>, Error> {
        let Inner { pool, connector } = &*self.inner;
        let uri = request.uri().clone();
        if !matches!(uri.scheme_str(), Some("http" | "https")) {
            return Err(Error::invalid("the URL must start with http:// or https://"));
        }
        // The connection decides the version. A request that a server of ours received over
        // HTTP/2 would otherwise be refused by a connection that speaks HTTP/1.1.
        *request.version_mut() = Version::HTTP_11;
        if let Some(credential) = connector.forwarding_credential(&uri) {
            request.headers_mut().entry(PROXY_AUTHORIZATION).or_insert(credential);
        }
        let sent = call::send(pool, &connector.slots, request).await;
        sent.map_err(|error| Error::from_pool(&uri, error))
    }
}

impl<B> Service<Request<B>> for Client
where
    B: http_body::Body + Send + 'static,
    B::Error: Into<BoxError>,
{
    type Response = Response<Body>;
    type Error = Error;
    type Future = BoxFuture<'static, Result<Response<Body>, Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        Box::pin(self.clone().send(request.map(Body::new)))
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("connections", &self.connections()).finish_non_exhaustive()
    }
}
