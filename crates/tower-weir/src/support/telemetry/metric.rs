//! The three kinds of metric, and the way to the `metrics` facade.
//!
//! No handle is kept, since a program may install its recorder after the first calls, and a recorder
//! may drop a series that has been idle. What is kept is each series' key (`keys.rs`).

use std::sync::atomic::AtomicUsize;

pub(crate) const IS_ON: bool = cfg!(feature = "metrics");

/// A label's name and its value, in the form that the facade takes.
pub(super) type Label = (&'static str, &'static str);
pub(super) type Labels<'a> = &'a [Label];

pub(crate) struct Counter(pub(super) Metric);
pub(crate) struct Gauge(pub(super) Metric);
pub(crate) struct Histogram(pub(super) Metric);

#[cfg_attr(not(feature = "metrics"), expect(dead_code))]
pub(super) struct Metric {
    pub(super) name: &'static str,
    help: &'static str,
    /// The address of the recorder that has been given the help text.
    described_to: AtomicUsize,
}

impl Metric {
    pub(super) const fn new(name: &'static str, help: &'static str) -> Self {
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

#[cfg(feature = "metrics")]
static METADATA: metrics::Metadata<'_> =
    metrics::Metadata::new(module_path!(), metrics::Level::INFO, Some(module_path!()));

macro_rules! report {
    ($kind:ident::$method:ident($value:ident: $type:ty), $describe:ident, $register:ident.$update:ident) => {
        impl $kind {
            #[cfg_attr(not(feature = "metrics"), expect(unused_variables))]
            pub(crate) fn $method(&self, labels: Labels<'_>, $value: $type) {
                let Self(metric) = self;
                #[cfg(feature = "metrics")]
                {
                    if metric.needs_describing() {
                        metrics::$describe!(metric.name, metric.help);
                    }
                    let find = |key: &_| metrics::with_recorder(|it| it.$register(key, &METADATA));
                    super::keys::with_key(metric.name, labels, find).$update($value);
                }
            }
        }
    };
}

report!(Counter::add(amount: u64), describe_counter, register_counter.increment);
report!(Gauge::set(value: f64), describe_gauge, register_gauge.set);
report!(Histogram::record(time: std::time::Duration), describe_histogram, register_histogram.record);
