//! Deciding whether an attempt asks its stream for the usage.
//!
//! It is done at the wire, so that every layer sees the caller's own request, and the host is the
//! one that a route has chosen.

use bytes::Bytes;
use http::Request;
use http::header::CONTENT_LENGTH;

use crate::body::Body;
use crate::call::request::Call;
use crate::provider::usage_option;

/// The call's body with the option added, if the call is to ask.
pub(super) fn body_that_asks(call: &Call) -> Option<Bytes> {
    let (request, settings) = (call.summary(), &call.settings);
    if !request.costing.lacks_usage || settings.leaves_asking_to_others {
        return None;
    }
    let body = call.body()?;
    let is_accepted = || usage_option::accepts_usage_option(request.host(), &call.head.uri, body);
    let by_default = || settings.has_budget && is_accepted();
    // A mask takes the caller's signature away with its other headers.
    let may_ask = call.mask.is_some() || usage_option::may_be_rewritten(&call.head);
    let asks = settings.inspection().ask_for_usage.unwrap_or_else(by_default) && may_ask;
    asks.then(|| usage_option::with_usage_option(body))?.map(Bytes::from)
}

pub(super) fn replace_body(request: &mut Request<Body>, body: Bytes) {
    if let Some(length) = request.headers_mut().get_mut(CONTENT_LENGTH) {
        *length = body.len().into();
    }
    *request.body_mut() = body.into();
}
