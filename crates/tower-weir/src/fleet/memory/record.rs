//! One record: its counters, what each member holds, and the line of members that wait.

use std::collections::BTreeMap;

use super::counter::StoredCounter;
use crate::admission::{Load, MAX_TRANSIT};
use crate::fleet::protocol::{LEASE, Millis, RecordKind, RecordReport, TICK, Weight};
use crate::fleet::time::millis;

#[derive(Clone, Debug, Default)]
pub(super) struct Record {
    pub(super) born: Millis,
    /// The time of the last exchange, which no later one goes back behind.
    pub(super) at: Millis,
    pub(super) expires: Millis,
    swept: Millis,
    /// When a call was last granted.
    pub(super) booked: Option<Millis>,
    pub(super) paused_until: Millis,
    pub(super) counters: BTreeMap<String, StoredCounter>,
    pub(super) members: BTreeMap<String, StoredMember>,
    pub(super) line: BTreeMap<String, Place>,
}

/// What one member's calls in flight hold.
#[derive(Clone, Debug, Default)]
pub(super) struct StoredMember {
    /// The number of its last exchange.
    pub(super) number: u64,
    expires: Millis,
    pub(super) calls: u64,
    /// By counter.
    pub(super) held: BTreeMap<String, Load>,
}

/// A member's place in line.
#[derive(Clone, Debug)]
pub(super) struct Place {
    pub(super) priority: u8,
    /// Members of one priority take turns, call by call. The lowest is next.
    pub(super) turn: f64,
    pub(super) backlog: usize,
    /// The size of its first call, by counter.
    pub(super) sizes: BTreeMap<String, f64>,
    pub(super) expires: Millis,
}

impl Record {
    pub(super) fn new(now: Millis) -> Self {
        Self { born: now, at: now, swept: now, ..Self::default() }
    }

    /// The calls in flight of all members.
    pub(super) fn calls(&self) -> u64 {
        self.members.values().map(|member| member.calls).sum()
    }

    /// What they weigh on one counter.
    pub(super) fn held(&self, counter: &str) -> Load {
        let loads = self.members.values().filter_map(|member| member.held.get(counter));
        loads.fold(Load::default(), |sum, &load| sum + load)
    }

    /// Takes in a member's report. What it holds replaces what it held, so a lost report does no
    /// harm.
    pub(super) fn take_in(&mut self, member: &str, report: &RecordReport, now: Millis) {
        if self.swept + millis(TICK) <= now {
            self.sweep(member, report, now);
        }
        self.paused_until = self.paused_until.max(report.paused_until.unwrap_or(0.0));
        let held = report.counters.iter().map(|terms| (terms.id.clone(), load_of(terms.held)));
        let new = StoredMember {
            number: report.number,
            expires: now + millis(LEASE),
            calls: report.calls,
            held: held.collect(),
        };
        let counted = self.members.insert(member.into(), new).map_or(0, |old| old.number);
        for terms in &report.counters {
            let counter = self.counters.entry(terms.id.clone()).or_default();
            counter.restore(terms);
            for change in terms.changes.iter().filter(|change| change.number > counted) {
                counter.add(terms, change.at.min(now), change.amount as f64);
            }
        }
    }

    /// Frees what silent members held, and drops the counters of limits that are gone.
    fn sweep(&mut self, speaker: &str, report: &RecordReport, now: Millis) {
        self.swept = now;
        let is_reported = |id: &str| report.counters.iter().any(|terms| terms.id == id);
        self.counters.retain(|id, counter| counter.expires > now || is_reported(id));
        let is_silent = |id: &String, it: &mut StoredMember| it.expires <= now && id != speaker;
        for (_, member) in self.members.extract_if(.., is_silent) {
            // The provider bills for a call whose caller has died.
            for terms in report.counters.iter().filter(|_| report.kind == RecordKind::Budget) {
                let held = member.held.get(&terms.id).map_or(0.0, |load| load.fixed_hold);
                self.counters.entry(terms.id.clone()).or_default().add(terms, now, held);
            }
        }
    }

    /// Keeps the record for as long as anything in it counts.
    pub(super) fn prolong(&mut self, report: &RecordReport, now: Millis) {
        let mut ends = self.paused_until.max(now + millis(LEASE));
        for terms in &report.counters {
            let counter = self.counters.entry(terms.id.clone()).or_default();
            let lapses = counter.ends(terms, now) + millis(MAX_TRANSIT);
            counter.expires = lapses.max(counter.paced.unwrap_or(0.0));
            ends = ends.max(counter.expires);
        }
        self.at = now;
        if ends > self.expires {
            self.expires = ends.floor() + millis(TICK);
        }
    }
}

/// A weight as a load whose times count from the Unix epoch.
pub(super) fn load_of(weight: Weight) -> Load {
    Load {
        upfront: weight.upfront,
        upfront_variance: weight.upfront_variance,
        fixed_hold: weight.fixed_hold,
        output_mean: weight.output_mean,
        output_variance: weight.output_variance,
        output_rate: weight.output_rate * 1000.0,
        rate_times_start: weight.rate_times_start,
        output_ceiling: weight.output_ceiling,
    }
}
