//! The client's error, whose text is safe to log.

use std::error::Error as StdError;
use std::fmt;

use http::Uri;
use hyper_util::client::legacy;
use tower::BoxError;

/// Why a [`Client`](super::Client) could not be built, or got no response.
///
/// The text names the host and the root cause. It never has a URL's path, query or password.
#[derive(Debug)]
pub struct Error {
    message: String,
    is_connect: bool,
    source: Option<BoxError>,
}

impl Error {
    /// True if no connection could be made, so that the request was not sent.
    pub fn is_connect(&self) -> bool {
        self.is_connect
    }

    pub(super) fn invalid(message: impl Into<String>) -> Self {
        Self { message: message.into(), is_connect: false, source: None }
    }

    /// The root cause goes into the text, as callers that share a call get nothing else.
    pub(super) fn caused(what: impl fmt::Display, source: impl Into<BoxError>) -> Self {
        let source = source.into();
        let mut cause: &dyn StdError = &*source;
        while let Some(deeper) = cause.source() {
            cause = deeper;
        }
        Self { message: format!("{what}: {cause}"), is_connect: false, source: Some(source) }
    }

    pub(super) fn from_pool(uri: &Uri, error: legacy::Error) -> Self {
        let is_connect = error.is_connect();
        let what = if is_connect { "cannot connect to" } else { "no response from" };
        Self { is_connect, ..Self::caused(format_args!("{what} {}", host_and_port(uri)), error) }
    }
}

/// The authority without its user and password.
pub(super) fn host_and_port(uri: &Uri) -> &str {
    uri.authority().and_then(|authority| authority.as_str().rsplit('@').next()).unwrap_or_default()
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.source.as_deref().map(|source| source as _)
    }
}
