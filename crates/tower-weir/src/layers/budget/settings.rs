//! The `[budget]` table.

use serde::{Deserialize, Deserializer};

use crate::admission::{Calendar, OnAlert};
use crate::call::KeyFn;
use crate::endpoint::DEFAULT_KEYS;
use crate::fleet::{LayerName, Store};
use crate::support::backlog;
use crate::support::setting::{Amount, Count, Expect, Share, Wait, Window};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Settings {
    pub(super) limit: Amount,
    #[serde(default = "daily", deserialize_with = "period")]
    pub(super) per: Calendar,
    #[serde(default)]
    pub(super) alert_at: Vec<Share>,
    #[serde(default)]
    pub(super) allow_unpriced: bool,
    #[serde(default)]
    pub(super) refuse_uncounted: bool,
    #[serde(default = "default_keys")]
    pub(super) max_budgets: Count,
    pub(super) max_wait: Option<Wait>,
    #[serde(default = "default_bytes")]
    pub(super) max_queue_bytes: Count,
    pub(super) name: Option<LayerName>,
    #[serde(skip)]
    pub(super) key: Option<KeyFn>,
    #[serde(skip)]
    pub(super) on_alert: Option<OnAlert>,
    #[serde(skip)]
    pub(super) store: Option<Store>,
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
            max_budgets: DEFAULT_KEYS,
            max_wait: None,
            max_queue_bytes: backlog::DEFAULT_BYTES,
            name: None,
            key: None,
            on_alert: None,
            store: None,
        }
    }

    /// The limit in billionths, which is what budgets count in.
    pub(super) fn nanos(&self) -> u64 {
        (self.limit.0 * 1e9).round() as u64
    }
}

fn daily() -> Calendar {
    Calendar::Every(std::time::Duration::from_secs(86_400))
}

fn default_keys() -> Count {
    DEFAULT_KEYS
}

fn default_bytes() -> Count {
    backlog::DEFAULT_BYTES
}

fn period<'de, D: Deserializer<'de>>(from: D) -> Result<Calendar, D::Error> {
    let parse = |text: &str| match text {
        "month" => Some(Calendar::Monthly),
        _ => Window::parse(text).map(|window| Calendar::Every(window.0)),
    };
    Expect { valid: "\"month\", or a duration such as \"1h\" or \"1d\"", parse }.read(from)
}
