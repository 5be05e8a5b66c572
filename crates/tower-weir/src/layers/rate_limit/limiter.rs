//! All the lanes of one layer, and which of them a call belongs to.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::common::Common;
use super::lane::Lane;
use super::settings::{Settings, Tables};
use super::snapshot::LaneSnapshot;
use crate::call::Call;
use crate::endpoint::{DEFAULT_KEYS, GLOBAL, Key, Keyed, OVERFLOW};
use crate::provider::Host;
use crate::support::setting::ByModel;
use crate::support::telemetry::{self, Gauges, Publisher, Readings};

pub(super) struct Limiter {
    pub(super) common: Arc<Common>,
    lanes: Keyed<Lane>,
    /// The name of the pool that a model is in.
    pools: ByModel<Option<String>>,
    publisher: Publisher,
}

/// A lane's snapshot, and what its metrics are labelled with.
pub(super) struct Labelled {
    label: &'static str,
    pub(super) lane: LaneSnapshot,
}

impl Limiter {
    pub(super) fn new(settings: Settings) -> Self {
        let mut pools = ByModel::default();
        // A model's own table wins over a pattern in a pool.
        pools.0.extend(settings.models.0.keys().map(|model| (model.clone(), None)));
        for pool in &settings.pools {
            pools.0.extend(pool.models.iter().map(|model| (model.clone(), Some(pool.name()))));
        }
        let lanes = Keyed::new(settings.max_lanes.unwrap_or(DEFAULT_KEYS));
        Self {
            common: Arc::new(Common::new(settings)),
            lanes,
            pools,
            publisher: Publisher::default(),
        }
    }

    pub(super) fn pool_of(&self, model: Option<&str>) -> Option<&str> {
        self.pools.get(model)?.as_deref()
    }

    pub(super) fn lane_of(&self, call: &Call) -> Arc<Lane> {
        let (settings, request) = (&self.common.settings, call.summary());
        if let Some(closure) = &settings.key {
            return self.lane(&Key::given_by(closure, call), request.host(), None);
        }
        let pool = self.pool_of(request.model());
        let key = match pool {
            Some(pool) => Key::named(format!("{}/{pool}", request.host())),
            None => Key::of_endpoint(call),
        };
        let key = if settings.per_credential { key.per_credential(call) } else { key };
        self.lane(&key, request.host(), pool.or(request.model()))
    }

    fn lane(&self, key: &Key<'_>, host: &str, model: Option<&str>) -> Arc<Lane> {
        let make = |name: &str| {
            // The calls that share the overflow lane go to any host and model.
            let (host, model) = if name == OVERFLOW { ("", None) } else { (host, model) };
            Lane::new(key.entry_name(name), model, Host::of(host), self.common.clone())
        };
        self.lanes.get(key.name(), || self.common.clock.now(), make)
    }

    /// Changes the limits of every lane.
    pub(super) fn configure(&self, change: impl FnOnce(&mut Tables)) {
        change(&mut self.common.tables.lock());
        for lane in self.lanes.all(self.common.clock.now()) {
            lane.release(|state, now| {
                let limits = self.common.tables.lock().limits_of(lane.model.as_deref());
                state.admission.quotas.configure(limits, now);
            });
        }
    }

    /// Each lane, and then the global limits.
    pub(super) fn snapshot(&self) -> impl Iterator<Item = Labelled> {
        let now = self.common.clock.now();
        let lanes = self.lanes.all(now).into_iter().map(|lane| {
            let snapshot = lane.update(|state, now| LaneSnapshot {
                queued: lane.queue.len() as u64,
                paused_seconds: state.admission.paused_until().saturating_sub(now).as_secs_f64(),
                ..LaneSnapshot::new(&lane.name.shown, &state.admission.quotas, now)
            });
            Labelled { label: lane.label(), lane: snapshot }
        });
        let global = self.common.global.read(|quotas| LaneSnapshot::new(GLOBAL, quotas, now));
        lanes.chain(global.map(|lane| Labelled { label: GLOBAL, lane }))
    }
}

impl Gauges for Limiter {
    fn publisher(&self) -> &Publisher {
        &self.publisher
    }

    fn publish(&self, readings: &mut Readings) -> bool {
        // Lanes can share a label. Their queues are then summed, and the fullest quota is shown.
        let (mut depths, mut shares) = (BTreeMap::new(), BTreeMap::new());
        let mut is_busy = false;
        for Labelled { label, lane } in self.snapshot() {
            *depths.entry(label).or_insert(0) += lane.queued;
            for quota in &lane.quotas {
                let share = shares.entry([("lane", label), ("unit", quota.unit)]).or_insert(0.0);
                *share = f64::max(*share, quota.used as f64 / quota.limit as f64);
            }
            is_busy |= lane.queued + lane.in_flight > 0;
        }
        for (lane, depth) in depths {
            readings.set(&telemetry::QUEUE_DEPTH, &[("lane", lane)], depth as f64);
        }
        for (labels, &share) in &shares {
            readings.set(&telemetry::QUOTA_USED, labels, share);
        }
        is_busy || shares.values().any(|&share| share > 0.0)
    }
}
