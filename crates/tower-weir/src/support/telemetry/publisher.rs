//! Keeps gauges up to date, for state that changes with time alone.
//!
//! A call only leaves a mark. A task publishes soon after, and then for as long as anything moves.
//! Each runtime that brings calls has its own task, since another may stand idle or have ended.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use foldhash::quality::FixedState;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep, timeout};

use super::metric::{Gauge, IS_ON, Label, Labels};
use crate::support::worker::{Running, Worker};

/// Soon after a call, and yet not once for each of many calls.
const FIRST: Duration = Duration::from_millis(50);
/// Well within the interval at which Prometheus scrapes.
const INTERVAL: Duration = Duration::from_secs(1);
/// Gauges that stand still are looked at this many times more before they have stood twice as long.
const LOOKS: u32 = 60;

/// No call has come since the gauges were last published.
const NO_CALL: u64 = 0;

pub(crate) trait Gauges: Send + Sync + 'static {
    fn publisher(&self) -> &Publisher;

    /// Sets the gauges. Returns true if they may change at any moment, with no further call.
    fn publish(&self, readings: &mut Readings) -> bool;

    /// Publishes from now on, for as long as there is something to tell.
    fn keep_published(self: &Arc<Self>) {
        if !IS_ON {
            return;
        }
        let Publisher { called_on, worker, .. } = self.publisher();
        // A runtime's id cannot be kept in an atomic, and its hash can. The low bit keeps it from
        // being `NO_CALL`.
        let runtime = FixedState::default().hash_one(Handle::current().id()) | 1;
        if called_on.load(Relaxed) != runtime {
            called_on.store(runtime, Relaxed);
            worker.start(|running| run(Arc::downgrade(self), worker.clone(), running));
            worker.wake();
        }
    }
}

/// The task that publishes.
async fn run<G: Gauges + ?Sized>(gauges: Weak<G>, worker: Arc<Worker>, mut running: Running) {
    sleep(FIRST).await;
    let mut moved_at = Instant::now();
    while let Some(gauges) = gauges.upgrade() {
        let woken = worker.woken();
        let was_called = gauges.publisher().called_on.swap(NO_CALL, Relaxed) != NO_CALL;
        let mut readings = Readings::default();
        let is_busy = gauges.publish(&mut readings);
        if gauges.publisher().retire_all_but(readings.series) || was_called {
            moved_at = Instant::now();
        }
        drop(gauges);
        let slack = moved_at.elapsed() / LOOKS;
        match readings.expiry {
            _ if is_busy && slack > INTERVAL => _ = timeout(slack, woken).await,
            // The call may not have changed anything yet.
            _ if is_busy || was_called => sleep(INTERVAL).await,
            Some(expiry) => _ = timeout(expiry, woken).await,
            None if running.try_stop() => break,
            None => {}
        }
    }
}

/// What was published of each series.
type Series = HashMap<SeriesKey, Reading>;

#[derive(PartialEq, Eq, Hash)]
struct SeriesKey {
    name: &'static str,
    labels: Vec<Label>,
}

struct Reading {
    gauge: &'static Gauge,
    value: f64,
}

/// One round of publishing.
#[derive(Default)]
pub(crate) struct Readings {
    series: Series,
    /// When these will change, if no call comes.
    pub(crate) expiry: Option<Duration>,
}

impl Readings {
    pub(crate) fn set(&mut self, gauge: &'static Gauge, labels: Labels<'_>, value: f64) {
        gauge.set(labels, value);
        self.series.insert(
            SeriesKey { name: gauge.0.name, labels: labels.to_vec() },
            Reading { gauge, value },
        );
    }
}

#[derive(Default)]
pub(crate) struct Publisher {
    /// The runtime that the last call came on, unless that has been published.
    called_on: AtomicU64,
    worker: Arc<Worker>,
    published: Mutex<Series>,
}

impl Publisher {
    /// A recorder keeps a gauge's last value for ever, so one that is gone is set to zero. Returns
    /// true if anything has changed.
    fn retire_all_but(&self, current: Series) -> bool {
        let mut published = self.published.lock();
        let mut has_changed = published.len() != current.len();
        for (key, Reading { gauge, value: old }) in &*published {
            let new = current.get(key).map(|reading| reading.value);
            has_changed |= new != Some(*old);
            if new.is_none() {
                gauge.set(&key.labels, 0.0);
            }
        }
        *published = current;
        has_changed
    }
}

impl Drop for Publisher {
    fn drop(&mut self) {
        self.retire_all_but(Series::new());
        self.worker.wake();
    }
}
