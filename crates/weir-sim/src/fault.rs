//! Scripted failures.

use std::ops::{Bound, RangeBounds};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, Response, StatusCode};

use crate::api;

type Bounds<T> = (Bound<T>, Bound<T>);

/// A way to fail, and the calls that it strikes: all of them, unless narrowed.
///
/// A fault in the middle of an answer comes after admission, so its call is charged. It counts
/// chunks of content, after the opening one. On a plain chat it strikes half way through the JSON.
#[derive(Clone, Debug)]
#[must_use]
pub struct Fault {
    pub(crate) effect: Effect,
    pub(crate) delay: Duration,
    calls: Bounds<u64>,
    span: Bounds<Duration>,
    model: Option<String>,
}

#[derive(Clone, Debug)]
pub(crate) enum Effect {
    /// The call goes on as usual after the delay.
    Proceed,
    Respond(Response<Bytes>),
    Disconnect,
    Hang,
    Interrupt(Interruption),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Interruption {
    pub(crate) chunks: u64,
    pub(crate) ending: Ending,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Ending {
    Reset,
    Close,
    Stall,
    ErrorEvent,
}

impl Fault {
    fn new(effect: Effect) -> Self {
        Self {
            effect,
            delay: Duration::ZERO,
            calls: (Bound::Unbounded, Bound::Unbounded),
            span: (Bound::Unbounded, Bound::Unbounded),
            model: None,
        }
    }

    fn interrupt(chunks: u64, ending: Ending) -> Self {
        Self::new(Effect::Interrupt(Interruption { chunks, ending }))
    }

    /// Answers with this status and an error in OpenAI's format, and charges nothing.
    pub fn status(status: u16) -> Self {
        let status = StatusCode::from_u16(status).expect("a status has three digits");
        let (kind, code) = match status.as_u16() {
            429 => ("requests", Some("rate_limit_exceeded")),
            500.. => ("server_error", None),
            _ => ("invalid_request_error", None),
        };
        let message = status.canonical_reason().unwrap_or("Failed");
        Self::new(Effect::Respond(api::error(status, kind, code, message)))
    }

    /// Fails with a transport error after reading the request.
    pub fn disconnect() -> Self {
        Self::new(Effect::Disconnect)
    }

    /// Never answers.
    pub fn hang() -> Self {
        Self::new(Effect::Hang)
    }

    /// Answers as usual, but this much later.
    pub fn slow(delay: Duration) -> Self {
        Self::new(Effect::Proceed).after(delay)
    }

    /// Fails the body with a transport error.
    pub fn reset_after(chunks: u64) -> Self {
        Self::interrupt(chunks, Ending::Reset)
    }

    /// Ends the body cleanly, but with no `[DONE]`.
    pub fn close_after(chunks: u64) -> Self {
        Self::interrupt(chunks, Ending::Close)
    }

    /// Keeps the body open and sends no more.
    pub fn stall_after(chunks: u64) -> Self {
        Self::interrupt(chunks, Ending::Stall)
    }

    /// Sends an error event and ends. A plain chat gets the error as the body of its 200.
    pub fn error_event_after(chunks: u64) -> Self {
        Self::interrupt(chunks, Ending::ErrorEvent)
    }

    /// Sets a header on the response of [`Fault::status`].
    pub fn header(mut self, name: &'static str, value: &str) -> Self {
        let value = HeaderValue::from_str(value).expect("a valid header value");
        self.response().headers_mut().insert(name, value);
        self
    }

    /// Replaces the body of the response of [`Fault::status`].
    pub fn body(mut self, body: impl Into<Bytes>) -> Self {
        *self.response().body_mut() = body.into();
        self
    }

    fn response(&mut self) -> &mut Response<Bytes> {
        match &mut self.effect {
            Effect::Respond(response) => response,
            other => panic!("only Fault::status has headers and a body, not {other:?}"),
        }
    }

    /// Holds the call for this long first.
    pub fn after(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    /// Strikes only calls with these numbers. The first call is 1.
    pub fn calls(self, numbers: impl RangeBounds<u64>) -> Self {
        Self { calls: (numbers.start_bound().cloned(), numbers.end_bound().cloned()), ..self }
    }

    /// Strikes only calls that arrive in this span, counted from the simulator's start.
    pub fn during(self, span: impl RangeBounds<Duration>) -> Self {
        Self { span: (span.start_bound().cloned(), span.end_bound().cloned()), ..self }
    }

    /// Strikes only calls for this model.
    pub fn model(self, model: &str) -> Self {
        Self { model: Some(model.to_owned()), ..self }
    }

    pub(crate) fn strikes(&self, number: u64, now: Duration, model: &str) -> bool {
        self.calls.contains(&number)
            && self.span.contains(&now)
            && self.model.as_ref().is_none_or(|only| only == model)
    }
}
