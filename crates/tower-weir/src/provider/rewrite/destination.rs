//! Sending a request to another model, host or account.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Uri};

use super::{BaseUrl, model, url};
use crate::provider::format::model_in_path;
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
    pub(crate) model: Arc<str>,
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
    pub(crate) fn address(
        &self,
        head: &Parts,
        body: &Bytes,
        request: &Summary,
    ) -> Option<(Parts, Bytes, Option<Mask>)> {
        let (format, is_anonymous) = (&request.format, self.is_anonymous(head));
        let model = self.model.strip_prefix("models/").filter(|_| format.is_gemini());
        let model = model.unwrap_or(&self.model);
        let mut new = head.clone();
        new.uri = url::rewrite(&head.uri, format, model, self.base_url.as_ref(), is_anonymous)?;
        let credential =
            self.api_key.as_ref().map(|key| key.header(&new.uri, &head.headers, format));
        let mask = is_anonymous.then(|| Mask(credential.map(Arc::new)));
        if self.base_url.is_none() && request.model() == Some(model) {
            return Some((new, body.clone(), mask));
        }
        let is_in_path = model_in_path(new.uri.path()).is_some();
        Some((new, model::in_body(body, format, model, is_in_path)?.into(), mask))
    }
}

/// Hides who a request is from, and gives it this credential instead.
#[derive(Clone)]
pub(crate) struct Mask(Option<Arc<(HeaderName, HeaderValue)>>);

impl Mask {
    pub(crate) fn apply(&self, headers: &mut HeaderMap) {
        let kept = headers.iter().filter(|(name, _)| IMPERSONAL.contains(&name.as_str()));
        let kept = kept.map(|(name, value)| (name.clone(), value.clone()));
        *headers = kept.chain(self.0.as_deref().cloned()).collect();
    }

    pub(crate) fn credential(&self) -> Option<&[u8]> {
        self.0.as_deref().map(|(_, value)| value.as_bytes())
    }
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

    /// How the provider at `uri` takes this key, for a caller that sent `headers`.
    fn header(&self, uri: &Uri, headers: &HeaderMap, format: &Format) -> (HeaderName, HeaderValue) {
        let (name, value) = match format {
            _ if format.is_gemini() => ("x-goog-api-key", &self.bare),
            // Both ways are in use, so the caller's SDK decides.
            Format::Messages if !headers.contains_key(AUTHORIZATION) => ("x-api-key", &self.bare),
            Format::Messages => ("authorization", &self.bearer),
            _ if url::is_azure(uri) => ("api-key", &self.bare),
            _ => ("authorization", &self.bearer),
        };
        (HeaderName::from_static(name), value.clone())
    }
}

impl fmt::Debug for ApiKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ApiKey").finish_non_exhaustive()
    }
}
