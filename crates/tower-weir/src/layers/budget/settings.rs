//! The `[budget]` table.

use std::sync::Arc;

use serde::Deserialize;

use crate::admission::{Calendar, OnAlert};
use crate::call::KeyFn;
use crate::endpoint::DEFAULT_TENANTS;
use crate::fleet::{LayerName, Store};
use crate::support::backlog;
use crate::support::clock::Clock;
use crate::support::setting::{Amount, Count, Share, Wait};
use crate::wait::QueueGroup;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Settings {
    pub(crate) limit: Amount,
    #[serde(default)]
    pub(crate) per: Calendar,
    #[serde(default)]
    pub(crate) alert_at: Vec<Share>,
    #[serde(default)]
    pub(crate) allow_unpriced: bool,
    #[serde(default)]
    pub(crate) refuse_uncounted: bool,
    #[serde(default = "default_keys")]
    pub(crate) max_budgets: Count,
    pub(crate) max_wait: Option<Wait>,
    #[serde(default = "default_bytes")]
    pub(crate) max_queue_bytes: Count,
    pub(crate) name: Option<LayerName>,
    #[serde(skip)]
    pub(crate) key: Option<KeyFn>,
    #[serde(skip)]
    pub(crate) on_alert: Option<OnAlert>,
    #[serde(skip)]
    pub(crate) store: Option<Store>,
    #[serde(skip)]
    pub(crate) is_of_plans: bool,
    /// False for a budget that a configuration has made.
    #[serde(skip)]
    pub(crate) is_from_code: bool,
}

impl Settings {
    #[track_caller]
    pub(super) fn new(limit: f64, per: Calendar) -> Self {
        Self {
            limit: Amount::of("limit", limit),
            per,
            alert_at: Vec::new(),
            allow_unpriced: false,
            refuse_uncounted: false,
            max_budgets: DEFAULT_TENANTS,
            max_wait: None,
            max_queue_bytes: backlog::DEFAULT_BYTES,
            name: None,
            key: None,
            on_alert: None,
            store: None,
            is_of_plans: false,
            is_from_code: true,
        }
    }

    /// For the budgets of plans, which each have their own limit and period.
    pub(crate) fn of_plans() -> Self {
        Self { is_of_plans: true, ..Self::new(0.0, Calendar::Monthly) }
    }

    /// True if both would count in the same record of a store.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        self.per == other.per && self.name == other.name
    }

    pub(super) fn queues(&self) -> Arc<QueueGroup> {
        QueueGroup::new(None, self.max_queue_bytes, Clock::start())
    }
}

/// An amount in billionths, which is what budgets count in.
pub(super) fn nanos(amount: Amount) -> u64 {
    (amount.0 * 1e9).round() as u64
}

fn default_keys() -> Count {
    DEFAULT_TENANTS
}

fn default_bytes() -> Count {
    backlog::DEFAULT_BYTES
}
