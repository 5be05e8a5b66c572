//! Telling the user that a quota or a budget is filling up.

use crate::support::clock::Time;
use crate::support::setting::{Hook, Share};

pub(crate) type OnAlert = Hook<dyn Fn(&Alert) + Send + Sync>;

/// Says that the use of a quota or a budget has passed one of its thresholds.
#[derive(Clone)]
pub struct Alert {
    pub(crate) key: Box<str>,
    pub(crate) unit: &'static str,
    pub(crate) threshold: f64,
    pub(crate) limit: f64,
}

impl Alert {
    /// Whose it is: `host/model`, `(global)`, or what your key closure gave.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// What is counted: `requests`, `tokens`, `input_tokens`, `output_tokens` or `cost`.
    pub fn unit(&self) -> &str {
        self.unit
    }

    /// The share of the limit that has been passed.
    pub fn threshold(&self) -> f64 {
        self.threshold
    }

    /// The limit.
    pub fn limit(&self) -> f64 {
        self.limit
    }

    /// Warns, under a `name` that is safe to show, and calls the user. No lock may be held.
    pub(crate) fn raise(&self, name: &str, on_alert: Option<&OnAlert>) {
        let Self { unit, threshold, limit, .. } = self;
        tracing::warn!(name, unit, threshold, limit, "a threshold has been passed");
        if let Some(on_alert) = on_alert {
            on_alert.0(self);
        }
    }
}

/// The key is left out, since a closure may have made it from a credential.
impl std::fmt::Debug for Alert {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Alert")
            .field("unit", &self.unit)
            .field("threshold", &self.threshold)
            .field("limit", &self.limit)
            .finish_non_exhaustive()
    }
}

/// Thresholds, each with the time until which it keeps quiet.
#[derive(Debug)]
pub(crate) struct Alarm(Vec<(f64, Time)>);

impl Alarm {
    pub(crate) fn new(thresholds: &[Share]) -> Self {
        Self(thresholds.iter().map(|threshold| (threshold.0, Time::ZERO)).collect())
    }

    pub(crate) fn is_set(&self) -> bool {
        !self.0.is_empty()
    }

    /// The thresholds that a rise in the share passes. They keep quiet for the rest of `span`.
    pub(crate) fn passed(
        &mut self,
        (before, after): (f64, f64),
        span: std::ops::Range<Time>,
    ) -> impl Iterator<Item = f64> {
        self.0.iter_mut().filter_map(move |(threshold, quiet_until)| {
            let rings = before < *threshold && *threshold <= after && *quiet_until <= span.start;
            rings.then(|| {
                *quiet_until = span.end;
                *threshold
            })
        })
    }
}
