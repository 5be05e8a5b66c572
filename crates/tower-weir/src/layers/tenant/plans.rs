//! The middleware that gives each call its tenant's plan.

use std::sync::Arc;

use parking_lot::RwLock;

use super::lookup::{Answer, Lookups, RETRY_AFTER, Terms};
use super::settings::Settings;
use super::table::PlanTable;
use crate::admission::{Plan, PlanInUse};
use crate::call::{
    Call, InnerError, Middleware, Next, Refusal, RefusalKind, Reply, Scoped, Tenant,
};
use crate::support::clock::Clock;

#[derive(Clone)]
pub(crate) struct Plans(Arc<Sources>);

struct Sources {
    table: RwLock<PlanTable>,
    lookups: Option<Lookups>,
}

impl Plans {
    pub(crate) fn new(settings: &Settings) -> Self {
        let lookups = settings.lookup.clone().map(|lookup| {
            let (ttl, timeout) = (settings.lookup_ttl.get(), settings.lookup_timeout.get());
            Lookups::new(
                Terms { lookup, ttl, timeout, clock: Clock::start() },
                settings.max_tenants,
            )
        });
        Self(Arc::new(Sources { table: RwLock::new(PlanTable::new(settings)), lookups }))
    }

    /// `None` for a tenant that has no plan, and so no limit of its own. Calls with no name are
    /// never looked up.
    pub(crate) async fn plan_of(
        &self,
        tenant: Option<&Tenant>,
    ) -> Result<Option<Arc<Plan>>, Refusal> {
        let answer = match (&self.0.lookups, tenant) {
            (Some(lookups), Some(tenant)) => Box::pin(lookups.answer_for(tenant)).await,
            _ => Answer::NoPlan,
        };
        self.decide(tenant.map_or("", Tenant::name), answer)
    }

    /// The same with no lookup, by the last answer.
    pub(crate) fn last_plan_of(&self, tenant: &str) -> Result<Option<Arc<Plan>>, Refusal> {
        let lookups = self.0.lookups.as_ref().filter(|_| !tenant.is_empty());
        self.decide(tenant, lookups.map_or(Answer::NoPlan, |lookups| lookups.last_answer(tenant)))
    }

    fn decide(&self, tenant: &str, answer: Answer) -> Result<Option<Arc<Plan>>, Refusal> {
        let in_table = || self.0.table.read().plan_of(tenant);
        match answer {
            Answer::Plan(plan) => Ok(Some(plan)),
            Answer::NoPlan => Ok(in_table()),
            // To go with no plan would be to go with no limit.
            Answer::Unknown => in_table().map(Some).ok_or_else(|| {
                let message = "the tenant's plan could not be looked up";
                Refusal::new(RefusalKind::PlanUnavailable, message).with_retry_after(RETRY_AFTER)
            }),
        }
    }

    pub(crate) fn set_plan(&self, name: &str, plan: Plan) {
        self.0.table.write().set_plan(name, plan);
    }

    /// Returns false if there is no such plan.
    pub(crate) fn set_member(&self, tenant: &str, plan: &str) -> bool {
        self.0.table.write().set_member(tenant, plan)
    }

    /// Takes over the plans, their members and the default of `new`.
    pub(crate) fn replace_table(&self, new: &Self) {
        let table = new.0.table.read().clone();
        *self.0.table.write() = table;
    }

    /// Makes the tenant's next call look its plan up again.
    pub(crate) fn expire(&self, tenant: &str) {
        self.0.lookups.iter().for_each(|lookups| lookups.expire(tenant));
    }
}

impl Middleware for Plans {
    async fn call<E: InnerError>(&self, call: &mut Call, next: &Next<E>) -> Result<Reply, E> {
        let found = call.urgency.before_deadline(self.plan_of(call.tenant.as_ref())).await;
        let plan = match found.unwrap_or_else(|| Err(Refusal::deadline())) {
            Ok(plan) => plan,
            Err(refusal) => return Ok(Reply::refuse(refusal, call.is_grpc())),
        };
        // With no plan here, the call keeps the standing that a layer above has given it.
        let standing = plan.as_ref().map(|plan| plan.standing()).or(call.standing);
        match plan {
            Some(plan) => _ = call.head.extensions.insert(PlanInUse(plan)),
            None => _ = call.head.extensions.remove::<PlanInUse>(),
        }
        let standing = Some(standing.unwrap_or_default());
        next.call(&mut Scoped::new(call, |call| &mut call.standing, standing)).await
    }
}
