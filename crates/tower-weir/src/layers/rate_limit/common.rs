//! What all the lanes of one limiter have in common.

use std::sync::Arc;

use parking_lot::Mutex;

use super::settings::{Settings, Tables};
use crate::admission::{GlobalLimits, QuotaSet};
use crate::fleet::{Fleet, FleetLimiter};
use crate::support::backlog;
use crate::support::clock::Clock;
use crate::support::setting::Count;
use crate::wait::QueueGroup;

/// Room for a bulk job that starts all of its calls at once.
const DEFAULT_QUEUE: Count = Count(100_000);

pub(super) struct Common {
    pub(super) settings: Settings,
    pub(super) tables: Mutex<Tables>,
    pub(super) global: Arc<GlobalLimits>,
    pub(super) queues: Arc<QueueGroup>,
    pub(super) fleet: Option<Arc<FleetLimiter>>,
    pub(super) clock: Clock,
}

impl Common {
    pub(super) fn new(settings: Settings) -> Self {
        let clock = Clock::start();
        let global = QuotaSet::new(settings.global.clone(), settings.own_alerts(), clock);
        let max_queue = settings.max_queue.unwrap_or(DEFAULT_QUEUE);
        let max_bytes = settings.max_queue_bytes.unwrap_or(backlog::DEFAULT_BYTES);
        let side = if settings.is_inbound { "inbound" } else { "outbound" };
        let fleet = settings.store.clone().map(|store| {
            FleetLimiter::new(Fleet::new(store, side, settings.name.as_ref()), &settings.alert_at)
        });
        Self {
            tables: Mutex::new(Tables::new(&settings)),
            global: Arc::new(GlobalLimits::new(global)),
            queues: QueueGroup::new(Some(max_queue), max_bytes, clock),
            fleet,
            clock,
            settings,
        }
    }
}
