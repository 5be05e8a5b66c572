//! All the lanes of one layer, and which of them a call belongs to.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::common::Common;
use super::group::{GroupDemand, MemberLane};
use super::groups::GroupQueues;
use super::lane::Lane;
use super::settings::{Settings, Tables};
use super::snapshot::LaneSnapshot;
use crate::admission::{CACHE_PATIENCE, Demand};
use crate::call::{Call, Candidate, GroupCall, Member, MemberState};
use crate::endpoint::{DEFAULT_KEYS, GLOBAL, Key, Keyed, OVERFLOW};
use crate::provider::{Host, Summary};
use crate::support::setting::{ByModel, ConfigWarning};
use crate::support::telemetry::{self, Gauges, Publisher, Readings};

pub(super) struct Limiter {
    pub(super) common: Arc<Common>,
    lanes: Keyed<Lane>,
    /// The lanes of routes' members stand apart, so that invented models cannot crowd them out.
    members: Keyed<Lane>,
    /// So do those of the models that the settings name in full, and of pools.
    configured: Keyed<Lane>,
    /// For each pattern in the settings, the lane that its models share once `lanes` is full.
    overflows: Keyed<Lane>,
    pub(super) groups: GroupQueues,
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
        let max_lanes = settings.max_lanes.unwrap_or(DEFAULT_KEYS);
        Self {
            common: Arc::new(Common::new(settings)),
            lanes: Keyed::new(max_lanes),
            members: Keyed::new(max_lanes),
            configured: Keyed::new(max_lanes),
            overflows: Keyed::new(DEFAULT_KEYS),
            groups: GroupQueues::default(),
            pools,
            publisher: Publisher::default(),
        }
    }

    pub(super) fn pool_of(&self, model: Option<&str>) -> Option<&str> {
        self.pools.get(model)?.as_deref()
    }

    pub(super) fn lane_of(&self, call: &Call) -> Arc<Lane> {
        let (settings, request) = (&self.common.settings, call.summary());
        if let Some(member) = call.member().filter(|_| !settings.is_inbound) {
            return self.member_lane(member, request, call);
        }
        if let Some(closure) = &settings.key {
            return self.lane(&Key::given_by(closure, call), request.host(), None, None);
        }
        let pool = self.pool_of(request.model());
        let key = match pool {
            Some(pool) => Key::named(format!("{}/{pool}", request.host())),
            None => Key::of_endpoint(call),
        };
        let key = if settings.per_credential { key.per_credential(call) } else { key };
        self.lane(&key, request.host(), pool.or(request.model()), None)
    }

    /// What the queue of its group must know of `call`. It may wait for a cached prompt if `is_patient`.
    pub(super) fn demand_of(&self, call: &Call, group: GroupCall, is_patient: bool) -> GroupDemand {
        let (candidates, now) = (&group.candidates, self.common.clock.now());
        let lanes =
            candidates.list.iter().enumerate().map(|(index, Candidate { member, request })| {
                let attempts = candidates.attempts_at(index);
                let lane = self.member_lane(member, request, call);
                MemberLane { lane, demand: Demand { request: request.clone(), attempts } }
            });
        let waits_for_cache_until = if is_patient { now + CACHE_PATIENCE } else { now };
        let must_wait_apart = false.into();
        GroupDemand { lanes: lanes.collect(), group, waits_for_cache_until, must_wait_apart }
    }

    /// `request` has the member's host and model.
    fn member_lane(&self, member: &Member, request: &Summary, call: &Call) -> Arc<Lane> {
        let mut key = Key::of_member(member, request);
        if self.common.settings.per_credential && member.destination.api_key.is_none() {
            key = key.per_credential(call);
        }
        let model = self.pool_of(request.model()).or(request.model());
        let lane = self.lane(&key, request.host(), model, Some(&member.state));
        lane.follow(&member.state);
        lane
    }

    fn lane(
        &self,
        key: &Key<'_>,
        host: &str,
        model: Option<&str>,
        member: Option<&MemberState>,
    ) -> Arc<Lane> {
        let make = |name: &str| {
            // The calls that share the overflow lane go to any host and model.
            let (host, model) = if name == OVERFLOW { ("", None) } else { (host, model) };
            Lane::new(key.entry_name(name), model, member, Host::of(host), self.common.clone())
        };
        let is_named = |model| self.pools.0.contains_key(model) || self.is_pool(model);
        let table = match member {
            Some(_) => &self.members,
            None if model.is_some_and(is_named) => &self.configured,
            None => &self.lanes,
        };
        let lane = table.get(key.name(), || self.common.clock.now(), make);
        if *lane.name.shown != *OVERFLOW || member.is_some() {
            return lane;
        }
        // A model that has limits of its own keeps to them even now.
        let Some(entry) =
            model.and_then(|it| self.pools.name_for(it).or(self.is_pool(it).then_some(it)))
        else {
            return lane;
        };
        let key = Key::named(format!("{OVERFLOW} {entry}"));
        let make = |name: &str| {
            Lane::new(key.entry_name(name), model, None, Host::of(""), self.common.clone())
        };
        self.overflows.get(key.name(), || self.common.clock.now(), make)
    }

    fn is_pool(&self, name: &str) -> bool {
        self.pools.0.values().any(|pool| pool.as_deref() == Some(name))
    }

    /// Tells the user that the limits which they set for a model will not apply.
    pub(super) fn warn_if_keyed(&self) {
        if self.common.settings.key.is_some() {
            tracing::warn!(
                "a model's limits have no effect, since this limiter has a lane for each key"
            );
        }
    }

    /// Changes the limits of every lane.
    pub(super) fn configure(&self, change: impl FnOnce(&mut Tables)) {
        self.common.change_tables(change);
        self.all_lanes().for_each(|lane| lane.reconfigure());
    }

    /// Takes the limits of `new` for every lane and overall. Models stay in the pools that they are
    /// in, since a model that moved would leave what it has spent behind.
    pub(super) fn reload(&self, new: &Self) -> Vec<ConfigWarning> {
        let mut limits = Tables::new(&new.common.settings);
        if !limits.models.0.is_empty() {
            self.warn_if_keyed();
        }
        self.configure(|tables| {
            for pool in self.pools.0.values().flatten() {
                if let Some(old) = tables.models.0.remove(pool) {
                    limits.models.0.entry(pool.clone()).or_insert(old);
                }
            }
            *tables = limits;
        });
        self.common.global.configure(new.common.settings.global.clone(), self.common.clock.now());

        let models = BTreeSet::from_iter(self.pools.0.keys().chain(new.pools.0.keys()));
        let moves = |model: &&String| self.pool_of(Some(model)) != new.pool_of(Some(model));
        let moved = Vec::from_iter(models.into_iter().filter(moves));
        let problem = format!("would be different for {moved:?}, which takes a restart");
        Vec::from_iter((!moved.is_empty()).then(|| ConfigWarning::new("limit.pools", problem)))
    }

    fn all_lanes(&self) -> impl Iterator<Item = Arc<Lane>> {
        let now = self.common.clock.now();
        let mut lanes =
            [&self.lanes, &self.configured, &self.overflows].map(|it| it.all(now)).concat();
        lanes.sort_by(|one, other| one.name.shown.cmp(&other.name.shown));
        lanes.into_iter().chain(self.members.all(now))
    }

    /// Each lane, each group that has calls waiting, and then the global limits.
    pub(super) fn snapshot(&self) -> impl Iterator<Item = Labelled> {
        let now = self.common.clock.now();
        let lanes = self.all_lanes().map(|lane| {
            let snapshot = lane.update(|state, now| LaneSnapshot {
                queued: lane.queue.len() as u64,
                paused_seconds: state.admission.paused_until().saturating_sub(now).as_secs_f64(),
                ..LaneSnapshot::new(&lane.name.shown, &state.admission.quotas, now)
            });
            Labelled { label: lane.label(), lane: snapshot }
        });
        let global = self.common.global.read(|quotas| LaneSnapshot::new(GLOBAL, quotas, now));
        let mut groups = BTreeMap::new();
        for group in self.groups.all().iter().filter(|group| !group.queue.is_empty()) {
            let lane = LaneSnapshot::empty(&group.name);
            let new = Labelled { label: group.label(), lane };
            groups.entry(group.name.clone()).or_insert(new).lane.queued += group.queue.len() as u64;
        }
        lanes.chain(groups.into_values()).chain(global.map(|lane| Labelled { label: GLOBAL, lane }))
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
