//! This process's share of the limits, which it keeps to while the store is down.
//!
//! Each of `n` processes takes one in `n` parts of every quota, and begins with as many parts of
//! what the fleet was last seen to have spent. So together they stay within the whole.

use super::protocol::{Health, TICK};
use super::shared_counter::{FleetCount, Shape};
use super::shared_quotas::shapes;
use super::shared_record::SharedRecord;
use super::time::{Now, millis};
use crate::admission::{Candidate, Cause, Counter, Estimate, Limits, NotUntil, QuotaSet, Spent};
use crate::support::clock::Time;
use crate::support::setting::Share;
use crate::wait::ON_CHANGE;

#[derive(Default)]
pub(super) struct OwnShare {
    last_seen: Vec<LastSeen>,
    current: Option<ShareInOutage>,
}

/// The fleet's count in one of the store's counters.
struct LastSeen {
    unit: &'static str,
    shape: Shape,
    count: FleetCount,
}

struct ShareInOutage {
    /// The number of the outage.
    outage: u64,
    quotas: QuotaSet,
}

impl OwnShare {
    /// Remembers the fleet's counts, in case that the store fails next.
    pub(super) fn note(&mut self, record: &SharedRecord) {
        self.last_seen.clear();
        self.last_seen.extend(record.counters.iter().map(|counter| LastSeen {
            unit: counter.unit,
            shape: counter.shape.clone(),
            count: counter.fleet.clone(),
        }));
    }

    /// When a call fits this process's share of `whole`.
    pub(super) fn not_until(
        &mut self,
        whole: &QuotaSet,
        candidate: &Candidate,
        health: Health,
        now: Now,
    ) -> NotUntil {
        self.current.take_if(|share| share.outage != health.outages);
        let share = self.current.get_or_insert_with(|| ShareInOutage {
            outage: health.outages,
            quotas: new_share(whole, &self.last_seen, health.processes, now),
        });
        let quotas = |set: &QuotaSet| Vec::from_iter(set.quotas.iter().map(|state| state.quota));
        if quotas(&share.quotas) != quotas(whole) {
            share.quotas.configure(limits_of_share(whole, health.processes), now.local);
        }
        let slot = match whole.limits.max_concurrent {
            Some(most) if whole.in_flight.calls() >= (most.0 / health.processes).max(1) => {
                NotUntil::uncertain(ON_CHANGE, Cause::Concurrency(most.0))
            }
            _ => NotUntil::NOW,
        };
        // The store may be back at any time, so no call is refused for a wait that lies ahead.
        let NotUntil { likely, cause, .. } = share.quotas.not_until(candidate).and(slot);
        NotUntil::uncertain(likely, cause)
    }

    pub(super) fn book(&mut self, outage: u64, call: &Estimate) {
        if let Some(quotas) = self.quotas_in(outage) {
            quotas.book(call);
        }
    }

    pub(super) fn settle(&mut self, outage: u64, call: &Estimate, spent: Spent, now: Time) {
        // Global limits that were set in the meantime have not booked the call.
        if let Some(quotas) = self.quotas_in(outage).filter(|it| it.in_flight.calls() > 0) {
            quotas.settle(call, spent, now);
        }
    }

    fn quotas_in(&mut self, outage: u64) -> Option<&mut QuotaSet> {
        self.current.as_mut().filter(|share| share.outage == outage).map(|share| &mut share.quotas)
    }
}

fn limits_of_share(whole: &QuotaSet, processes: u64) -> Limits {
    let utilization = whole.limits.utilization.map_or(1.0, |share| share.0);
    Limits {
        quotas: Some(whole.quotas.iter().map(|state| state.quota).collect()),
        utilization: Some(Share(utilization / processes as f64)),
        algorithm: whole.limits.algorithm,
        burst_factor: whole.limits.burst_factor,
        daily_reset: whole.limits.daily_reset.clone(),
        ..Limits::new()
    }
}

fn new_share(whole: &QuotaSet, last_seen: &[LastSeen], processes: u64, now: Now) -> QuotaSet {
    let mut share = QuotaSet::new(limits_of_share(whole, processes), &[], whole.clock);
    for state in &mut share.quotas {
        let (unit, shapes) = (state.quota.unit.as_str(), shapes(state));
        for (counter, shape) in state.counters().zip(shapes) {
            if let Some(seen) = last_seen.iter().find(|it| it.unit == unit && it.shape == shape) {
                add_part_of(counter, &seen.count, processes as f64, now);
            }
        }
    }
    share
}

/// Books one process's part of what the fleet has spent, whoever spent it. If each counted only
/// its own, one that had spent little would add its whole share to another's larger one.
fn add_part_of(counter: &mut Counter, fleet: &FleetCount, processes: f64, now: Now) {
    // A fleet that was busy a moment ago may have spent again all that has lapsed since.
    let seen = if now.store < fleet.at + millis(2 * TICK) { now.store } else { fleet.at };
    let lapsed = match counter {
        Counter::Sliding(sliding) => seen - millis(sliding.window),
        _ => seen,
    };
    let mut booked = 0;
    let mut book_up_to = |at, sum: f64| {
        let part = (sum / processes).ceil() as u64;
        counter.add(now.to_local(at), part.saturating_sub(booked));
        booked = booked.max(part);
    };
    let mut sum = 0.0;
    for slice in fleet.history.iter().filter(|slice| slice.at > lapsed) {
        sum += slice.amount;
        book_up_to(slice.at, sum);
    }
    book_up_to(seen, fleet.used + fleet.held);
}
