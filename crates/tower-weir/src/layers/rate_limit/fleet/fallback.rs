//! This process's share of the limits, for when the store is down.

use super::part::shapes;
use crate::admission::Counter;
use crate::fleet::seam::{Health, TICK};
use crate::fleet::{Book, Now, Shape, View, millis};
use crate::layers::rate_limit::account::{Account, Entry};
use crate::layers::rate_limit::gate::Moment;
use crate::layers::rate_limit::limits::Limits;
use crate::layers::rate_limit::load::Spent;
use crate::layers::rate_limit::opening::{Cause, ON_CHANGE, Opening};
use crate::support::clock::Time;
use crate::support::setting::Share;

#[derive(Default)]
pub(in crate::layers::rate_limit) struct Fallback {
    /// The fleet's count in each unit and shape.
    views: Vec<(&'static str, Shape, View)>,
    /// The account for the outage of this number.
    share: Option<(u64, Account)>,
}

impl Fallback {
    pub(super) fn note(&mut self, book: &Book) {
        let views = book.tallies.iter().map(|it| (it.unit, it.shape.clone(), it.view.clone()));
        self.views.clear();
        self.views.extend(views);
    }

    /// When a call fits this process's share of the limits of `whole`.
    pub(super) fn opening(
        &mut self,
        whole: &Account,
        (entry, moment): (&Entry, &Moment),
        health: Health,
        now: Now,
    ) -> Opening {
        let quotas = || whole.gates.iter().map(|gate| gate.quota);
        let limits = || {
            let used = whole.limits.utilization.map_or(1.0, |share| share.0);
            Limits {
                quotas: Some(quotas().collect()),
                utilization: Some(Share(used / health.processes as f64)),
                algorithm: whole.limits.algorithm,
                burst_factor: whole.limits.burst_factor,
                daily_reset: whole.limits.daily_reset.clone(),
                ..Limits::new()
            }
        };
        self.share.take_if(|(outage, _)| *outage != health.outages);
        let (_, share) = self.share.get_or_insert_with(|| {
            let mut share = Account::new(limits(), &[], whole.clock);
            for gate in &mut share.gates {
                let (unit, shapes) = (gate.quota.unit.as_str(), shapes(gate));
                for (counter, shape) in gate.counters().zip(shapes) {
                    if let Some((.., view)) =
                        self.views.iter().find(|it| it.0 == unit && it.1 == shape)
                    {
                        inherit(counter, view, health.processes as f64, now);
                    }
                }
            }
            (health.outages, share)
        });
        if !share.gates.iter().map(|gate| gate.quota).eq(quotas()) {
            share.configure(limits(), now.here);
        }
        let slot = match whole.limits.max_concurrent {
            Some(most) if whole.in_flight >= (most.0 / health.processes).max(1) => {
                Opening::perhaps(ON_CHANGE, Cause::Concurrency(most.0))
            }
            _ => Opening::NOW,
        };
        // The store may be back at any time, so no call is refused for a wait that lies ahead.
        let opening = share.opening(entry, moment).and(slot);
        Opening::perhaps(opening.likely, opening.cause)
    }

    pub(super) fn book(&mut self, outage: u64, entry: &Entry) {
        if let Some(share) = self.share_in(outage) {
            share.book(entry);
        }
    }

    pub(super) fn settle(&mut self, outage: u64, entry: &Entry, spent: Spent, now: Time) {
        // Global limits that were set in the meantime have not booked the call.
        if let Some(share) = self.share_in(outage).filter(|share| share.in_flight > 0) {
            share.settle(entry, spent, now);
        }
    }

    fn share_in(&mut self, outage: u64) -> Option<&mut Account> {
        self.share.as_mut().filter(|(of, _)| *of == outage).map(|(_, share)| share)
    }
}

/// Books one process's part of what the fleet has spent, whoever spent it. If each counted only
/// its own, one that had spent little would add its whole share to another's larger one.
fn inherit(counter: &mut Counter, view: &View, processes: f64, now: Now) {
    // A fleet that was busy a moment ago may have spent again all that has lapsed since.
    let seen = if now.there < view.at + millis(2 * TICK) { now.there } else { view.at };
    let lapsed = match counter {
        Counter::Sliding(sliding) => seen - millis(sliding.window),
        _ => seen,
    };
    let (mut sum, mut booked) = (0.0, 0);
    let mut book = |at, up_to: f64| {
        let part = (up_to / processes).ceil() as u64;
        counter.add(now.to_local(at), part.saturating_sub(booked));
        booked = booked.max(part);
    };
    for &(at, amount) in view.outlook.iter().filter(|&&(at, _)| at > lapsed) {
        sum += amount;
        book(at, sum);
    }
    book(seen, view.used + view.held);
}
