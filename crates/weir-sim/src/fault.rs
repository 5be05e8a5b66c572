//! Scripted failures.

use std::ops::{Bound, RangeBounds};
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use http::{HeaderMap, HeaderValue, Response, StatusCode};

use crate::api::Format;

type Bounds<T> = (Bound<T>, Bound<T>);

/// A way to fail, and the calls that it strikes: all of them, unless narrowed.
///
/// A fault in the middle of an answer comes after admission, so its call is charged. It counts
/// chunks of content, after the opening one. On a plain call it strikes half way through the JSON.
#[derive(Clone, Debug)]
#[must_use]
pub struct Fault {
    pub(crate) effect: Effect,
    pub(crate) delay: Duration,
    calls: Bounds<u64>,
    span: Bounds<Duration>,
    model: Option<String>,
    share: Option<f64>,
}

#[derive(Clone, Debug)]
pub(crate) enum Effect {
    /// The call goes on as usual after the delay.
    Proceed,
    Respond(Rejection),
    Disconnect,
    Hang,
    Interrupt(Interruption),
}

/// An error response, whose format is not known until a call gets it.
#[derive(Clone, Debug)]
pub(crate) struct Rejection {
    status: StatusCode,
    headers: HeaderMap,
    body: Option<Bytes>,
}

impl Rejection {
    pub(crate) fn response(self, format: Format) -> Response<Bytes> {
        let kind = match self.status.as_u16() {
            429 => "requests",
            500.. => "server_error",
            _ => "invalid_request_error",
        };
        let message = self.status.canonical_reason().unwrap_or("Failed");
        let mut response = format.error(self.status, kind, message);
        response.headers_mut().extend(self.headers);
        response.map(|usual| self.body.unwrap_or(usual))
    }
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
            share: None,
        }
    }

    fn interrupt(chunks: u64, ending: Ending) -> Self {
        Self::new(Effect::Interrupt(Interruption { chunks, ending }))
    }

    /// Answers with this status and an error in the call's format, and charges nothing.
    pub fn status(status: u16) -> Self {
        let status = StatusCode::from_u16(status).expect("a status has three digits");
        Self::new(Effect::Respond(Rejection { status, headers: HeaderMap::new(), body: None }))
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

    /// Ends the body cleanly, but with no `[DONE]` or other last event.
    pub fn close_after(chunks: u64) -> Self {
        Self::interrupt(chunks, Ending::Close)
    }

    /// Keeps the body open and sends no more.
    pub fn stall_after(chunks: u64) -> Self {
        Self::interrupt(chunks, Ending::Stall)
    }

    /// Sends an error event and ends. A plain call gets the error as the body of its 200.
    pub fn error_event_after(chunks: u64) -> Self {
        Self::interrupt(chunks, Ending::ErrorEvent)
    }

    /// Sets a header on the response of [`Fault::status`].
    pub fn header(mut self, name: &'static str, value: &str) -> Self {
        let value = HeaderValue::from_str(value).expect("a valid header value");
        self.rejection().headers.insert(name, value);
        self
    }

    /// Replaces the body of the response of [`Fault::status`].
    pub fn body(mut self, body: impl Into<Bytes>) -> Self {
        self.rejection().body = Some(body.into());
        self
    }

    fn rejection(&mut self) -> &mut Rejection {
        match &mut self.effect {
            Effect::Respond(rejection) => rejection,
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

    /// Strikes only this share of the calls that it otherwise would, at random. The
    /// [seed](crate::Builder::seed) decides which.
    pub fn share(self, share: f64) -> Self {
        assert!((0.0..=1.0).contains(&share), "a share is between 0 and 1, not {share}");
        Self { share: Some(share), ..self }
    }

    pub(crate) fn strikes(&self, number: u64, now: Duration, model: &str, rng: &mut Rng) -> bool {
        self.calls.contains(&number)
            && self.span.contains(&now)
            && self.model.as_ref().is_none_or(|only| only == model)
            && self.share.is_none_or(|share| rng.f64() < share)
    }
}
