//! What all the lanes of one limiter have in common.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use http::Uri;
use parking_lot::Mutex;

use super::settings::{Settings, Tables};
use crate::admission::{Cause, GlobalLimits, NotUntil};
use crate::body::ReadingBound;
use crate::call::ForecastsCache;
use crate::fleet::{Fleet, FleetLimiter, store_is_down};
use crate::provider::Host;
use crate::support::backlog;
use crate::support::clock::Clock;
use crate::support::setting::Count;
use crate::wait::{Denial, QueueGroup};

/// Room for a bulk job that starts all of its calls at once.
const DEFAULT_QUEUE: Count = Count(100_000);

/// With no `max_wait`, a call is refused if its lane is sure to stay closed for this long. That
/// outlasts any quota of minutes, and tells the caller at once of one that is spent for the day.
pub(super) const MAX_CLOSED: Duration = Duration::from_secs(300);

pub(super) struct Common {
    pub(super) settings: Settings,
    pub(super) tables: Mutex<Tables>,
    /// What the tables say of that, which every call asks.
    has_free_cache: AtomicBool,
    pub(super) global: Arc<GlobalLimits>,
    pub(super) queues: Arc<QueueGroup>,
    /// Requests that are still being read may take as much memory again as those that wait.
    pub(super) reading_bound: Arc<ReadingBound>,
    pub(super) fleet: Option<Arc<FleetLimiter>>,
    pub(super) clock: Clock,
}

impl Common {
    pub(super) fn new(settings: Settings) -> Self {
        let clock = Clock::start();
        let global = settings.quota_set(settings.global.clone(), clock);
        let max_queue = settings.max_queue.unwrap_or(DEFAULT_QUEUE);
        let max_bytes = settings.max_queue_bytes.unwrap_or(backlog::DEFAULT_BYTES);
        let side = match settings {
            Settings { is_of_plans: true, .. } => "plan",
            Settings { is_inbound: true, .. } => "inbound",
            _ => "outbound",
        };
        let fleet = settings.store.clone().map(|store| {
            FleetLimiter::new(Fleet::new(store, side, settings.name.as_ref()), &settings.alert_at)
        });
        let tables = Tables::new(&settings);
        Self {
            has_free_cache: tables.has_free_cache().into(),
            tables: Mutex::new(tables),
            global: Arc::new(GlobalLimits::new(global)),
            queues: QueueGroup::new(Some(max_queue), max_bytes, clock),
            reading_bound: Arc::new(ReadingBound::new(max_bytes)),
            fleet,
            clock,
            settings,
        }
    }

    /// For a lane that has no limits but those that it learns, and is in no fleet. Its calls wait
    /// within the same bounds as all others.
    pub(super) fn without_limits(&self) -> Self {
        let settings = Settings { charge: self.settings.charge, ..Settings::default() };
        Self { queues: self.queues.clone(), clock: self.clock, ..Self::new(settings) }
    }

    pub(super) fn change_tables(&self, change: impl FnOnce(&mut Tables)) {
        let mut tables = self.tables.lock();
        change(&mut tables);
        self.has_free_cache.store(tables.has_free_cache(), Relaxed);
    }

    /// What a queue is told of a call that cannot go yet.
    pub(super) fn denial(&self, not_until: NotUntil) -> Denial<Cause> {
        match (not_until.cause, &self.fleet) {
            (Cause::StoreDown, _) => Denial::Refused(store_is_down()),
            (Cause::Store, Some(fleet)) => {
                Denial::Asking { not_until, timeout: fleet.answer_timeout() }
            }
            _ => Denial::NotYet(not_until),
        }
    }
}

impl ForecastsCache for Common {
    fn forecasts_cache_at(&self, uri: &Uri) -> bool {
        !self.settings.is_inbound
            && (self.has_free_cache.load(Relaxed) || Host::of_uri(uri).cached_is_free)
    }
}
