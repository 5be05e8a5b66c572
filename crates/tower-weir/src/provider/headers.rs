//! The roles of the headers that providers and their SDKs send.
//!
//! The layers ask here which header is the credential, which headers do not make two calls differ,
//! and which must not be stored with an answer. The answers hold for calls to any API, known or not.

use http::header::AUTHORIZATION;
use http::request::Parts;
use http::{HeaderName, HeaderValue};

use super::dialect::{anthropic_messages, gemini, table};
use super::{azure, sigv4, vertex};

/// The request headers that commonly say who is calling. The first that a request has counts.
///
/// A call's lane may go by its credential, so another order would move calls to other lanes.
pub(crate) const CREDENTIALS: [&str; 4] =
    ["authorization", anthropic_messages::KEY_HEADER, azure::KEY_HEADER, gemini::KEY_HEADER];

/// The request's credential, if it has one where we know to look. Of a signature, it is the key's id.
pub(crate) fn credential(head: &Parts) -> Option<&[u8]> {
    let of_dialects = table::dialects().filter_map(|dialect| dialect.own_key_header());
    let others = of_dialects.filter(|name| !CREDENTIALS.contains(name));
    // Nearly every call has this one, and a name given as text would be parsed each time.
    let in_header = head
        .headers
        .get(AUTHORIZATION)
        .or_else(|| CREDENTIALS.into_iter().chain(others).find_map(|name| head.headers.get(name)));
    let in_query = || {
        let mut pairs = head.uri.query()?.split('&');
        pairs.find_map(|pair| pair.strip_prefix(gemini::KEY_PARAMETER))
    };
    let found = in_header.map(sigv4::lasting_part).or_else(|| in_query().map(str::as_bytes));
    found.filter(|credential| !credential.is_empty())
}

/// The account whose quota a request uses, if it shows that apart from its credential.
///
/// A token for Vertex AI lasts an hour, and each new one must not start with a quota of its own.
pub(crate) fn account(head: &Parts) -> Option<&str> {
    vertex::project_in(head.uri.path())
}

/// The part of a request header's value that makes two calls differ.
pub(crate) fn significant_part<'a>(name: &HeaderName, value: &'a HeaderValue) -> &'a [u8] {
    if name == AUTHORIZATION { sigv4::lasting_part(value) } else { value.as_bytes() }
}

/// True for a request header that changes neither the answer nor who may see it.
pub(crate) fn is_noise(name: &str) -> bool {
    is_hop_by_hop(name)
        || matches!(
            name,
            "user-agent"
                | "content-length"
                | "cache-control"
                | "pragma"
                | "date"
                | "x-goog-api-client"
                | "x-server-timeout"
                | "traceparent"
                | "tracestate"
                | "baggage"
                | "b3"
                | "sentry-trace"
                | "x-amzn-trace-id"
                | "x-amz-date"
                | "x-amz-user-agent"
                | "amz-sdk-invocation-id"
                | "amz-sdk-request"
                | "x-cloud-trace-context"
                | "request-id"
                | "x-request-id"
                | "x-client-request-id"
                | "x-ms-client-request-id"
                | "x-correlation-id"
        )
        || ["x-stainless-", "x-b3-", "x-datadog-"].iter().any(|prefix| name.starts_with(prefix))
}

/// True for a response header that would be wrong or unsafe to give to a later caller.
pub(crate) fn is_momentary(name: &str) -> bool {
    is_hop_by_hop(name)
        || matches!(name, "set-cookie" | "age" | "content-length" | "x-should-retry")
        || name.contains("ratelimit")
        || ["retry-after", "x-amz-retry-after", "anthropic-priority-", "anthropic-fast-"]
            .iter()
            .any(|prefix| name.starts_with(prefix))
}

/// True for a header that describes one connection, and not the message.
fn is_hop_by_hop(name: &str) -> bool {
    matches!(name, "connection" | "keep-alive" | "te" | "trailer" | "transfer-encoding")
}
