//! Telling the user that a quota or a budget is filling up.

use std::ops::Range;

use crate::endpoint::EntryName;
use crate::support::clock::Time;
use crate::support::setting::{Hook, Share};

pub(crate) type OnAlert = Hook<dyn Fn(&Alert) + Send + Sync>;

/// Says that the use of a quota or a budget has passed one of its thresholds.
#[derive(Clone)]
pub struct Alert {
    key: Box<str>,
    unit: &'static str,
    threshold: f64,
    limit: f64,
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
}

/// A threshold that has been passed, and of which the user has yet to be told.
#[derive(Debug)]
pub(crate) struct Crossing {
    pub(crate) unit: &'static str,
    pub(crate) threshold: f64,
    pub(crate) limit: f64,
}

impl Crossing {
    /// Warns, and calls the user. No lock may be held, since their callback may use the layer.
    pub(crate) fn raise(self, owner: &EntryName, on_alert: Option<&OnAlert>) {
        let (name, Self { unit, threshold, limit }) = (&*owner.shown, self);
        tracing::warn!(name, unit, threshold, limit, "a threshold has been passed");
        if let Some(on_alert) = on_alert {
            on_alert.0(&Alert { key: owner.key.clone(), unit, threshold, limit });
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

/// The shares of one limit at which the user wants to be told.
#[derive(Debug)]
pub(crate) struct Thresholds(Vec<Threshold>);

#[derive(Debug)]
struct Threshold {
    share: f64,
    /// Use may hover around a threshold, so each is reported once in a window at most.
    quiet_until: Time,
}

/// A change in the share of a limit that is in use.
#[derive(Clone, Copy)]
pub(crate) struct Rise {
    pub(crate) from: f64,
    pub(crate) to: f64,
}

impl Thresholds {
    pub(crate) fn new(shares: &[Share]) -> Self {
        Self(shares.iter().map(|it| Threshold { share: it.0, quiet_until: Time::ZERO }).collect())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Lets each be reported again, since the limit or the count has been changed.
    pub(crate) fn rearm(&mut self) {
        self.0.iter_mut().for_each(|threshold| threshold.quiet_until = Time::ZERO);
    }

    /// The thresholds that `rise` passes at the start of `span`. They keep quiet until its end.
    pub(crate) fn passed(&mut self, rise: Rise, span: Range<Time>) -> impl Iterator<Item = f64> {
        self.0.iter_mut().filter_map(move |Threshold { share, quiet_until }| {
            let is_passed = rise.from < *share && *share <= rise.to && *quiet_until <= span.start;
            is_passed.then(|| {
                *quiet_until = span.end;
                *share
            })
        })
    }
}
