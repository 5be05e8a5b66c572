//! The `[limit]` table, and the part of it that can change while running.

use serde::Deserialize;

use crate::admission::{Algorithm, Limits, OnAlert, QuotaSet, limit_table};
use crate::call::{KeyFn, Priority};
use crate::fleet::{LayerName, Store};
use crate::provider::Charge;
use crate::support::clock::Clock;
use crate::support::setting::{ByModel, ConfigError, Count, Header, Share, Wait};

limit_table! {
    pub(crate) struct Settings {
        pub(super) models: ByModel<Limits>,
        pub(super) pools: Vec<Pool>,
        pub(super) global: Limits,
        pub(super) per_credential: bool,
        pub(super) max_wait: Option<Wait>,
        pub(super) max_queue: Option<Count>,
        pub(super) max_queue_bytes: Option<Count>,
        pub(super) max_lanes: Option<Count>,
        pub(super) max_prefixes: Option<Count>,
        pub(super) priority_header: Option<Header>,
        pub(super) reserve: Option<Reserve>,
        pub(super) alert_at: Vec<Share>,
        pub(super) name: Option<LayerName>,
        #[serde(skip)]
        pub(super) on_alert: Option<OnAlert>,
        #[serde(skip)]
        pub(super) key: Option<KeyFn>,
        #[serde(skip)]
        pub(super) store: Option<Store>,
        /// The service below is the user's own, so there is nothing to learn from its answers.
        #[serde(skip)]
        pub(super) is_inbound: bool,
        /// Each lane is a tenant's, and has the limits of its plan.
        #[serde(skip)]
        pub(super) is_of_plans: bool,
    }
}

limit_table! {
    pub(super) struct Pool {
        pub(super) models: Vec<String>,
    }
}

/// A share of each quota that only calls of this priority or higher may use.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Reserve {
    pub(super) share: Share,
    pub(super) priority: Priority,
}

impl Settings {
    /// The quotas of a lane, or of all lanes, with nothing spent yet.
    pub(super) fn quota_set(&self, limits: Limits, clock: Clock) -> QuotaSet {
        // In a fleet, the thresholds are on the shared count.
        let alert_at = if self.store.is_some() { &[][..] } else { &self.alert_at };
        let mut quotas = QuotaSet::new(limits, alert_at, clock);
        quotas.spread.is_off = self.max_wait.is_some_and(|wait| wait.0.is_zero());
        quotas
    }

    /// The share of each quota that a call may use.
    pub(super) fn share_for(&self, priority: Priority) -> f64 {
        let reserve = self.reserve.filter(|reserve| priority < reserve.priority);
        1.0 - reserve.map_or(0.0, |reserve| reserve.share.0)
    }

    /// Finds keys that contradict each other.
    pub(crate) fn check(&self) -> Result<(), ConfigError> {
        let (none, general) = (Limits::new(), self.or(&Limits::new()));
        let models = self.models.0.iter();
        let tables = models
            .map(|(name, limits)| (format!("limit.models.{name:?}"), limits.clone(), &general))
            .chain(self.pools.iter().map(|pool| ("limit.pools".into(), pool.or(&none), &general)))
            .chain([("limit".into(), general.clone(), &none)])
            .chain([("limit.global".into(), self.global.clone(), &none)]);
        for (table, own, general) in tables {
            let is_bucket = own.or(general).algorithm == Some(Algorithm::TokenBucket);
            if own.burst_factor.is_some() && !is_bucket {
                let problem = "needs `algorithm = \"token-bucket\"`";
                return Err(ConfigError::new(format!("{table}.burst_factor"), problem));
            }
            let charge = own.or(general).charge;
            if own.burndown.is_some()
                && matches!(charge, Some(Charge::Input | Charge::InputPlusCap))
            {
                let problem = "needs a `charge` that counts the real output";
                return Err(ConfigError::new(format!("{table}.burndown"), problem));
            }
            if own.default_cap.is_some() && matches!(charge, Some(Charge::Input | Charge::Usage)) {
                let problem = "needs a `charge` that counts the cap";
                return Err(ConfigError::new(format!("{table}.default_cap"), problem));
            }
        }
        if self.global.cached_is_free.is_some() {
            let problem = "belongs in `limit` or with a model, and global limits follow those";
            return Err(ConfigError::new("limit.global.cached_is_free", problem));
        }
        if self.global.adaptive_concurrency.is_some() {
            let problem = "belongs in `limit` or with a model, since each server is measured alone";
            return Err(ConfigError::new("limit.global.adaptive_concurrency", problem));
        }
        if self.pools.iter().any(|pool| pool.models.is_empty()) {
            return Err(ConfigError::new("limit.pools.models", "must name at least one model"));
        }
        let mut named: Vec<_> = self.models.0.keys().collect();
        for model in self.pools.iter().flat_map(|pool| &pool.models) {
            if named.contains(&model) {
                let problem = format!("names {model:?}, which already has limits elsewhere");
                return Err(ConfigError::new("limit.pools.models", problem));
            }
            named.push(model);
        }
        Ok(())
    }
}

/// The limits in force, which can change while running.
#[derive(Debug)]
pub(super) struct Tables {
    pub(super) general: Limits,
    /// By the name of a model, or of a pool.
    pub(super) models: ByModel<Limits>,
}

impl Tables {
    pub(super) fn new(settings: &Settings) -> Self {
        let mut models = settings.models.clone();
        models.0.extend(settings.pools.iter().map(|pool| (pool.name(), pool.or(&Limits::new()))));
        Self { general: settings.or(&Limits::new()), models }
    }

    /// True if some table says that cached input is free.
    pub(super) fn has_free_cache(&self) -> bool {
        let mut all = self.models.0.values().chain([&self.general]);
        all.any(|limits| limits.cached_is_free == Some(true))
    }

    /// The limits of a lane for `model`, where its member may have some of its `own`.
    pub(super) fn limits_with(&self, own: Option<&Limits>, model: Option<&str>) -> Limits {
        let of_model = self.models.get(model).unwrap_or(&self.general).or(&self.general);
        own.unwrap_or(&of_model).or(&of_model)
    }
}

impl Pool {
    pub(super) fn name(&self) -> String {
        format!("({})", self.models.join(","))
    }
}
