//! Building a request. reqwest's own builder sends straight to its client, so this one wraps it.

use std::fmt::{self, Display};
use std::time::Duration;

use http::{Extensions, HeaderMap, HeaderName, HeaderValue, Version};
use reqwest::multipart::Form;
use reqwest::{Body, Request, Response};
use serde::Serialize;

use crate::stack::Stack;

/// `reqwest::RequestBuilder`, whose [`send`](Self::send) passes through the layers.
#[must_use = "a request does nothing until it is sent"]
pub struct RequestBuilder {
    stack: Stack<reqwest::Error>,
    inner: reqwest::RequestBuilder,
    extensions: Extensions,
}

impl RequestBuilder {
    pub(crate) fn new(stack: Stack<reqwest::Error>, inner: reqwest::RequestBuilder) -> Self {
        Self { stack, inner, extensions: Extensions::new() }
    }

    /// Tells the layers something about this call, such as its
    /// [`Priority`](tower_weir::Priority), [`Deadline`](tower_weir::Deadline),
    /// [`Tokens`](tower_weir::Tokens) or [`Scope`](tower_weir::Scope).
    pub fn extension<T: Clone + Send + Sync + 'static>(mut self, extension: T) -> Self {
        self.extensions.insert(extension);
        self
    }

    /// Adds a header.
    pub fn header<K, V>(self, name: K, value: V) -> Self
    where
        HeaderName: TryFrom<K, Error: Into<http::Error>>,
        HeaderValue: TryFrom<V, Error: Into<http::Error>>,
    {
        self.map(|inner| inner.header(name, value))
    }

    /// Sets these headers, in place of any with the same names.
    pub fn headers(self, headers: HeaderMap) -> Self {
        self.map(|inner| inner.headers(headers))
    }

    /// Adds `Authorization: Basic`.
    pub fn basic_auth<U: Display, P: Display>(self, user: U, password: Option<P>) -> Self {
        self.map(|inner| inner.basic_auth(user, password))
    }

    /// Adds `Authorization: Bearer`.
    pub fn bearer_auth(self, token: impl Display) -> Self {
        self.map(|inner| inner.bearer_auth(token))
    }

    /// Adds parameters to the URL's query.
    pub fn query<T: Serialize + ?Sized>(self, query: &T) -> Self {
        self.map(|inner| inner.query(query))
    }

    /// Sets the body.
    pub fn body(self, body: impl Into<Body>) -> Self {
        self.map(|inner| inner.body(body))
    }

    /// Sets a JSON body and its content type.
    pub fn json<T: Serialize + ?Sized>(self, json: &T) -> Self {
        self.map(|inner| inner.json(json))
    }

    /// Sets a URL-encoded body and its content type.
    pub fn form<T: Serialize + ?Sized>(self, form: &T) -> Self {
        self.map(|inner| inner.form(form))
    }

    /// Sets a multipart body. It streams through the layers, and is never cached or replayed.
    pub fn multipart(self, form: Form) -> Self {
        self.map(|inner| inner.multipart(form))
    }

    /// Bounds each attempt, from connecting to the end of its body.
    ///
    /// Time in the queue and between attempts does not count. To bound the whole call, set a
    /// [`Deadline`](tower_weir::Deadline) with [`extension`](Self::extension).
    pub fn timeout(self, timeout: Duration) -> Self {
        self.map(|inner| inner.timeout(timeout))
    }

    /// Sets the HTTP version.
    pub fn version(self, version: Version) -> Self {
        self.map(|inner| inner.version(version))
    }

    /// Applies code that was written for reqwest's own builder.
    pub fn map(self, f: impl FnOnce(reqwest::RequestBuilder) -> reqwest::RequestBuilder) -> Self {
        Self { inner: f(self.inner), ..self }
    }

    /// A copy, unless the body is a stream.
    pub fn try_clone(&self) -> Option<Self> {
        let inner = self.inner.try_clone()?;
        Some(Self { inner, stack: self.stack.clone(), extensions: self.extensions.clone() })
    }

    /// The request, with its extensions, for [`Client::execute`](crate::Client::execute).
    pub fn build(self) -> reqwest::Result<Request> {
        let request = self.inner.build()?;
        if self.extensions.is_empty() {
            return Ok(request);
        }
        // reqwest opens its extensions only through this round trip.
        let mut request = http::Request::<Body>::try_from(request)?;
        request.extensions_mut().extend(self.extensions);
        request.try_into()
    }

    /// Sends the request through the layers.
    pub async fn send(self) -> reqwest::Result<Response> {
        self.stack.send(self.inner.build()?, self.extensions).await?
    }
}

/// Leaves out the URL and the headers, which may have a key.
impl fmt::Debug for RequestBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RequestBuilder").finish_non_exhaustive()
    }
}
