//! The middleware that gives each call its tenant's plan.

use std::sync::Arc;

use parking_lot::RwLock;

use super::lookup::{Answer, Lookups, RETRY_AFTER, Terms};
use super::settings::Settings;
use super::table::PlanTable;
use crate::admission::{Plan, PlanInUse};
use crate::call::{
    Call, InnerError, Middleware, Next, Refusal, RefusalKind, Reply, Scoped, Tenant, WithGroups,
};
use crate::support::clock::Clock;

#[derive(Clone)]
pub(crate) struct Plans(Arc<Sources>);

struct Sources {
    table: RwLock<PlanTable>,
    lookups: Option<Lookups>,
}

/// No lookup of a tenant's plan has succeeded.
pub(crate) struct UnknownPlan;

impl UnknownPlan {
    pub(crate) fn refusal(self) -> Refusal {
        Refusal::new(RefusalKind::PlanUnavailable, "the tenant's plan could not be looked up")
            .with_retry_after(RETRY_AFTER)
    }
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
    ) -> Result<Option<Arc<Plan>>, UnknownPlan> {
        let answer = match (&self.0.lookups, tenant) {
            (Some(lookups), Some(tenant)) => Box::pin(lookups.answer_for(tenant)).await,
            _ => Answer::NoPlan,
        };
        self.decide(tenant.map_or("", Tenant::name), answer)
    }

    /// The same with no lookup, by the last answer.
    pub(crate) fn last_plan_of(&self, tenant: &str) -> Result<Option<Arc<Plan>>, UnknownPlan> {
        let lookups = self.0.lookups.as_ref().filter(|_| !tenant.is_empty());
        self.decide(tenant, lookups.map_or(Answer::NoPlan, |lookups| lookups.last_answer(tenant)))
    }

    fn decide(&self, tenant: &str, answer: Answer) -> Result<Option<Arc<Plan>>, UnknownPlan> {
        match answer {
            Answer::Plan(plan) => Ok(Some(plan)),
            Answer::NoPlan => Ok(self.0.table.read().plan_of(tenant)),
            Answer::Unknown => Err(UnknownPlan),
        }
    }

    /// The plan that a call goes by. If that is not known, the table stands in. To go with no plan
    /// would be to go with no limit, so without one there the call is refused.
    async fn plan_for(&self, call: &Call) -> Result<Option<Arc<Plan>>, Refusal> {
        let found = call.urgency.before_deadline(self.plan_of(call.tenant.as_ref())).await;
        found.ok_or_else(Refusal::deadline)?.or_else(|unknown| {
            let in_table = self.0.table.read().plan_of(name_of(call));
            in_table.map(Some).ok_or_else(|| unknown.refusal())
        })
    }

    pub(crate) fn has_budgets_in_table(&self) -> bool {
        self.0.table.read().has_budgets()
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
        match self.plan_for(call).await {
            Ok(plan) => call_with(plan, call, next).await,
            Err(refusal) => Ok(Reply::refuse(refusal, call.is_grpc())),
        }
    }
}

/// Gives each attempt the plan that is in force by then.
///
/// A call may have waited for minutes since [`Plans`] saw it. With the plan of that time, a backlog
/// would go on spending a budget that has been cut, or be refused by one that has been raised.
#[derive(Clone)]
pub(crate) struct LatestPlans(pub(crate) Plans);

impl Middleware for LatestPlans {
    async fn call<E: InnerError>(&self, call: &mut Call, next: &Next<E>) -> Result<Reply, E> {
        match self.0.last_plan_of(name_of(call)) {
            Ok(plan) => call_with(plan, call, next).await,
            Err(UnknownPlan) => next.call(call).await,
        }
    }

    fn with_groups(&self) -> WithGroups {
        WithGroups::Passes
    }
}

async fn call_with<E>(
    plan: Option<Arc<Plan>>,
    call: &mut Call,
    next: &Next<E>,
) -> Result<Reply, E> {
    // With no plan here, the call keeps the standing that a layer above has given it.
    let standing = plan.as_ref().map(|plan| plan.standing()).or(call.standing);
    match (plan, call.head.extensions.get_mut::<PlanInUse>()) {
        (Some(plan), Some(in_use)) => in_use.0 = plan,
        (Some(plan), None) => _ = call.head.extensions.insert(PlanInUse(plan)),
        (None, _) => _ = call.head.extensions.remove::<PlanInUse>(),
    }
    next.call(&mut Scoped::new(call, |call| &mut call.standing, standing)).await
}

fn name_of(call: &Call) -> &str {
    call.tenant.as_ref().map_or("", Tenant::name)
}
