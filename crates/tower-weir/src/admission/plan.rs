//! What a tenant is allowed, as a user states it.

use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;

use super::counter::Calendar;
use super::limits::Limits;
use crate::call::{Priority, Standing};
use crate::support::setting::{Amount, Factor, Wait, Window, setters};

/// A smaller weight counts as this. Costs are divided by it, and their sums must stay finite and exact
/// enough to tell one call from the next.
const LEAST_WEIGHT: f64 = 0.001;

/// A tenant's weight, limits and budgets. Each tenant of a plan has all of these for itself.
///
/// It can be read from any format that serde reads, with the keys of `[tenants.plans.NAME]`.
///
/// ```
/// use std::time::Duration;
/// use tower_weir::{Limits, Plan};
///
/// let free = Plan::new().limit(Limits::new().rpm(20)).monthly_budget(5.0);
/// let pro = Plan::new().weight(4.0).budget(20.0, Duration::from_secs(86_400)).monthly_budget(200.0);
/// ```
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[must_use]
pub struct Plan {
    weight: Option<Factor>,
    pub(crate) limit: Limits,
    budget: Option<PlanBudget>,
    budgets: Vec<PlanBudget>,
    max_priority: Priority,
    pub(crate) max_wait: Option<Wait>,
    pub(crate) members: Vec<String>,
    /// Set for a plan in the table.
    #[serde(skip)]
    pub(crate) name: Option<Box<str>>,
}

/// What may be spent in each period.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct PlanBudget {
    pub(crate) limit: Amount,
    #[serde(default)]
    pub(crate) per: Calendar,
}

/// A request extension by which the layer that finds a tenant's plan tells those that apply it.
#[derive(Clone)]
pub(crate) struct PlanInUse(pub(crate) Arc<Plan>);

impl Plan {
    /// A plan with a weight of 1, no limits and no budget.
    pub fn new() -> Self {
        Self::default()
    }

    setters! {
        /// The size of its tenants' shares, beside those of others. The default is 1.
        weight(weight: f64) as Factor;
        /// Each tenant's limits, across all models.
        limit(limits: Limits);
        /// The highest priority that its tenants' calls get. The default is the usual one, 5.
        max_priority(priority: Priority);
        /// The longest that a call waits for the plan's limits, or for its budgets. Zero refuses at
        /// once.
        ///
        /// By default it waits for limits as long as for those of the stack's limiter.
        max_wait(wait: Duration) as Wait;
    }

    /// Allows each tenant `limit` in each period of this length. Periods count from the Unix epoch,
    /// so a day begins at midnight UTC.
    ///
    /// A plan can have a budget for each of several periods, and a call must fit them all.
    #[track_caller]
    pub fn budget(self, limit: f64, per: Duration) -> Self {
        self.with_budget(limit, Calendar::Every(Window::of("per", per).0))
    }

    /// Allows each tenant `limit` in each calendar month, in UTC.
    #[track_caller]
    pub fn monthly_budget(self, limit: f64) -> Self {
        self.with_budget(limit, Calendar::Monthly)
    }

    /// Adds tenants that have this plan, once it is [in the table](crate::TenantLayer::plan).
    pub fn members(self, tenants: impl IntoIterator<Item: Into<String>>) -> Self {
        self.with(|plan| plan.members.extend(tenants.into_iter().map(Into::into)))
    }

    pub(crate) fn all_budgets(&self) -> impl Iterator<Item = &PlanBudget> + Clone {
        self.budget.iter().chain(&self.budgets)
    }

    pub(crate) fn standing(&self) -> Standing {
        let weight = self.weight.map_or(1.0, |weight| weight.0.max(LEAST_WEIGHT));
        Standing { weight, max_priority: self.max_priority }
    }

    #[track_caller]
    fn with_budget(mut self, limit: f64, per: Calendar) -> Self {
        self.budget.take_if(|budget| budget.per == per);
        self.budgets.retain(|budget| budget.per != per);
        self.budgets.push(PlanBudget { limit: Amount::of("limit", limit), per });
        self
    }

    fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }
}
