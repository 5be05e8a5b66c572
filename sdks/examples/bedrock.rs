//! A stand-in for Bedrock's Converse on loopback, which checks each request's signature.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, SystemTime};

use aws_sdk_bedrockruntime::config::{BehaviorVersion, Builder, Credentials, Region};
use aws_smithy_async::time::TimeSource;
use aws_smithy_eventstream::frame::write_message_to;
use aws_smithy_types::date_time::{DateTime, Format};
use aws_smithy_types::event_stream::{Header, HeaderValue, Message};
use axum::body::Bytes;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::request::Parts;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::signature;

/// The pieces of every answer.
pub const ANSWER: [&str; 3] = ["A weir ", "holds it ", "back."];
/// The input tokens that every answer reports.
pub const INPUT_TOKENS: u64 = 20;
/// The output tokens that every answer reports.
pub const OUTPUT_TOKENS: u64 = 7;

/// A handle to the server. It is also a clock, which the server goes by and a test can move on.
#[derive(Clone, Debug)]
pub struct Bedrock {
    url: String,
    state: Arc<Mutex<State>>,
}

#[derive(Debug, Default)]
struct State {
    /// How far the clock is ahead of the real one.
    skipped: Duration,
    /// How many of the next calls fail.
    failures: u32,
    calls: Vec<Call>,
}

/// A request that has reached the server.
#[derive(Clone, Debug)]
pub struct Call {
    /// Its path, as it stood on the wire.
    pub path: String,
    /// The id of its key, if its signature was good.
    pub signer: Option<String>,
}

/// Made-up credentials that the server accepts.
pub fn credentials(key_id: &str, expiry: Option<SystemTime>) -> Credentials {
    Credentials::new(key_id, signature::secret_of(key_id), Some("token".into()), expiry, "made up")
}

impl Bedrock {
    /// Starts a server whose first calls fail, as many as `failures`.
    pub async fn start(failures: u32) -> io::Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("http://{}", listener.local_addr()?);
        let bedrock =
            Self { url, state: Arc::new(Mutex::new(State { failures, ..State::default() })) };
        let server = bedrock.clone();
        let answer = async move |head: Parts, body: Bytes| server.answer(&head, &body);
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
        Ok(bedrock)
    }

    /// The server's origin.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The SDK's configuration for this server, with its clock and made-up credentials.
    pub fn config(&self) -> Builder {
        Builder::new()
            .behavior_version(BehaviorVersion::latest())
            .region(Region::new("us-east-1"))
            .endpoint_url(&self.url)
            .credentials_provider(credentials("EXAMPLEKEY", None))
            .time_source(self.clone())
    }

    /// Moves the clock on.
    pub fn skip(&self, time: Duration) {
        self.state().skipped += time;
    }

    /// Every request so far.
    pub fn calls(&self) -> Vec<Call> {
        self.state().calls.clone()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("nothing panics under the lock")
    }

    fn answer(&self, head: &Parts, body: &[u8]) -> Response {
        let now = self.now();
        let call =
            Call { path: head.uri.path().into(), signer: signature::signer_of(head, body, now) };
        let mut state = self.state();
        state.calls.push(call.clone());
        let usage = json!({ "inputTokens": INPUT_TOKENS, "outputTokens": OUTPUT_TOKENS, "totalTokens": INPUT_TOKENS + OUTPUT_TOKENS });
        let response = if call.signer.is_none() {
            error(StatusCode::FORBIDDEN, "InvalidSignatureException")
        } else if state.failures > 0 {
            state.failures -= 1;
            error(StatusCode::SERVICE_UNAVAILABLE, "ServiceUnavailableException")
        } else if call.path.ends_with("/converse-stream") {
            stream(&usage)
        } else {
            let message = json!({ "role": "assistant", "content": [{ "text": ANSWER.concat() }] });
            let answer = json!({ "output": { "message": message }, "stopReason": "end_turn", "usage": usage });
            ([("content-type", "application/json")], answer.to_string()).into_response()
        };
        let date = DateTime::from_secs(DateTime::from(now).secs()).fmt(Format::HttpDate);
        ([("date", date.expect("the time is a usual one"))], response).into_response()
    }
}

impl TimeSource for Bedrock {
    fn now(&self) -> SystemTime {
        SystemTime::now() + self.state().skipped
    }
}

fn error(status: StatusCode, code: &'static str) -> Response {
    (status, [("x-amzn-errortype", code)], r#"{"message":"The call has failed."}"#).into_response()
}

fn stream(usage: &Value) -> Response {
    let delta = |text| {
        event("contentBlockDelta", &json!({ "contentBlockIndex": 0, "delta": { "text": text } }))
    };
    let mut events = vec![event("messageStart", &json!({ "role": "assistant" }))];
    events.extend(ANSWER.map(delta));
    events.push(event("messageStop", &json!({ "stopReason": "end_turn" })));
    events.push(event("metadata", &json!({ "usage": usage })));
    let frames = futures_util::stream::iter(events.into_iter().map(io::Result::Ok));
    let content_type = [("content-type", "application/vnd.amazon.eventstream")];
    (content_type, axum::body::Body::from_stream(frames)).into_response()
}

fn event(name: &'static str, payload: &Value) -> Vec<u8> {
    let headers =
        [(":message-type", "event"), (":event-type", name), (":content-type", "application/json")];
    let headers = headers.map(|(name, value)| Header::new(name, HeaderValue::String(value.into())));
    let mut bytes = Vec::new();
    let message = Message::new_from_parts(headers.into(), payload.to_string());
    write_message_to(&message, &mut bytes).expect("the message is small");
    bytes
}
