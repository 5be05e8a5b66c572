//! The budgets of one period, by key or by tenant.
//!
//! No two keys ever share a budget, and none is forgotten while this process alone knows what it
//! has spent. So when the table is full, the calls of a new key are refused.

use std::sync::Arc;

use super::budget::Budget;
use super::settings::Settings;
use crate::call::{Refusal, RefusalKind};
use crate::endpoint::{Key, Keyed};
use crate::fleet::{Fleet, FleetBudget};
use crate::wait::QueueGroup;

pub(super) struct Table {
    pub(super) settings: Arc<Settings>,
    pub(super) budgets: Keyed<Budget>,
    pub(super) queues: Arc<QueueGroup>,
    fleet: Option<Fleet>,
}

impl Table {
    pub(super) fn new(settings: Arc<Settings>, queues: Arc<QueueGroup>) -> Self {
        let fleet = settings.store.clone().map(|store| {
            let period = FleetBudget::class_of(&settings.per);
            // A tenant's records must not be those of a key closure that gives the same name.
            let class = if settings.is_of_plans { format!("plan:{period}") } else { period };
            Fleet::new(store, &class, settings.name.as_ref())
        });
        Self { budgets: Keyed::new(settings.max_budgets), settings, queues, fleet }
    }

    /// The key's budget, which has this `limit` from now on.
    pub(super) fn get(&self, key: &Key<'_>, limit: Option<u64>) -> Result<Arc<Budget>, Refusal> {
        let now = || self.queues.clock.now();
        let budget = self.budgets.get_own(key.name(), now, || self.make(key, limit));
        let budget = budget.ok_or_else(|| {
            let setting = if self.settings.is_of_plans { "max_tenants" } else { "max_budgets" };
            let most = self.settings.max_budgets.0;
            let message =
                format!("{setting} of {most} is reached, so no further budget can be kept");
            Refusal::new(RefusalKind::BudgetExceeded, message)
        })?;
        budget.set_limit(limit);
        Ok(budget)
    }

    /// The same, for a look. A key that has no budget here takes no room in the table for that.
    pub(super) fn peek(&self, key: &Key<'_>, limit: Option<u64>) -> Arc<Budget> {
        let budget = self.budgets.find(key.name()).inspect(|budget| budget.set_limit(limit));
        budget.unwrap_or_else(|| Arc::new(self.make(key, limit)))
    }

    fn make(&self, key: &Key<'_>, limit: Option<u64>) -> Budget {
        let (name, settings) = (key.entry_name(key.name()), self.settings.clone());
        Budget::new(name, limit, settings, self.queues.clone(), self.fleet.as_ref())
    }
}
