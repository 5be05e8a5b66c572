//! The named plans, and which tenants have them.

use std::collections::HashMap;
use std::sync::Arc;

use super::settings::Settings;
use crate::admission::Plan;

#[derive(Clone, Default)]
pub(super) struct PlanTable {
    plans: HashMap<Box<str>, Arc<Plan>>,
    /// The name of each member's plan.
    members: HashMap<Box<str>, Box<str>>,
    default_plan: Option<Box<str>>,
}

impl PlanTable {
    pub(super) fn new(settings: &Settings) -> Self {
        let default_plan = settings.default_plan.as_deref().map(Box::from);
        let mut table = Self { default_plan, ..Self::default() };
        for (name, plan) in &settings.plans {
            table.set_plan(name, plan.clone());
        }
        table
    }

    pub(super) fn plan_of(&self, tenant: &str) -> Option<Arc<Plan>> {
        self.plans.get(self.members.get(tenant).or(self.default_plan.as_ref())?).cloned()
    }

    pub(super) fn has_budgets(&self) -> bool {
        self.plans.values().any(|plan| plan.all_budgets().next().is_some())
    }

    /// Adds or replaces a plan. It keeps the members that it had, and gains those that it lists.
    pub(super) fn set_plan(&mut self, name: &str, mut plan: Plan) {
        for member in std::mem::take(&mut plan.members) {
            self.members.insert(member.trim().into(), name.into());
        }
        plan.name = Some(name.into());
        self.plans.insert(name.into(), Arc::new(plan));
    }

    /// Returns false if there is no such plan.
    pub(super) fn set_member(&mut self, tenant: &str, plan: &str) -> bool {
        let is_known = self.plans.contains_key(plan);
        if is_known {
            self.members.insert(tenant.into(), plan.into());
        }
        is_known
    }
}
