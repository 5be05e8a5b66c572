//! The roles of the headers that providers and their SDKs send.

use http::request::Parts;

/// The request headers that say who is calling.
pub(crate) const CREDENTIALS: [&str; 4] =
    ["authorization", "x-api-key", "api-key", "x-goog-api-key"];

/// The request's credential, if it has one where we know to look.
pub(crate) fn credential(head: &Parts) -> Option<&[u8]> {
    let in_header = CREDENTIALS.iter().find_map(|&name| head.headers.get(name));
    let in_query = || head.uri.query()?.split('&').find_map(|pair| pair.strip_prefix("key="));
    let found = in_header.map(|value| value.as_bytes()).or_else(|| in_query().map(str::as_bytes));
    found.filter(|credential| !credential.is_empty())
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
        || ["retry-after", "anthropic-priority-", "anthropic-fast-"]
            .iter()
            .any(|prefix| name.starts_with(prefix))
}

fn is_hop_by_hop(name: &str) -> bool {
    matches!(name, "connection" | "keep-alive" | "te" | "trailer" | "transfer-encoding")
}
