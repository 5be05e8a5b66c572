//! A target's own key, and where it comes from.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::header::AUTHORIZATION;
use http::{HeaderName, HeaderValue};

use crate::provider::interface::KeyHeader;

/// A closure that takes longer than this is taken to have failed. A token service answers within a
/// second or two, and the call holds its quota meanwhile.
const FETCH_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Debug)]
pub(crate) enum KeySource {
    Fixed(ApiKey),
    /// A closure gives the key anew for each attempt.
    Fetched(Arc<KeyClosure>),
}

pub(crate) struct KeyClosure {
    fetch: Box<dyn Fn() -> BoxFuture<'static, Option<ApiKey>> + Send + Sync>,
    /// Stands for its keys wherever credentials are told apart, since those change.
    pub(super) id: [u8; 16],
}

/// A header with a key in it.
pub(crate) struct Credential {
    pub(crate) name: HeaderName,
    pub(crate) value: HeaderValue,
}

impl KeySource {
    pub(crate) fn fetched<F, K, E>(fetch: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<K, E>> + Send + 'static,
        K: AsRef<str>,
    {
        let fetch = Box::new(move || -> BoxFuture<'static, _> {
            let key = fetch();
            Box::pin(async { ApiKey::parse(key.await.ok()?.as_ref()) })
        });
        Self::Fetched(Arc::new(KeyClosure { fetch, id: fastrand::u128(..).to_le_bytes() }))
    }

    pub(super) fn is_same_as(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Fixed(own), Self::Fixed(other)) => own.bare == other.bare,
            (Self::Fetched(own), Self::Fetched(other)) => Arc::ptr_eq(own, other),
            _ => false,
        }
    }
}

impl KeyClosure {
    pub(super) async fn fetch(&self) -> Option<ApiKey> {
        tokio::time::timeout(FETCH_TIMEOUT, (self.fetch)()).await.ok()?
    }
}

impl fmt::Debug for KeyClosure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

/// A key, ready in both forms that providers take, and marked so that it is never logged.
#[derive(Clone)]
pub(crate) struct ApiKey {
    bare: HeaderValue,
    bearer: HeaderValue,
}

impl ApiKey {
    /// A key that was read from a file often has a line ending, which is no part of it.
    pub(crate) fn parse(key: &str) -> Option<Self> {
        let key = Some(key.trim_start_matches('\u{feff}').trim()).filter(|key| !key.is_empty())?;
        let secret = |text: &str| {
            let mut value = HeaderValue::from_str(text).ok()?;
            value.set_sensitive(true);
            Some(value)
        };
        Some(Self { bare: secret(key)?, bearer: secret(&format!("Bearer {key}"))? })
    }

    /// Google's access tokens begin in the first way, and the JSON Web Tokens that service accounts
    /// sign for themselves in the second. No API key does.
    fn is_token(&self) -> bool {
        [&b"ya29."[..], b"eyJ"].iter().any(|start| self.bare.as_bytes().starts_with(start))
    }

    pub(super) fn credential(&self, header: KeyHeader) -> Credential {
        match header {
            KeyHeader::Bearer => Credential { name: AUTHORIZATION, value: self.bearer.clone() },
            KeyHeader::BareUnlessToken(_) if self.is_token() => self.credential(KeyHeader::Bearer),
            KeyHeader::Bare(name) | KeyHeader::BareUnlessToken(name) => {
                Credential { name: HeaderName::from_static(name), value: self.bare.clone() }
            }
        }
    }
}

impl fmt::Debug for ApiKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ApiKey").finish_non_exhaustive()
    }
}
