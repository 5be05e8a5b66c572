//! OpenAI's wire format: reading requests and writing responses.

pub(crate) mod chat;
pub(crate) mod embeddings;
pub(crate) mod limits;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, Request, Response, StatusCode};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::{MODEL, Tokens};

pub(crate) const INPUT_HEADER: &str = "x-sim-input-tokens";
pub(crate) const OUTPUT_HEADER: &str = "x-sim-output-tokens";

/// What a request asks of the provider.
pub(crate) enum Task {
    /// An answer that costs no quota.
    Respond(Response<Bytes>),
    Work(Work),
}

pub(crate) struct Work {
    pub(crate) size: Tokens,
    pub(crate) cap: Option<u64>,
    pub(crate) form: Form,
}

pub(crate) enum Form {
    Plain,
    Stream { usage: bool },
    Embeddings(Vec<Value>),
}

impl Work {
    /// The whole answer as one JSON document.
    pub(crate) fn render(&self, number: u64, model: &str) -> String {
        match &self.form {
            Form::Embeddings(data) => embeddings::render(model, data, self.size.input),
            Form::Plain | Form::Stream { .. } => chat::Answer::new(number, model, self).whole(),
        }
    }
}

/// Sizes are `u32`, so that sums of them cannot overflow.
#[derive(Deserialize)]
struct Fields<'a> {
    model: String,
    #[serde(borrow)]
    messages: Option<&'a RawValue>,
    max_tokens: Option<u32>,
    max_completion_tokens: Option<u32>,
    stream: Option<bool>,
    stream_options: Option<Value>,
    input: Option<Value>,
    encoding_format: Option<String>,
    dimensions: Option<u16>,
}

/// Returns the model that a request names, if any, and what to do about it.
pub(crate) fn read(request: &Request<Bytes>, default_output: u64) -> (String, Task) {
    let is = |method, path| request.method() == method && request.uri().path().ends_with(path);
    let reject =
        |status, why: &str| Task::Respond(error(status, "invalid_request_error", None, why));
    if is(Method::GET, "/models") {
        let list = json!({ "object": "list", "data": [{ "id": MODEL, "object": "model" }] });
        return (String::new(), Task::Respond(json(list.to_string())));
    }
    let is_chat = is(Method::POST, "/chat/completions");
    if !is_chat && !is(Method::POST, "/embeddings") {
        return (String::new(), reject(StatusCode::NOT_FOUND, "Unknown request URL."));
    }
    let Ok(fields) = serde_json::from_slice::<Fields<'_>>(request.body()) else {
        return (
            String::new(),
            reject(StatusCode::BAD_REQUEST, "The body is not a valid request."),
        );
    };
    let work = if is_chat {
        chat::read(&fields, request.headers(), default_output)
    } else {
        embeddings::read(&fields)
    };
    (fields.model, work.map_or_else(|why| reject(StatusCode::BAD_REQUEST, &why), Task::Work))
}

pub(crate) fn json(body: String) -> Response<Bytes> {
    let mut response = Response::new(body.into());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

pub(crate) fn error(
    status: StatusCode,
    kind: &str,
    code: Option<&str>,
    message: &str,
) -> Response<Bytes> {
    let (message, code) = (json!(message), json!(code));
    let mut response = json(format!(
        r#"{{"error":{{"message":{message},"type":"{kind}","param":null,"code":{code}}}}}"#
    ));
    *response.status_mut() = status;
    response
}

pub(crate) fn header(value: String) -> HeaderValue {
    value.try_into().expect("dates and numbers are valid in a header")
}
