//! Every metric, and the way to the `metrics` facade. Without that feature all of it is a no-op.

mod label;
mod publisher;

use std::sync::atomic::AtomicUsize;

pub(crate) use label::label;
pub(crate) use publisher::{Gauges, Publisher, Readings};

pub(crate) const IS_ON: bool = cfg!(feature = "metrics");

type Label = (&'static str, &'static str);
type Labels<'a> = &'a [Label];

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

pub(crate) struct Counter(Metric);
pub(crate) struct Gauge(Metric);
pub(crate) struct Histogram(Metric);

#[cfg_attr(not(feature = "metrics"), expect(dead_code))]
struct Metric {
    name: &'static str,
    help: &'static str,
    /// The address of the recorder that has been given the help text.
    described_to: AtomicUsize,
}

impl Metric {
    const fn new(name: &'static str, help: &'static str) -> Self {
        Self { name, help, described_to: AtomicUsize::new(0) }
    }

    /// True once for each recorder, since one may be installed after the first calls.
    #[cfg(feature = "metrics")]
    fn needs_describing(&self) -> bool {
        use std::sync::atomic::Ordering::Relaxed;
        let recorder = metrics::with_recorder(|recorder| std::ptr::from_ref(recorder).addr());
        self.described_to.load(Relaxed) != recorder
            && self.described_to.swap(recorder, Relaxed) != recorder
    }
}

macro_rules! report {
    ($kind:ident::$method:ident($value:ident: $type:ty), $describe:ident, $find:ident.$update:ident) => {
        impl $kind {
            #[cfg_attr(not(feature = "metrics"), expect(unused_variables))]
            pub(crate) fn $method(&self, labels: Labels<'_>, $value: $type) {
                let Self(metric) = self;
                #[cfg(feature = "metrics")]
                {
                    if metric.needs_describing() {
                        metrics::$describe!(metric.name, metric.help);
                    }
                    metrics::$find!(
                        metric.name,
                        labels.iter().map(metrics::Label::from).collect::<Vec<_>>()
                    )
                    .$update($value);
                }
            }
        }
    };
}

report!(Counter::add(amount: u64), describe_counter, counter.increment);
report!(Gauge::set(value: f64), describe_gauge, gauge.set);
report!(Histogram::record(time: std::time::Duration), describe_histogram, histogram.record);

/// Defines a part of a snapshot: a struct that serialises, with a method for each field.
macro_rules! snapshot {
    ($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty => $view:ty,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, serde::Serialize)]
        pub struct $name {
            $(pub(crate) $field: $type,)*
        }

        impl $name {
            $($(#[$field_doc])*
            pub fn $field(&self) -> $view {
                $crate::support::telemetry::View::view(&self.$field)
            })*
        }
    };
}
pub(crate) use snapshot;

/// How a snapshot's method shows its field.
pub(crate) trait View<'a, T> {
    fn view(&'a self) -> T;
}

impl<T: Copy> View<'_, T> for T {
    fn view(&self) -> T {
        *self
    }
}

impl<'a> View<'a, &'a str> for String {
    fn view(&'a self) -> &'a str {
        self
    }
}

impl<'a, T> View<'a, &'a [T]> for Vec<T> {
    fn view(&'a self) -> &'a [T] {
        self
    }
}
