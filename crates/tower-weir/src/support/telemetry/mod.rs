//! The list of every metric. Without the feature `metrics`, reporting one does nothing.
//!
//! Counters and histograms are reported where things happen. Gauges also change with time alone, so
//! `publisher` keeps them up to date. `label` bounds the names that callers can put into a label.

#[cfg(feature = "metrics")]
mod keys;
mod label;
mod metric;
mod publisher;
pub(crate) mod view;

pub(crate) use label::label;
use metric::{Counter, Gauge, Histogram, Metric};
pub(crate) use publisher::{Gauges, Publisher, Readings};
pub(crate) use view::snapshot;

macro_rules! metrics {
    ($($(#[$only:meta])? $id:ident: $kind:ident = $name:literal, $help:literal;)*) => {
        $($(#[$only])? pub(crate) static $id: $kind = $kind(Metric::new($name, $help));)*
    };
}

metrics! {
    CALLS: Counter = "weir_calls_total", "Calls that have ended, by verdict and source.";
    DURATION: Histogram = "weir_call_duration_seconds", "Time until a call's body ended.";
    FIRST_CHUNK: Histogram = "weir_first_chunk_seconds", "Time until a stream's first data.";
    TOKENS: Counter = "weir_tokens_total", "Tokens used by attempts.";
    COST: Counter = "weir_cost_nanos_total", "Cost of attempts, in billionths.";
    SAVED: Counter = "weir_saved_nanos_total", "Cost of reused answers, in billionths.";
    UNPRICED: Counter = "weir_unpriced_attempts_total", "Attempts at a model with no price.";
    REFUSALS: Counter = "weir_refusals_total", "Responses that a layer made itself.";
    RETRIES: Counter = "weir_retries_total", "Attempts after the first.";
    FALLBACKS: Counter = "weir_fallbacks_total", "Calls that moved on from a route's target.";
    MEMBER_ATTEMPTS: Counter = "weir_member_attempts_total", "Attempts at a group's members.";
    HEDGES: Counter = "weir_hedges_total", "Attempts made beside a slow one.";
    BATCHED: Counter = "weir_batched_calls_total", "Calls that a merged call answered.";
    THROTTLED: Counter = "weir_throttled_total", "Attempts that the provider throttled.";
    QUEUE_WAIT: Histogram = "weir_queue_wait_seconds", "Time that an attempt waited for quota.";
    QUEUE_DEPTH: Gauge = "weir_queue_depth", "Calls that wait for quota.";
    QUOTA_USED: Gauge = "weir_quota_used_ratio", "Share in use of the fullest quota of a unit.";
    BUDGET_USED: Gauge = "weir_budget_used_ratio", "Share spent of the fullest budget.";
    CIRCUITS: Gauge = "weir_circuits", "Circuits in each state.";
    #[cfg(feature = "client")]
    CONNECTIONS_OPENED: Counter = "weir_connections_opened_total", "Connections the client made.";
    #[cfg(feature = "client")]
    CONNECTIONS_REUSED: Counter = "weir_connections_reused_total", "Calls on a used connection.";
}
