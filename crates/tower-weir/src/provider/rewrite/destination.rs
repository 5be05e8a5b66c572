//! Sending a request to another model, host or account.
//!
//! The URL and the body are rewritten at once. The headers are rewritten by a [`Mask`], which is
//! applied only when the request is sent, so that the layers in between still see who is calling.

use std::fmt;
use std::sync::{Arc, Once};

use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue};

use super::url::{self, BaseUrl};
use crate::provider::dialect::table;
use crate::provider::interface::{KeyHeader, NewPath};
use crate::provider::request::Summary;
use crate::provider::sigv4;

/// The standard request headers that say what is asked, and nothing of who asks. The dialects name
/// more. Any other header may be a credential that we do not know.
const IMPERSONAL: &[&str] = &["accept", "content-length", "content-type", "user-agent"];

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

    /// True if this and `other` would send a request with this head to the same host.
    pub(crate) fn has_host_of(&self, other: &Self, head: &Parts) -> bool {
        match (&self.base_url, &other.base_url) {
            (Some(own), Some(other)) => own.has_origin_of(other),
            _ => !self.is_abroad(head) && !other.is_abroad(head),
        }
    }

    /// True if the caller is not the one who calls there, and must not show.
    pub(crate) fn is_anonymous(&self, head: &Parts) -> bool {
        self.api_key.is_some() || self.is_abroad(head)
    }

    /// The request as it is to be sent here, or `None` if it cannot be changed to suit.
    pub(crate) fn address(
        &self,
        head: &Parts,
        body: &Bytes,
        request: &Summary,
    ) -> Option<(Parts, Bytes, Option<Mask>)> {
        let dialect = request.format.dialect();
        let is_anonymous = self.is_anonymous(head);
        let model = dialect.bare_model(&self.model);
        let is_same_model = request.model_to_route() == Some(model);
        let mut new = head.clone();
        if !is_anonymous && sigv4::is_signed(head) {
            let is_same_path = self.base_url.as_ref().is_none_or(|it| it.is_prefix_of(&head.uri));
            let unchanged = (is_same_model && is_same_path).then(|| (new, body.clone(), None));
            return unchanged.or_else(|| SIGNED.pass_over());
        }

        let uri = url::rewrite(&head.uri, request, model, self.base_url.as_ref(), is_anonymous);
        new.uri = uri.or_else(|| NO_PATH.pass_over())?;
        let credential = self
            .api_key
            .as_ref()
            .map(|key| key.credential(dialect.key_header(&new.uri, &head.headers)));
        let mask = is_anonymous.then(|| Mask(credential.map(Arc::new)));
        if self.base_url.is_none() && is_same_model {
            return Some((new, body.clone(), mask));
        }
        let (path, old_path) = (new.uri.path(), head.uri.path());
        let to =
            NewPath { path, old_path, model, has_model: dialect.model_in_path(path).is_some() };
        let body = dialect.body_for(&to, body, &mut new.headers)?;
        Some((new, body.into(), mask))
    }
}

/// Why a target cannot take a call that its route has given it.
struct Reason {
    text: &'static str,
    warning: Once,
}

static NO_PATH: Reason = Reason {
    text: "its base_url has no place for the call; at Vertex AI it needs a project and a location",
    warning: Once::new(),
};

static SIGNED: Reason = Reason {
    text: "the call is signed, and another model or path would break the signature",
    warning: Once::new(),
};

impl Reason {
    /// Gives no address, and warns of that the first time.
    fn pass_over<T>(&self) -> Option<T> {
        self.warning.call_once(|| tracing::warn!("a target is passed over, since {}", self.text));
        None
    }
}

/// Hides who a request is from, and gives it this credential instead.
#[derive(Clone)]
pub(crate) struct Mask(Option<Arc<Credential>>);

/// A header with a key in it.
struct Credential {
    name: HeaderName,
    value: HeaderValue,
}

impl Mask {
    /// Removes every header that may tell who is calling, and adds the new credential.
    pub(crate) fn apply(&self, headers: &mut HeaderMap) {
        let kept = headers.iter().filter(|(name, _)| is_impersonal(name.as_str()));
        let added = self.0.as_deref().map(|credential| (&credential.name, &credential.value));
        *headers = kept.chain(added).map(|(name, value)| (name.clone(), value.clone())).collect();
    }

    pub(crate) fn credential(&self) -> Option<&[u8]> {
        self.0.as_deref().map(|credential| credential.value.as_bytes())
    }
}

fn is_impersonal(header: &str) -> bool {
    IMPERSONAL.contains(&header)
        || table::dialects().any(|dialect| dialect.impersonal_headers().contains(&header))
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

    fn credential(&self, header: KeyHeader) -> Credential {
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
