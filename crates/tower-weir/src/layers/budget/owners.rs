//! Whose budgets a layer keeps, and what a call holds in them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::Instant;

use super::budget::{Budget, Hold};
use super::plan::PlanBudgets;
use super::settings::{Settings, nanos};
use super::table::Table;
use super::unsent::{UnsentByTenant, UnsentCall, UnsentNeed};
use crate::admission::PlanInUse;
use crate::call::{Call, Refusal, Tenant};
use crate::endpoint::{GLOBAL, Key};
use crate::support::setting::Wait;
use crate::wait::{self, WaitRules};

pub(super) enum Owners {
    Keys(Box<KeyedBudgets>),
    Tenants(Arc<PlanBudgets>),
}

/// One budget for all calls, or one for each key of the user's closure. All have the same limit.
pub(super) struct KeyedBudgets {
    pub(super) table: Table,
    limit: AtomicU64,
    unsent: UnsentByTenant,
}

/// What one attempt holds. Dropping it frees all of that, so a call pays all of its budgets or none.
pub(super) struct Holds {
    first: Hold,
    others: Vec<Hold>,
    pub(super) unsent: Option<UnsentCall>,
}

impl Holds {
    /// Has each budget pay `cost` when this is dropped.
    pub(super) fn pay(&mut self, cost: u64) {
        self.others.iter_mut().chain([&mut self.first]).for_each(|hold| hold.cost = cost);
    }
}

/// How long a call may wait, in all the queues of one layer together.
struct Patience {
    max_wait: Option<Duration>,
    since: Option<Instant>,
}

impl Patience {
    fn new(call: &Call, max_wait: Option<Wait>) -> Self {
        // A hedge is already under way elsewhere.
        let max_wait =
            if call.terms.is_hedge { Some(Duration::ZERO) } else { max_wait.map(Wait::get) };
        Self { max_wait, since: max_wait.map(|_| Instant::now()) }
    }

    fn rules(&self) -> WaitRules {
        let left =
            self.max_wait.zip(self.since).map(|(all, since)| all.saturating_sub(since.elapsed()));
        WaitRules { max_wait: left, ..WaitRules::default() }
    }
}

impl Owners {
    /// Holds `amount`, once it is the call's turn and not all that is left is held.
    pub(super) async fn hold(&self, call: &Call, amount: u64) -> Result<Holds, Refusal> {
        match self {
            Self::Keys(keys) => keys.hold(call, amount).await,
            Self::Tenants(plans) => hold_by_plan(plans, call, amount).await,
        }
    }

    /// False if what the call costs is only counted, so that it may go even if that is not known.
    pub(super) fn has_limit_for(&self, call: &Call) -> bool {
        let has_budget = |plan: &PlanInUse| plan.0.all_budgets().next().is_some();
        matches!(self, Self::Keys(_)) || call.head.extensions.get().is_some_and(has_budget)
    }
}

async fn hold_by_plan(plans: &PlanBudgets, call: &Call, amount: u64) -> Result<Holds, Refusal> {
    let plan = call.head.extensions.get::<PlanInUse>().map(|plan| &*plan.0);
    let patience = Patience::new(call, plan.and_then(|plan| plan.max_wait));
    let mut others = Vec::new();
    for budget in plans.of(call.tenant.as_ref().map_or("", Tenant::name), plan)? {
        let need = budget.need_of(call, amount);
        others.push(wait::acquire(&budget, call, need, patience.rules()).await?);
    }
    let first = others.pop().expect("a tenant's month is always counted");
    Ok(Holds { first, others, unsent: None })
}

impl KeyedBudgets {
    pub(super) fn new(settings: Arc<Settings>) -> Self {
        let (limit, queues) = (nanos(settings.limit).into(), settings.queues());
        Self { table: Table::new(settings, queues), limit, unsent: UnsentByTenant::default() }
    }

    pub(super) fn limit(&self) -> u64 {
        self.limit.load(Relaxed)
    }

    pub(super) fn set_limit(&self, limit: u64) {
        self.limit.store(limit, Relaxed);
        self.table.budgets.for_each(|budget| budget.set_limit(Some(limit)));
    }

    pub(super) fn get(&self, key: &Key<'_>) -> Result<Arc<Budget>, Refusal> {
        self.table.get(key, Some(self.limit()))
    }

    async fn hold(&self, call: &Call, amount: u64) -> Result<Holds, Refusal> {
        let (closure, max_wait) = (self.table.settings.key.as_ref(), self.table.settings.max_wait);
        let budget = self.get(&closure.map_or(Key::named(GLOBAL), |it| Key::given_by(it, call)))?;
        let (patience, mut unsent) = (Patience::new(call, max_wait), None);
        let need = budget.need_of(call, amount);
        // Once there are tenants, the calls with no name are one of them.
        let has_tenants =
            call.tenant.is_some() || call.standing.is_some() || self.table.queues.has_tenants();
        if closure.is_none() && has_tenants {
            let share = self.unsent.of(call.tenant_id(), &budget, &self.table.queues);
            let need = UnsentNeed { amount, weight: call.weight() };
            unsent = Some(Box::pin(wait::acquire(&share, call, need, patience.rules())).await?);
        }
        let first = wait::acquire(&budget, call, need, patience.rules()).await?;
        Ok(Holds { first, others: Vec::new(), unsent })
    }
}
