//! gRPC, whose result stands in the trailers or, for an immediate error, in the headers.

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, StatusCode};

use super::advice::{self, Advice};
use crate::provider::Verdict;

const STATUS: &str = "grpc-status";
const PUSHBACK: &str = "grpc-retry-pushback-ms";

pub(crate) fn is_grpc(headers: &HeaderMap) -> bool {
    headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"))
}

/// gRPC-Web has its trailers inside the body, which we do not read.
pub(super) fn is_web(headers: &HeaderMap) -> bool {
    advice::header(headers, "content-type").is_some_and(|kind| kind.contains("grpc-web"))
}

pub(super) fn judge(headers: &HeaderMap) -> Option<(Verdict, Advice)> {
    let verdict = match advice::header(headers, STATUS)?.parse::<u8>() {
        Ok(0) => Verdict::Success,
        Ok(1) => Verdict::Cancelled,
        Ok(8) => Verdict::Throttled,
        Ok(3 | 5..=7 | 9..=12 | 16) => Verdict::CallerError,
        _ => Verdict::Failed,
    };
    // A negative or unreadable pushback means that no wait will help.
    Some(match advice::header(headers, PUSHBACK).map(str::parse::<i32>) {
        Some(Ok(millis @ 0..)) => {
            let wait = advice::seconds(f64::from(millis) / 1000.0);
            (verdict, Advice { wait, ..Advice::default() })
        }
        Some(_) if verdict == Verdict::Throttled => {
            (Verdict::QuotaExhausted, Advice { should_retry: Some(false), ..Advice::default() })
        }
        _ => (verdict, Advice::default()),
    })
}

/// The fields that say in gRPC's terms what `status` says in HTTP's.
pub(crate) fn failure(status: StatusCode, message: &str, advice: Advice) -> HeaderMap {
    let code: u16 = match status.as_u16() {
        400 => 3,
        413 | 429 => 8,
        504 => 4,
        _ => 14,
    };
    let mut fields = HeaderMap::new();
    fields.insert(STATUS, code.into());
    let encoded = percent_encoding::utf8_percent_encode(message, MESSAGE).to_string();
    fields.extend(HeaderValue::try_from(encoded).map(|v| (GRPC_MESSAGE, v)));
    match advice {
        Advice { should_retry: Some(false), .. } => fields.insert(PUSHBACK, (-1).into()),
        Advice { wait: Some(wait), .. } => {
            fields.insert(PUSHBACK, i32::try_from(wait.as_millis()).unwrap_or(i32::MAX).into())
        }
        _ => None,
    };
    fields
}

const GRPC_MESSAGE: http::HeaderName = http::HeaderName::from_static("grpc-message");
const MESSAGE: &percent_encoding::AsciiSet = &percent_encoding::CONTROLS.add(b'%');
