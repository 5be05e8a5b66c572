//! The pieces that responses of every API are made of.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response};
use serde_json::Value;

/// One server-sent event.
pub(crate) struct Event {
    pub(crate) bytes: Bytes,
    /// Whether the caller knows the call's final usage once it has this event.
    pub(crate) states_usage: bool,
}

impl Event {
    /// An event with no name.
    pub(super) fn data(data: &str) -> Self {
        Self { bytes: format!("data: {data}\n\n").into(), states_usage: false }
    }

    /// An event that is named for the `type` of its data.
    pub(super) fn named(data: &Value) -> Self {
        let name = data["type"].as_str().unwrap_or_default();
        Self { bytes: format!("event: {name}\ndata: {data}\n\n").into(), states_usage: false }
    }

    pub(super) fn stating_usage(self) -> Self {
        Self { states_usage: true, ..self }
    }
}

pub(crate) fn json(body: impl Into<Bytes>) -> Response<Bytes> {
    let mut response = Response::new(body.into());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

pub(crate) fn header(value: String) -> HeaderValue {
    value.try_into().expect("dates and numbers are valid in a header")
}
