//! The limits of tenants' plans.
//!
//! Each tenant whose plan has limits gets a lane like those of an inbound limiter: it counts what
//! the tenant asks for, across all models, and learns nothing from the provider. There may be very
//! many tenants, so a lane is dropped soon after all that it has counted has lapsed.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use super::common::{Common, MAX_CLOSED};
use super::lane::Lane;
use super::reservation::Reservation;
use super::settings::Settings;
use crate::admission::{Demand, Limits, Plan, PlanInUse};
use crate::call::{Call, InnerError, Middleware, Next, Refusal, RefusalKind, Reply, Tenant};
use crate::endpoint::{Idle, Key, Keyed};
use crate::fleet::{LayerName, Store};
use crate::provider::Host;
use crate::support::clock::Time;
use crate::support::setting::{ConfigError, Count, Wait};
use crate::support::worker::{Running, Worker};
use crate::wait::{self, WaitRules};

/// How often idle lanes are dropped. Most quotas are for a minute, so this at most doubles the time
/// for which a lane is kept.
const SWEEP_EVERY: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(crate) struct PlanLimits {
    lanes: Arc<Lanes>,
    /// For the plans that have no `max_wait`.
    pub(crate) max_wait: Option<Wait>,
}

pub(crate) struct PlanLimitSettings {
    pub(crate) max_tenants: Count,
    pub(crate) max_queue_bytes: Count,
    pub(crate) name: Option<LayerName>,
    pub(crate) store: Option<Store>,
}

struct Lanes {
    common: Arc<Common>,
    by_tenant: Keyed<TenantLane>,
    max_tenants: Count,
    sweeper: Arc<Worker>,
}

struct TenantLane {
    lane: Arc<Lane>,
    /// The plan whose limits the lane has.
    plan: Mutex<Option<Arc<Plan>>>,
}

impl PlanLimits {
    pub(crate) fn new(settings: PlanLimitSettings) -> Self {
        let PlanLimitSettings { max_tenants, max_queue_bytes, name, store } = settings;
        let common = Common::new(Settings {
            max_queue_bytes: Some(max_queue_bytes),
            name,
            store,
            is_inbound: true,
            is_of_plans: true,
            ..Settings::default()
        });
        let (common, by_tenant) = (Arc::new(common), Keyed::new(max_tenants));
        let lanes = Lanes { common, by_tenant, max_tenants, sweeper: Arc::default() };
        Self { lanes: Arc::new(lanes), max_wait: None }
    }

    /// Finds keys in a plan's limits that contradict each other.
    pub(crate) fn check(limits: &Limits) -> Result<(), ConfigError> {
        Settings::of(limits.clone()).check()
    }

    /// Gives a tenant's lane a changed plan, so that the calls which wait there need no further call.
    pub(crate) fn follow(&self, tenant: &str, plan: Option<&Arc<Plan>>) {
        if let Some(entry) = self.lanes.by_tenant.find(tenant) {
            entry.follow(plan);
        }
    }

    /// The tenants that have a lane.
    pub(crate) fn tenants(&self) -> Vec<Box<str>> {
        let mut names = Vec::new();
        self.lanes.by_tenant.for_each(|entry| names.push(entry.lane.name.key.clone()));
        names
    }

    async fn reserve(&self, call: &Call) -> Result<Option<Reservation>, Refusal> {
        let tenant = call.tenant.as_ref().map_or("", Tenant::name);
        let plan = call.head.extensions.get::<PlanInUse>().map(|plan| &plan.0);
        let Some(plan) = plan.filter(|plan| !plan.limit.is_empty()) else {
            self.follow(tenant, None);
            return Ok(None);
        };
        let lane = self.lanes.lane_of(tenant, plan)?;
        let own_max_wait = plan.max_wait.or(self.max_wait).map(Wait::get);
        let max_wait = own_max_wait.into_iter().chain(call.max_wait).min();
        let rules = WaitRules { max_wait, max_closed: Some(MAX_CLOSED), ..WaitRules::default() };
        let demand = Demand { request: call.summary().clone(), attempts: 0 };
        let permit = wait::acquire(&lane, call, demand, rules).await.map_err(Refusal::of_plan)?;
        Ok(Some(Reservation::new(permit, call)))
    }
}

impl Middleware for PlanLimits {
    async fn call<E: InnerError>(&self, call: &mut Call, next: &Next<E>) -> Result<Reply, E> {
        let reservation = match self.reserve(call).await {
            Ok(reservation) => reservation,
            Err(refusal) => return Ok(Reply::refuse(refusal, call.is_grpc())),
        };
        let mut reply = next.call(call).await?;
        if let Some(reservation) = reservation {
            reservation.follow(&mut reply);
        }
        Ok(reply)
    }
}

impl Lanes {
    fn lane_of(self: &Arc<Self>, tenant: &str, plan: &Arc<Plan>) -> Result<Arc<Lane>, Refusal> {
        let mut is_new = false;
        let make = || {
            is_new = true;
            let key = Key::given(tenant.into());
            let name = key.entry_name(key.name());
            let lane = Lane::new(name, None, None, Host::of(""), self.common.clone());
            TenantLane { lane: Arc::new(lane), plan: Mutex::new(None) }
        };
        let Some(entry) = self.by_tenant.get_own(tenant, || self.common.clock.now(), make) else {
            let message = format!("max_tenants of {} is reached", self.max_tenants.0);
            return Err(
                Refusal::new(RefusalKind::RateLimited, message).with_retry_after(SWEEP_EVERY)
            );
        };
        if is_new {
            self.sweeper.start(|running| Self::sweep(Arc::downgrade(self), running));
        }
        entry.follow(Some(plan));
        Ok(entry.lane.clone())
    }

    /// Drops idle lanes, for as long as there are any lanes.
    async fn sweep(lanes: Weak<Self>, mut running: Running) {
        loop {
            tokio::time::sleep(SWEEP_EVERY).await;
            let Some(lanes) = lanes.upgrade() else { return };
            if lanes.by_tenant.forget_idle(lanes.common.clock.now()) == 0 && running.try_stop() {
                return;
            }
        }
    }
}

impl TenantLane {
    fn follow(&self, plan: Option<&Arc<Plan>>) {
        let mut current = self.plan.lock();
        if current.as_ref().map(Arc::as_ptr) != plan.map(Arc::as_ptr) {
            self.lane.set_own_limits(plan.map(|plan| plan.limit.clone()).unwrap_or_default());
            *current = plan.cloned();
        }
    }
}

impl Idle for TenantLane {
    fn idle_since(&self, now: Time) -> Option<Time> {
        self.lane.idle_since(now).filter(|_| Arc::strong_count(&self.lane) == 1)
    }
}
