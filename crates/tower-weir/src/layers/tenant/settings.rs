//! The `[tenants]` table.

use std::collections::{BTreeMap, HashMap};

use serde::Deserialize;

use super::lookup::LookupFn;
use crate::admission::{OnAlert, Plan};
use crate::call::{NameFn, Naming};
use crate::endpoint::DEFAULT_TENANTS;
use crate::fleet::{LayerName, Store};
use crate::support::backlog;
use crate::support::setting::{ConfigError, Count, Header, Share, Span, Wait};

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Settings {
    pub(crate) header: Option<Header>,
    pub(crate) default_plan: Option<String>,
    pub(crate) plans: BTreeMap<String, Plan>,
    pub(crate) share_answers: bool,
    pub(crate) allow_unpriced: bool,
    pub(crate) refuse_uncounted: bool,
    pub(crate) alert_at: Vec<Share>,
    pub(crate) max_tenants: Count,
    pub(crate) max_queue_bytes: Count,
    pub(crate) name: Option<LayerName>,
    #[serde(skip)]
    pub(crate) closure: Option<NameFn>,
    #[serde(skip)]
    pub(crate) lookup: Option<LookupFn>,
    #[serde(skip)]
    pub(crate) lookup_ttl: Wait,
    #[serde(skip)]
    pub(crate) lookup_timeout: Span,
    #[serde(skip)]
    pub(crate) on_alert: Option<OnAlert>,
    #[serde(skip)]
    pub(crate) store: Option<Store>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            header: None,
            default_plan: None,
            plans: BTreeMap::new(),
            share_answers: false,
            allow_unpriced: false,
            refuse_uncounted: false,
            alert_at: Vec::new(),
            max_tenants: DEFAULT_TENANTS,
            max_queue_bytes: backlog::DEFAULT_BYTES,
            name: None,
            closure: None,
            lookup: None,
            // A customer who has just paid waits no longer than this, and a busy one costs the
            // database one query in this time.
            lookup_ttl: Wait(Span::secs(60).0),
            // Far longer than a query by key takes, and short beside a model's answer.
            lookup_timeout: Span::secs(2),
            on_alert: None,
            store: None,
        }
    }
}

impl Settings {
    pub(crate) fn naming(&self) -> Naming {
        Naming {
            closure: self.closure.clone(),
            header: self.header.clone().map(|header| header.0),
            shares_answers: self.share_answers,
        }
    }

    pub(crate) fn has_budgets(&self) -> bool {
        self.plans.values().any(|plan| plan.all_budgets().next().is_some())
    }

    /// Finds keys that contradict each other.
    pub(crate) fn check(&self) -> Result<(), ConfigError> {
        if self.default_plan.as_ref().is_some_and(|name| !self.plans.contains_key(name)) {
            let names = Vec::from_iter(self.plans.keys());
            let problem = format!("must be one of `tenants.plans`, which are {names:?}");
            return Err(ConfigError::new("tenants.default_plan", problem));
        }
        let mut plan_of = HashMap::new();
        for (name, plan) in &self.plans {
            let key = |key| format!("tenants.plans.{name:?}.{key}");
            for member in &plan.members {
                if let Some(other) = plan_of.insert(member.trim(), name).filter(|it| *it != name) {
                    let problem = format!("names {member:?}, which is also in the plan {other:?}");
                    return Err(ConfigError::new(key("members"), problem));
                }
            }
            let periods = Vec::from_iter(plan.all_budgets().map(|budget| &budget.per));
            if (0..periods.len()).any(|index| periods[..index].contains(&periods[index])) {
                return Err(ConfigError::new(key("budgets"), "has two budgets for one period"));
            }
        }
        Ok(())
    }
}
