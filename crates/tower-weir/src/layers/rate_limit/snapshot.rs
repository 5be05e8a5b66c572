//! What the limiter shows of itself.

use crate::admission::QuotaSet;
use crate::support::clock::Time;
use crate::support::telemetry::snapshot;

snapshot! {
    /// One lane, or the global limits, at one moment.
    LaneSnapshot {
        /// `host/model`, `member@host/model`, a digest of the key that your closure gave,
        /// `(group NAME)` for the calls that wait for any member of a group, or `(global)`.
        name: String => &str,
        /// The calls that have been let out and have not ended.
        in_flight: u64 => u64,
        /// The most that may be out at once, by `max_concurrent` or `adaptive_concurrency`.
        max_concurrent: Option<u64> => Option<u64>,
        /// The calls that wait.
        queued: u64 => u64,
        /// What is left of a pause that the provider asked for.
        paused_seconds: f64 => f64,
        /// The quotas that bind.
        quotas: Vec<QuotaSnapshot> => &[QuotaSnapshot],
    }
}

snapshot! {
    /// One quota of a lane, at one moment.
    QuotaSnapshot {
        /// `requests`, `tokens`, `input_tokens` or `output_tokens`.
        unit: &'static str => &'static str,
        /// What may be spent in a window.
        limit: u64 => u64,
        /// The window.
        window_seconds: f64 => f64,
        /// What this process has spent of it. Output counts once its call has ended.
        used: u64 => u64,
        /// True if the provider stated this quota, and false if you did.
        is_learned: bool => bool,
    }
}

impl LaneSnapshot {
    /// With no queue and no pause, which the global limits do not have.
    pub(super) fn new(name: &str, set: &QuotaSet, now: Time) -> Self {
        let quotas = set.binding().map(|state| QuotaSnapshot {
            unit: state.quota.unit.as_str(),
            limit: state.quota.amount,
            window_seconds: state.quota.window.as_secs_f64(),
            used: state.spent().used(now),
            is_learned: state.announced.is_some(),
        });
        Self {
            in_flight: set.in_flight.calls(),
            max_concurrent: set.most_calls(),
            quotas: quotas.collect(),
            ..Self::empty(name)
        }
    }

    pub(super) fn empty(name: &str) -> Self {
        Self {
            name: name.into(),
            in_flight: 0,
            max_concurrent: None,
            queued: 0,
            paused_seconds: 0.0,
            quotas: Vec::new(),
        }
    }
}
