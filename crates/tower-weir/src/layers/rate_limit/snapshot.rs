//! What the limiter shows of itself.

use std::collections::BTreeMap;

use super::account::Account;
use super::limiter::Limiter;
use crate::endpoint::GLOBAL;
use crate::support::clock::Time;
use crate::support::telemetry::{self, Gauges, Publisher, Readings, snapshot};

snapshot! {
    /// One lane, or the global limits, at one moment.
    LaneSnapshot {
        /// The host and model, a digest of the key that your closure gave, or `(global)`.
        name: String => &str,
        /// The calls that have been let out and have not ended.
        in_flight: u64 => u64,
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
    fn new(name: &str, account: &Account, now: Time) -> Self {
        let quotas = account.binding().map(|gate| QuotaSnapshot {
            unit: gate.quota.unit.as_str(),
            limit: gate.quota.amount,
            window_seconds: gate.quota.window.as_secs_f64(),
            used: gate.counter.used(now),
            is_learned: gate.announced.is_some(),
        });
        let (name, in_flight) = (name.into(), account.in_flight);
        Self { name, in_flight, queued: 0, paused_seconds: 0.0, quotas: quotas.collect() }
    }
}

impl Limiter {
    /// Each lane with its label, and then the global limits.
    pub(super) fn snapshot(&self) -> impl Iterator<Item = (&'static str, LaneSnapshot)> {
        let now = self.common.clock.now();
        let lanes = self.lanes.all(now).into_iter().map(|lane| {
            let snapshot = lane.update(|state, now| {
                let paused_until = state.ledger.brake.as_ref().map(|brake| brake.paused_until);
                LaneSnapshot {
                    queued: state.queue.waiters.len() as u64,
                    paused_seconds: paused_until.unwrap_or(now).saturating_sub(now).as_secs_f64(),
                    ..LaneSnapshot::new(&lane.names.lane, &state.ledger.account, now)
                }
            });
            (lane.label()[0].1, snapshot)
        });
        let all = self.common.global.read(|account| LaneSnapshot::new(GLOBAL, account, now));
        lanes.chain(all.map(|all| (GLOBAL, all)))
    }
}

impl Gauges for Limiter {
    fn publisher(&self) -> &Publisher {
        &self.publisher
    }

    fn publish(&self, readings: &mut Readings) -> bool {
        let (mut depths, mut shares) = (BTreeMap::new(), BTreeMap::new());
        let mut is_busy = false;
        for (label, lane) in self.snapshot() {
            *depths.entry(label).or_insert(0) += lane.queued;
            for quota in &lane.quotas {
                let share = shares.entry((label, quota.unit)).or_insert(0.0);
                *share = f64::max(*share, quota.used as f64 / quota.limit as f64);
            }
            is_busy |= lane.queued + lane.in_flight > 0;
        }
        for (lane, depth) in depths {
            readings.set(&telemetry::QUEUE_DEPTH, &[("lane", lane)], depth as f64);
        }
        for (&(lane, unit), &share) in &shares {
            readings.set(&telemetry::QUOTA_USED, &[("lane", lane), ("unit", unit)], share);
        }
        is_busy || shares.values().any(|&share| share > 0.0)
    }
}
