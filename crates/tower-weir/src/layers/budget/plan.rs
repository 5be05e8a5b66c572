//! The budgets of tenants' plans.
//!
//! A tenant has a budget for each period that its plan names. What it spends in a month is counted
//! in any case, so that it can be read, and so that it still counts after a change of plan.

use std::cmp::Reverse;
use std::sync::Arc;

use futures_util::future::try_join_all;
use parking_lot::RwLock;

use super::budget::{Budget, BudgetSnapshot};
use super::settings::{Settings, nanos};
use super::table::Table;
use crate::admission::{Calendar, Plan};
use crate::call::{Refusal, RefusalKind};
use crate::endpoint::Key;
use crate::money::Cost;
use crate::support::setting::Amount;
use crate::support::telemetry::snapshot;
use crate::wait::QueueGroup;

pub(crate) struct PlanBudgets {
    pub(super) settings: Arc<Settings>,
    pub(super) queues: Arc<QueueGroup>,
    /// One for each period that some plan has named.
    tables: RwLock<Vec<Arc<Table>>>,
}

/// One of a tenant's budgets.
struct Part {
    table: Arc<Table>,
    /// `None` if spending is only counted.
    limit: Option<u64>,
}

snapshot! {
    /// What one tenant has spent, for a usage page.
    ///
    /// The figures are those of its budget that has least left. With no budget, they are this month's.
    Spending {
        /// The name of its plan, if that is in the table.
        plan: Option<String> => Option<&str>,
        /// What has been spent in this period.
        spent: Cost => Cost,
        /// What its calls in flight may cost.
        held: Cost => Cost,
        /// What is neither spent nor held. `None` if there is no budget.
        left: Option<Cost> => Option<Cost>,
        /// The time until the next period.
        resets_in_seconds: f64 => f64,
        /// Each budget of its plan, from the longest period down.
        budgets: Vec<BudgetSnapshot> => &[BudgetSnapshot],
    }
}

impl PlanBudgets {
    pub(crate) fn new(settings: Settings) -> Self {
        Self { queues: settings.queues(), settings: Arc::new(settings), tables: RwLock::default() }
    }

    /// The budgets that a call of this tenant pays.
    pub(super) fn of(
        &self,
        tenant: &str,
        plan: Option<&Plan>,
    ) -> Result<Vec<Arc<Budget>>, Refusal> {
        let key = Key::given(tenant.into());
        self.parts(plan).iter().map(|part| part.table.get(&key, part.limit)).collect()
    }

    pub(crate) async fn spending(
        &self,
        tenant: &str,
        plan: Option<&Plan>,
    ) -> Result<Spending, Refusal> {
        let (key, mut parts) = (Key::given(tenant.into()), self.parts(plan));
        let has_budget = parts.iter().any(|part| part.limit.is_some());
        parts.retain(|part| part.limit.is_some() || !has_budget);
        let budgets = Vec::from_iter(parts.iter().map(|part| part.table.peek(&key, part.limit)));
        try_join_all(budgets.iter().map(Budget::refresh)).await?;
        let budgets = Vec::from_iter(budgets.iter().map(|budget| budget.snapshot()));
        let tightest = budgets.iter().min_by_key(|budget| budget.left).expect("there is a month");
        Ok(Spending {
            plan: plan.and_then(|plan| plan.name.as_deref()).map(String::from),
            spent: tightest.spent,
            held: tightest.held,
            left: has_budget.then_some(tightest.left),
            resets_in_seconds: tightest.resets_in_seconds,
            budgets: if has_budget { budgets } else { Vec::new() },
        })
    }

    pub(crate) async fn top_up(
        &self,
        tenant: &str,
        plan: Option<&Plan>,
        amount: Amount,
    ) -> Result<(), Refusal> {
        if plan.is_none_or(|plan| plan.all_budgets().next().is_none()) {
            let problem = "the tenant has no budget, so there is none to top up";
            return Err(Refusal::new(RefusalKind::LayerFailed, problem));
        }
        Budget::change_all(&self.of(tenant, plan)?, |budget| budget.top_up(nanos(amount))).await
    }

    pub(crate) async fn reset(&self, tenant: &str, plan: Option<&Plan>) -> Result<(), Refusal> {
        Budget::change_all(&self.of(tenant, plan)?, Budget::reset).await
    }

    /// Gives a tenant's budgets the limits of a changed plan, for the calls that wait for them.
    pub(crate) fn follow(&self, tenant: &str, plan: Option<&Plan>) {
        let (key, parts) = (Key::given(tenant.into()), self.parts(plan));
        for table in self.tables.read().iter() {
            if let Some(budget) = table.budgets.find(key.name()) {
                let part = parts.iter().find(|part| Arc::ptr_eq(&part.table, table));
                budget.set_limit(part.and_then(|part| part.limit));
            }
        }
    }

    /// The tenants that have calls waiting for a budget.
    pub(crate) fn waiting_tenants(&self) -> Vec<Box<str>> {
        let mut names = Vec::new();
        for table in self.tables.read().iter() {
            table.budgets.for_each(|budget| {
                names.extend((!budget.queue.is_empty()).then(|| budget.name.key.clone()));
            });
        }
        names
    }

    /// The longest period comes first. So calls never wait for each other's holds in a circle, and
    /// one whose day and month are both spent is told when the month ends.
    fn parts(&self, plan: Option<&Plan>) -> Vec<Part> {
        let budgets = plan.into_iter().flat_map(Plan::all_budgets);
        let mut parts: Vec<Part> = Vec::new();
        let stated = budgets.map(|budget| (&budget.per, Some(nanos(budget.limit))));
        for (per, limit) in stated.chain([(&Calendar::Monthly, None)]) {
            // A call must not pay twice in one period.
            match parts.iter_mut().find(|part| part.table.settings.per == *per) {
                Some(part) => part.limit = part.limit.into_iter().chain(limit).min(),
                None => parts.push(Part { table: self.table_of(per), limit }),
            }
        }
        parts.sort_by_key(|part| Reverse(part.table.settings.per.length()));
        parts
    }

    fn table_of(&self, per: &Calendar) -> Arc<Table> {
        let find =
            |tables: &[Arc<Table>]| tables.iter().find(|it| it.settings.per == *per).cloned();
        if let Some(table) = find(&self.tables.read()) {
            return table;
        }
        let mut tables = self.tables.write();
        find(&tables).unwrap_or_else(|| {
            let settings = Settings { per: per.clone(), ..Settings::clone(&self.settings) };
            tables.push_mut(Arc::new(Table::new(Arc::new(settings), self.queues.clone()))).clone()
        })
    }
}
