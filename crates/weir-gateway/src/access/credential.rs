//! The places in a request where SDKs put their API key.

use anyhow::{Context, Result};
use http::header::AUTHORIZATION;
use http::request::Parts;
use http::{HeaderName, HeaderValue, Uri};

/// The headers that hold a bare key, for Anthropic, Azure and Gemini.
const KEY_HEADERS: [&str; 3] = ["x-api-key", "api-key", "x-goog-api-key"];

/// Gemini also takes a key in the query.
const KEY_PARAMETER: &str = "key=";

/// These choose among the accounts that a key belongs to, which is not the caller's choice to make.
const ACCOUNT_HEADERS: [&str; 3] = ["openai-organization", "openai-project", "x-goog-user-project"];

/// A key that a caller sent.
pub(super) struct Credential {
    pub(super) secret: Vec<u8>,
    /// Where the caller's API takes a key.
    pub(super) header: HeaderName,
}

/// A provider's key, in both forms that providers take.
pub(super) struct ProviderKey {
    bare: HeaderValue,
    bearer: HeaderValue,
}

/// Takes every credential off a request. An SDK may send more than one.
pub(super) fn take_all(head: &mut Parts) -> Vec<Credential> {
    let mut found = Vec::new();
    if let Some(value) = head.headers.remove(AUTHORIZATION) {
        let secret = value.as_bytes().rsplit(|&byte| byte == b' ').next().unwrap_or_default();
        found.push(Credential { secret: secret.to_vec(), header: AUTHORIZATION });
    }
    for header in KEY_HEADERS.map(HeaderName::from_static) {
        if let Some(value) = head.headers.remove(&header) {
            found.push(Credential { secret: value.as_bytes().to_vec(), header });
        }
    }
    if let Some(secret) = take_from_query(&mut head.uri) {
        found.push(Credential { secret, header: HeaderName::from_static("x-goog-api-key") });
    }
    for header in ACCOUNT_HEADERS {
        head.headers.remove(header);
    }
    found
}

fn take_from_query(uri: &mut Uri) -> Option<Vec<u8>> {
    let pairs = uri.query()?.split('&');
    let secret = pairs.clone().find_map(|pair| pair.strip_prefix(KEY_PARAMETER))?.into();
    let rest = Vec::from_iter(pairs.filter(|pair| !pair.starts_with(KEY_PARAMETER))).join("&");
    let target = format!("{}{}{rest}", uri.path(), if rest.is_empty() { "" } else { "?" });
    let mut parts = std::mem::take(uri).into_parts();
    parts.path_and_query = target.try_into().ok();
    *uri = Uri::from_parts(parts).unwrap_or_default();
    Some(secret)
}

impl ProviderKey {
    pub(super) fn new(key: &str) -> Result<Self> {
        let secret = |text: &str| {
            let mut value = HeaderValue::from_str(text).context("is not one line of text")?;
            value.set_sensitive(true);
            anyhow::Ok(value)
        };
        Ok(Self { bare: secret(key)?, bearer: secret(&format!("Bearer {key}"))? })
    }

    /// Puts the key where the caller had its own.
    pub(super) fn put(&self, head: &mut Parts, header: HeaderName) {
        let value = if header == AUTHORIZATION { &self.bearer } else { &self.bare };
        head.headers.insert(header, value.clone());
    }
}
