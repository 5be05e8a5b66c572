//! Sending a request to another model, host or account.

use std::fmt;

use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::request::Parts;
use http::{HeaderMap, HeaderValue};

use super::{BaseUrl, model, url};
use crate::provider::format::model_in_path;
use crate::provider::headers::CREDENTIALS;
use crate::provider::{Format, Summary};

/// The request headers that say what is asked, and nothing of who asks. Any other may be a
/// credential that we do not know.
const IMPERSONAL: &[&str] = &[
    "accept",
    "anthropic-beta",
    "anthropic-version",
    "api-revision",
    "content-length",
    "content-type",
    "openai-beta",
    "user-agent",
];

/// A model, and where to find it if not at the request's own host and account.
#[derive(Clone, Debug)]
pub(crate) struct Destination {
    pub(crate) model: Box<str>,
    pub(crate) base_url: Option<BaseUrl>,
    pub(crate) api_key: Option<ApiKey>,
}

impl Destination {
    /// True if this is at another host than the request's.
    pub(crate) fn is_abroad(&self, head: &Parts) -> bool {
        self.base_url.as_ref().is_some_and(|base| !base.is_origin_of(&head.uri))
    }

    /// True if the caller is not the one who calls there, and must not show.
    pub(crate) fn is_anonymous(&self, head: &Parts) -> bool {
        self.api_key.is_some() || self.is_abroad(head)
    }

    /// The request as it is to be sent here, or `None` if its model cannot be changed.
    ///
    /// If [`Self::is_anonymous`], it must yet pass [`keep_impersonal`].
    pub(crate) fn address(
        &self,
        head: &Parts,
        body: &Bytes,
        request: &Summary,
    ) -> Option<(Parts, Bytes)> {
        let (format, is_anonymous) = (&request.format, self.is_anonymous(head));
        let model = self.model.strip_prefix("models/").filter(|_| format.is_gemini());
        let model = model.unwrap_or(&self.model);
        let mut new = head.clone();
        new.uri = url::rewrite(&head.uri, format, model, self.base_url.as_ref(), is_anonymous)?;
        if is_anonymous {
            CREDENTIALS.iter().for_each(|&name| _ = new.headers.remove(name));
        }
        if let Some(key) = &self.api_key {
            key.sign(&mut new, format, head.headers.contains_key(AUTHORIZATION));
        }
        if self.base_url.is_none() && request.model() == Some(model) {
            return Some((new, body.clone()));
        }
        let is_in_path = model_in_path(new.uri.path()).is_some();
        Some((new, model::in_body(body, format, model, is_in_path)?.into()))
    }
}

/// Leaves only the headers that any host may see, and the credential that is meant for this one.
pub(crate) fn keep_impersonal(headers: &mut HeaderMap) {
    let is_kept = |name: &str| IMPERSONAL.contains(&name) || CREDENTIALS.contains(&name);
    let kept = headers.iter().filter(|(name, _)| is_kept(name.as_str()));
    *headers = kept.map(|(name, value)| (name.clone(), value.clone())).collect();
}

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

    fn sign(&self, head: &mut Parts, format: &Format, had_bearer: bool) {
        let (name, value) = match format {
            _ if format.is_gemini() => ("x-goog-api-key", &self.bare),
            // Both ways are in use, so the caller's SDK decides.
            Format::Messages if !had_bearer => ("x-api-key", &self.bare),
            Format::Messages => ("authorization", &self.bearer),
            _ if url::is_azure(&head.uri) => ("api-key", &self.bare),
            _ => ("authorization", &self.bearer),
        };
        head.headers.insert(name, value.clone());
    }
}

impl fmt::Debug for ApiKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ApiKey").finish_non_exhaustive()
    }
}
