//! Collects all that this thread logs and measures.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use metrics::LocalRecorderGuard;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::subscriber::DefaultGuard;
use tracing::{Dispatch, Event, Level, Metadata};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::Registry;

/// An event, or a span that has closed.
#[derive(Clone, Debug)]
pub struct Entry {
    pub metadata: &'static Metadata<'static>,
    pub fields: BTreeMap<&'static str, String>,
    pub is_in_span: bool,
    began: Instant,
    pub lasted: Duration,
}

impl Entry {
    fn new(metadata: &'static Metadata<'static>, is_in_span: bool) -> Self {
        let (fields, began, lasted) = (BTreeMap::new(), Instant::now(), Duration::ZERO);
        Self { metadata, fields, is_in_span, began, lasted }
    }

    pub fn get(&self, field: &str) -> &str {
        self.fields.get(field).map_or("", |value| value.trim_matches('"'))
    }

    pub fn level(&self) -> Level {
        *self.metadata.level()
    }
}

impl tracing::field::Visit for Entry {
    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.fields.insert(field.name(), format!("{value:?}"));
    }
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<Entry>>>);

impl Layer<Registry> for Log {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, cx: Context<'_, Registry>) {
        let mut entry = Entry::new(attributes.metadata(), cx.lookup_current().is_some());
        attributes.record(&mut entry);
        cx.span(id).unwrap().extensions_mut().insert(entry);
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, cx: Context<'_, Registry>) {
        values.record(cx.span(id).unwrap().extensions_mut().get_mut::<Entry>().unwrap());
    }

    fn on_close(&self, id: Id, cx: Context<'_, Registry>) {
        let entry: Entry = cx.span(&id).unwrap().extensions_mut().remove().unwrap();
        self.0.lock().push(Entry { lasted: entry.began.elapsed(), ..entry });
    }

    fn on_event(&self, event: &Event<'_>, cx: Context<'_, Registry>) {
        let mut entry = Entry::new(event.metadata(), cx.event_span(event).is_some());
        event.record(&mut entry);
        self.0.lock().push(entry);
    }
}

pub struct Capture {
    log: Log,
    metrics: PrometheusHandle,
    _guards: (DefaultGuard, LocalRecorderGuard<'static>),
}

impl Capture {
    pub fn start() -> Self {
        // While there is only one subscriber, tracing asks the thread that first meets a log
        // statement whether it is wanted, and that may be a thread with none.
        static SECOND: LazyLock<Dispatch> = LazyLock::new(|| Registry::default().into());
        LazyLock::force(&SECOND);
        let log = Log::default();
        let recorder = Box::leak(Box::new(PrometheusBuilder::new().build_recorder()));
        let subscriber = tracing::subscriber::set_default(Registry::default().with(log.clone()));
        let _guards = (subscriber, metrics::set_default_local_recorder(recorder));
        Self { log, metrics: recorder.handle(), _guards }
    }

    pub fn spans(&self) -> Vec<Entry> {
        self.log.0.lock().iter().filter(|entry| entry.metadata.is_span()).cloned().collect()
    }

    pub fn events(&self) -> Vec<Entry> {
        self.log.0.lock().iter().filter(|entry| entry.metadata.is_event()).cloned().collect()
    }

    /// The metrics, as Prometheus would get them.
    pub fn page(&self) -> String {
        self.metrics.render()
    }

    /// The sum of a metric's series that have these labels, each written as `key=value`.
    #[track_caller]
    pub fn sum(&self, name: &str, labels: &[&str]) -> f64 {
        let page = self.page();
        let values = page.lines().filter_map(|line| {
            let (series, value) = line.rsplit_once(' ')?;
            let series = series.replace('"', "");
            let parts = Vec::from_iter(series.split(['{', ',', '}']));
            let matches = parts[0] == name && labels.iter().all(|label| parts.contains(label));
            matches.then(|| value.parse::<f64>().unwrap())
        });
        values.reduce(|a, b| a + b).unwrap_or_else(|| panic!("no {name} {labels:?} in\n{page}"))
    }
}
