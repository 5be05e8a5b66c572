//! A pooled HTTP client to put under the layers.
//!
//! It is hyper-util's client and pool over rustls, with what that client leaves to its user:
//! limits on open connections, proxies, a timeout for the whole of connecting, counts and a
//! health check. It follows no redirects and decompresses nothing.
//!
//! ```no_run
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! use tower::ServiceExt;
//! use tower_weir::client::Client;
//!
//! let client = Client::builder().max_connections_per_host(50).build()?;
//! let request = http::Request::get("http://localhost:8080/v1/models").body(String::new())?;
//! let models = client.oneshot(request).await?.into_body().bytes().await?;
//! # Ok(()) }
//! ```

mod builder;
mod call;
mod connect;
mod dns;
mod error;
mod health;
mod link;
mod slots;
mod socket;

use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use http::header::PROXY_AUTHORIZATION;
use http::{Request, Response, Version};
use hyper_util::client::legacy;
use tower::{BoxError, Service};

pub use builder::ClientBuilder;
pub use error::Error;
pub use health::{Health, HealthCheck};
pub use slots::Connections;

use crate::Body;
use connect::Connector;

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
    /// A client with the defaults that [`ClientBuilder`] lists.
    ///
    /// This reads the system's root certificates from disk, so make one client and clone it.
    pub fn new() -> Result<Self, Error> {
        Self::builder().build()
    }

    /// Starts from the defaults.
    pub fn builder() -> ClientBuilder {
        ClientBuilder::default()
    }

    /// How well the pool has served so far.
    pub fn connections(&self) -> Connections {
        self.inner.connector.slots.connections()
    }

    /// Prepares a check of the API at `base_url`, such as `https://api.openai.com/v1`.
    pub fn health_check(&self, base_url: impl Into<String>) -> HealthCheck {
        HealthCheck::new(self.clone(), base_url.into())
    }

    async fn send(self, mut request: Request<Body>) -> Result<Response<Body>, Error> {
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
