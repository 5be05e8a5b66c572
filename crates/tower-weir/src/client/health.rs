//! Checking that an API can be reached, and opening connections to it ahead of time.

use std::fmt;
use std::time::Duration;

use futures_util::future::try_join_all;
use http::{HeaderMap, HeaderName, HeaderValue, Request, StatusCode, Uri};
use http_body_util::BodyExt;
use tokio::time::{Instant, timeout};

use super::error::{Error, host_and_port};
use super::service::Client;
use crate::body::Body;
use crate::support::setting::FOREVER;

/// A `GET` that tells whether an API can be reached, and how fast. It passes no layer.
///
/// ```no_run
/// # async fn example(client: tower_weir::client::Client, key: &str) -> Result<(), tower::BoxError> {
/// let check = client.health_check("https://api.openai.com/v1").bearer_auth(key);
/// let health = check.warm(8).run().await?;
/// println!("{} in {:?}", health.status(), health.latency());
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct HealthCheck {
    client: Client,
    base_url: String,
    path: String,
    /// `None` after a header that is not valid.
    headers: Option<HeaderMap>,
    calls: usize,
    timeout: Duration,
}

/// The answer to a [`HealthCheck`]. Having one at all means that the server was reached.
#[derive(Clone, Copy, Debug)]
pub struct Health {
    status: StatusCode,
    latency: Duration,
}

impl Health {
    /// The response's status. A 401 is a server that is up and wants another key.
    pub fn status(&self) -> StatusCode {
        self.status
    }

    /// The time until the response's headers, with connecting if the pool was cold.
    pub fn latency(&self) -> Duration {
        self.latency
    }
}

impl Client {
    /// Prepares a check of the API at `base_url`, such as `https://api.openai.com/v1`.
    pub fn health_check(&self, base_url: impl Into<String>) -> HealthCheck {
        HealthCheck::new(self.clone(), base_url.into())
    }
}

impl HealthCheck {
    fn new(client: Client, base_url: String) -> Self {
        Self {
            client,
            base_url,
            path: "/models".into(),
            headers: Some(HeaderMap::new()),
            calls: 1,
            timeout: Duration::from_secs(15),
        }
    }

    /// What to ask for, under the base URL. Default `/models`.
    pub fn path(mut self, path: impl Into<String>) -> Self {
        self.path = path.into();
        self
    }

    /// Adds a header, such as `x-api-key`. One that is not valid makes [`run`](Self::run) fail.
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers = self.headers.and_then(|mut headers| {
            let mut value = HeaderValue::try_from(value).ok()?;
            value.set_sensitive(true);
            headers.try_append(HeaderName::try_from(name).ok()?, value).ok()?;
            Some(headers)
        });
        self
    }

    /// Adds `Authorization: Bearer` with this key.
    pub fn bearer_auth(self, key: &str) -> Self {
        self.header("authorization", &format!("Bearer {key}"))
    }

    /// Makes this many calls at once, to leave as many HTTP/1.1 connections in the pool. It is
    /// at least one, and at most what the client's limits allow.
    pub fn warm(mut self, connections: usize) -> Self {
        self.calls = connections.clamp(1, self.client.max_connections_per_host());
        self
    }

    /// The time allowed for the whole check. Default 15 s.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout.min(FOREVER);
        self
    }

    /// Fails if any call got no whole response. Of several calls it reports the one with the
    /// highest status, and of those the slowest.
    pub async fn run(&self) -> Result<Health, Error> {
        let uri = self.uri()?;
        let calls = try_join_all((0..self.calls).map(|_| self.get(&uri)));
        let Ok(answers) = timeout(self.timeout, calls).await else {
            let (host, limit) = (host_and_port(&uri), self.timeout);
            return Err(Error::invalid(format!("no response from {host} within {limit:?}")));
        };
        let worst = answers?.into_iter().max_by_key(|health| (health.status, health.latency));
        Ok(worst.expect("there is at least one call"))
    }

    /// A query on the base URL, as Azure and Gemini have, stays at the end.
    fn uri(&self) -> Result<Uri, Error> {
        let (base, query) = self.base_url.split_once('?').unwrap_or((&self.base_url, ""));
        let path = self.path.trim_start_matches('/');
        let mut url = format!("{}/{path}", base.trim_end_matches('/'));
        if !query.is_empty() {
            url.push(if path.contains('?') { '&' } else { '?' });
            url.push_str(query);
        }
        url.parse().map_err(|error| Error::caused("the health check's URL is not valid", error))
    }

    async fn get(&self, uri: &Uri) -> Result<Health, Error> {
        let mut request = Request::new(Body::empty());
        *request.uri_mut() = uri.clone();
        *request.headers_mut() = (self.headers.clone())
            .ok_or_else(|| Error::invalid("a header of the health check is not valid"))?;

        let start = Instant::now();
        let mut response = self.client.clone().send(request).await?;
        let health = Health { status: response.status(), latency: start.elapsed() };
        // Only a connection whose body was read goes back to the pool.
        while let Some(frame) = response.body_mut().frame().await {
            frame.map_err(|error| {
                Error::caused(format_args!("a broken response from {}", host_and_port(uri)), error)
            })?;
        }
        Ok(health)
    }
}

/// Leaves out the URL and the headers, which may have a key.
impl fmt::Debug for HealthCheck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HealthCheck")
            .field("calls", &self.calls)
            .field("timeout", &self.timeout)
            .finish_non_exhaustive()
    }
}
