//! A call's span, with OpenTelemetry's names for generative AI.
//!
//! A span's fields must all be declared when it is opened, so those that only the end of the call
//! can tell begin empty.

use http::Uri;
use tracing::Span;
use tracing::field::Empty;

use crate::call::{CallState, Tenant};
use crate::provider::{Ending, Host, Summary, Verdict};

/// Opens the span, with what the request says.
pub(super) fn open(request: &Summary, uri: &Uri) -> Span {
    let (operation, model) = (request.format.operation(), request.model());
    let address = || request.host().rsplit_once(':').filter(|(_, port)| !port.ends_with(']'));
    let usual_port = || uri.scheme_str().map(|scheme| if scheme == "http" { 80 } else { 443 });
    tracing::info_span!(
        "gen_ai",
        otel.name = format!("{operation} {}", model.unwrap_or_default()).trim_end(),
        otel.kind = "client",
        otel.status_code = Empty,
        server.address = address().map_or(request.host(), |(name, _)| name),
        server.port = address().and_then(|(_, port)| port.parse::<u16>().ok()).or_else(usual_port),
        gen_ai.operation.name = operation,
        gen_ai.provider.name = Host::of(request.host()).provider,
        gen_ai.request.model = model,
        gen_ai.request.max_tokens = request.cap,
        gen_ai.request.stream = request.is_stream,
        gen_ai.response.model = Empty,
        gen_ai.response.time_to_first_chunk = Empty,
        gen_ai.usage.input_tokens = Empty,
        gen_ai.usage.output_tokens = Empty,
        gen_ai.usage.cache_read.input_tokens = Empty,
        gen_ai.usage.cache_creation.input_tokens = Empty,
        gen_ai.usage.reasoning.output_tokens = Empty,
        "error.type" = Empty,
        weir.tenant = Empty,
        weir.source = Empty,
        weir.attempts = Empty,
        weir.queued_seconds = Empty,
        weir.cost = Empty,
    )
}

/// Records how the call ended, and drops the span.
pub(super) fn close(span: Span, ending: &Ending, state: &CallState) {
    if span.is_disabled() {
        return;
    }
    span.record("gen_ai.response.model", ending.model.as_deref());
    if let Some(usage) = ending.usage {
        span.record("gen_ai.usage.input_tokens", usage.input_tokens())
            .record("gen_ai.usage.output_tokens", usage.output_tokens())
            .record("gen_ai.usage.cache_read.input_tokens", usage.cached_input_tokens())
            .record("gen_ai.usage.cache_creation.input_tokens", usage.cache_write_tokens())
            .record("gen_ai.usage.reasoning.output_tokens", usage.reasoning_tokens());
    }
    if ending.verdict != Verdict::Success {
        span.record("error.type", ending.verdict.as_str()).record("otel.status_code", "error");
    }
    let tenant = state.record().tenant.clone();
    let source = state.record().origin.source;
    span.record("weir.tenant", tenant.as_ref().map(Tenant::name))
        .record("weir.source", source.as_str())
        .record("weir.attempts", state.attempts())
        .record("weir.queued_seconds", state.queued().as_secs_f64())
        .record("weir.cost", state.charges().cost().map(|cost| cost.as_f64()));
}
