//! Sending a request to another model, host or account.
//!
//! The URL and the body are rewritten at once. The headers are rewritten by a [`Mask`], which is
//! applied only when the request is sent, so that the layers in between still see who is calling.

use std::sync::{Arc, Once};

use bytes::Bytes;
use http::Uri;
use http::request::Parts;

use super::key::KeySource;
use super::mask::Mask;
use super::url::{self, BaseUrl};
use crate::provider::interface::NewPath;
use crate::provider::request::{Metering, Summary};
use crate::provider::sigv4;

/// A model, and where to find it if not at the request's own host and account.
#[derive(Clone, Debug)]
pub(crate) struct Destination {
    pub(crate) model: Arc<str>,
    pub(crate) base_url: Option<BaseUrl>,
    pub(crate) api_key: Option<KeySource>,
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

    /// True if this and `other` are known to be one account.
    pub(crate) fn has_account_of(&self, other: &Self) -> bool {
        let has_same_key = match (&self.api_key, &other.api_key) {
            (Some(own), Some(other)) => own.is_same_as(other),
            (own, other) => own.is_none() && other.is_none(),
        };
        has_same_key && self.host() == other.host()
    }

    /// The host and port of its base URL, if it has one.
    pub(crate) fn host(&self) -> Option<String> {
        self.base_url.as_ref().map(BaseUrl::host)
    }

    /// The summary that the request would have here, without the work of rewriting it. `None` if it
    /// cannot be changed to suit.
    pub(crate) fn summary_of(
        &self,
        head: &Parts,
        request: &Summary,
        priced_as: Option<Arc<str>>,
    ) -> Option<Summary> {
        let model = request.format.dialect().bare_model(&self.model);
        let uri = self.uri_for(head, request)?;
        Some(request.redirected(self.base_url.as_ref().map(|_| &uri), model, priced_as))
    }

    fn uri_for(&self, head: &Parts, request: &Summary) -> Option<Uri> {
        let (is_anonymous, base_url) = (self.is_anonymous(head), self.base_url.as_ref());
        let model = request.format.dialect().bare_model(&self.model);
        if !is_anonymous && sigv4::is_signed(head) {
            let is_same = request.model_to_route() == Some(model)
                && base_url.is_none_or(|it| it.is_prefix_of(&head.uri));
            return is_same.then(|| head.uri.clone()).or_else(|| SIGNED.pass_over());
        }
        url::rewrite(&head.uri, request, model, base_url, is_anonymous)
            .or_else(|| NO_PATH.pass_over())
    }

    /// The request as it is to be sent here, or `None` if it cannot be changed to suit.
    pub(crate) fn address(
        &self,
        head: &Parts,
        body: &Bytes,
        request: &Summary,
    ) -> Option<(Parts, Bytes, Option<Mask>)> {
        let dialect = request.format.dialect();
        let model = dialect.bare_model(&self.model);
        let mut new = head.clone();
        new.uri = self.uri_for(head, request)?;
        let mask = self
            .is_anonymous(head)
            .then(|| Mask::new(self.api_key.as_ref(), dialect.key_header(&new.uri, &head.headers)));
        let is_same = self.base_url.is_none() && request.model_to_route() == Some(model);
        if is_same || (mask.is_none() && sigv4::is_signed(head)) {
            return Some((new, body.clone(), mask));
        }
        let (path, old_path) = (new.uri.path(), head.uri.path());
        let to =
            NewPath { path, old_path, model, has_model: dialect.model_in_path(path).is_some() };
        let changed = dialect.body_for(&to, body, &mut new.headers).map(Bytes::from);
        // A body that we cannot see into stays as it is, if the path names the model.
        let may_stay = to.has_model && request.costing.metering == Metering::UnreadableRequest;
        let body = changed.or_else(|| may_stay.then(|| body.clone()))?;
        Some((new, body, mask))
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
