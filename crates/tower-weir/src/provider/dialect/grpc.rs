//! gRPC, whose messages we do not read.
//!
//! Its HTTP status is 200 whatever happens. The result stands in `grpc-status`, in the trailers or,
//! for an immediate error, in the headers. This file reads that result, and writes one for a call
//! that a layer refuses.

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::provider::advice::{self, Advice};
use crate::provider::interface::{Dialect, Operation};
use crate::provider::judgement::{Judgement, Problem};
use crate::provider::verdict::Verdict;

/// The field with the number of the result.
const STATUS: &str = "grpc-status";
/// The field with the text of an error.
const MESSAGE: HeaderName = HeaderName::from_static("grpc-message");
/// The field with the milliseconds to wait before a retry, from gRPC's proposal A6.
const PUSHBACK: &str = "grpc-retry-pushback-ms";
/// The ASCII bytes that gRPC's specification has escaped in a message.
const ESCAPED_IN_MESSAGE: &AsciiSet = &CONTROLS.add(b'%');

/// It has no row in the table, since it is known by its content type and not by its path.
#[derive(Debug)]
pub(super) struct Grpc;

impl Dialect for Grpc {
    fn path_endings(&self) -> &'static [&'static str] {
        &[]
    }

    fn operation(&self) -> Operation {
        Operation::Unread
    }

    fn judge_headers(&self, headers: &HeaderMap) -> Option<Judgement> {
        judge(headers)
    }

    /// gRPC-Web has its trailers inside the body, which we do not read.
    fn awaits_trailers(&self, headers: &HeaderMap) -> bool {
        !advice::header(headers, "content-type").is_some_and(|kind| kind.contains("grpc-web"))
    }

    fn has_json_errors(&self) -> bool {
        false
    }
}

/// True if a request or a response with these headers is gRPC's.
pub(crate) fn is_grpc(headers: &HeaderMap) -> bool {
    headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"))
}

/// The result that these headers or trailers state, if they state one.
pub(in crate::provider) fn judge(headers: &HeaderMap) -> Option<Judgement> {
    let problem = match advice::header(headers, STATUS)?.parse::<u8>() {
        Ok(0) => return Some(Judgement::bare(Verdict::Success)),
        Ok(1) => return Some(Judgement::bare(Verdict::Cancelled)),
        Ok(7) => Problem::Forbidden,      // PERMISSION_DENIED
        Ok(8) => Problem::Throttle,       // RESOURCE_EXHAUSTED
        Ok(16) => Problem::BadCredential, // UNAUTHENTICATED
        // These find fault with the call's arguments or its target.
        Ok(3 | 5 | 6 | 9..=12) => Problem::BadRequest,
        _ => Problem::Outage,
    };
    Some(match advice::header(headers, PUSHBACK).map(str::parse::<i32>) {
        Some(Ok(millis @ 0..)) => {
            let wait = advice::seconds(f64::from(millis) / 1000.0);
            Judgement::of(problem, Advice { wait, ..Advice::default() })
        }
        // A negative or unreadable pushback means that no wait will help.
        Some(_) if problem == Problem::Throttle => {
            let advice = Advice { should_retry: Some(false), ..Advice::default() };
            Judgement::of(Problem::EmptyAccount, advice)
        }
        _ => Judgement::of(problem, Advice::default()),
    })
}

/// The fields that say in gRPC's terms what `status` says in HTTP's.
pub(crate) fn failure(status: StatusCode, message: &str, advice: Advice) -> HeaderMap {
    let code: u16 = match status.as_u16() {
        400 => 3,       // INVALID_ARGUMENT
        413 | 429 => 8, // RESOURCE_EXHAUSTED
        504 => 4,       // DEADLINE_EXCEEDED
        _ => 14,        // UNAVAILABLE
    };
    let mut fields = HeaderMap::new();
    fields.insert(STATUS, code.into());
    let encoded = utf8_percent_encode(message, ESCAPED_IN_MESSAGE).to_string();
    if let Ok(message) = HeaderValue::try_from(encoded) {
        fields.insert(MESSAGE, message);
    }
    if advice.should_retry == Some(false) {
        fields.insert(PUSHBACK, (-1).into());
    } else if let Some(wait) = advice.wait {
        fields.insert(PUSHBACK, i32::try_from(wait.as_millis()).unwrap_or(i32::MAX).into());
    }
    fields
}
