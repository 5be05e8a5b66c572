//! All the quotas of a lane, or of all lanes together, taken all or nothing.

use super::gate::{Gate, Moment};
use super::limits::{Limits, Quota};
use super::load::{Load, Spent};
use super::opening::{Cause, ON_CHANGE, Opening};
use crate::admission::{Alert, Forecast};
use crate::provider::{Charge, Summary, Unit};
use crate::support::clock::{Clock, Time};
use crate::support::setting::Share;

/// An estimate of text may be too high by this factor, so only a larger excess is sure.
const BENEFIT_OF_DOUBT: f64 = 1.25;
/// Until outputs are known, a call holds no more than one in this many parts of a quota for its
/// own, so that a huge cap does not make the start serial.
const COLD_CALLS: u64 = 16;

#[derive(Debug)]
pub(super) struct Account {
    pub(super) limits: Limits,
    pub(super) gates: Vec<Gate>,
    pub(super) in_flight: u64,
    /// The calls in flight, summed for each unit.
    flying: [Load; 4],
    /// For whoever holds the lock to raise, once they have let go of it.
    pub(super) alerts: Vec<Alert>,
    alert_at: Vec<Share>,
    pub(super) clock: Clock,
}

/// What an account needs to know of a call, to book it and to settle it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Entry {
    pub(super) forecast: Forecast,
    pub(super) charge: Charge,
    pub(super) at: Time,
}

impl Entry {
    pub(super) fn load(&self, unit: Unit) -> Load {
        Load::of(&self.forecast, unit, self.charge, self.at)
    }

    /// The same call under other limits, which may have a charge rule of their own.
    pub(super) fn under(&self, limits: &Limits) -> Self {
        Self { charge: limits.charge.unwrap_or(self.charge), ..*self }
    }
}

impl Account {
    pub(super) fn new(limits: Limits, alert_at: &[Share], clock: Clock) -> Self {
        let mut account = Self {
            limits: Limits::new(),
            gates: Vec::new(),
            in_flight: 0,
            flying: Default::default(),
            alerts: Vec::new(),
            alert_at: alert_at.to_vec(),
            clock,
        };
        account.configure(limits, Time::ZERO);
        account
    }

    /// Changes the limits. What has been spent in a window that remains still counts.
    pub(super) fn configure(&mut self, limits: Limits, now: Time) {
        self.limits = limits;
        let mut old = std::mem::take(&mut self.gates);
        for quota in self.limits.clone().all_quotas() {
            let same = old.iter().position(|gate| {
                (gate.quota.unit, gate.quota.window) == (quota.unit, quota.window)
            });
            self.open_gate(quota, false, same.map(|index| old.remove(index)), now);
        }
        for mut gate in old {
            if let Some(announced) = gate.announced.take() {
                self.open_gate(gate.quota, true, Some(gate), now).announced = Some(announced);
            }
        }
    }

    /// Adds a gate that continues `old`, or else begins with what is in flight.
    pub(super) fn open_gate(
        &mut self,
        quota: Quota,
        is_learned: bool,
        old: Option<Gate>,
        now: Time,
    ) -> &mut Gate {
        // Only a sliding window is sure to fit a provider whose algorithm is not known.
        let sliding = Limits { utilization: self.limits.utilization, ..Limits::new() };
        let limits = if is_learned { &sliding } else { &self.limits };
        let mut gate = Gate::new(quota, limits, &self.alert_at, self.clock);
        match old {
            Some(old) => gate.succeed(old, now),
            None => gate.begin_with(self.flying(quota.unit).upfront as u64, now),
        }
        self.gates.push_mut(gate)
    }

    pub(super) fn flying(&self, unit: Unit) -> Load {
        self.flying[unit as usize]
    }

    /// The quotas that bind.
    pub(super) fn binding(&self) -> impl Iterator<Item = &Gate> {
        self.gates.iter().filter(|gate| !gate.is_redundant())
    }

    fn counting_output(&self) -> impl Iterator<Item = &Gate> {
        self.gates.iter().filter(|gate| gate.quota.unit.counts_output())
    }

    /// The most that a call holds for its output until outputs are known.
    pub(super) fn cold_hold(&self) -> Option<u64> {
        self.counting_output().map(|gate| gate.allowed.div_ceil(COLD_CALLS)).min()
    }

    /// True if this much output is more than a whole quota.
    pub(super) fn is_exceeded_by(&self, output: u64) -> bool {
        self.counting_output().any(|gate| output > gate.quota.amount)
    }

    /// A quota that the request's input can never fit.
    pub(super) fn too_small_for(&self, request: &Summary, now: Time) -> Option<Quota> {
        let doubt = if request.stated_output.is_some() { 1.0 } else { BENEFIT_OF_DOUBT };
        let too_small = |gate: &&Gate| {
            matches!(gate.quota.unit, Unit::Tokens | Unit::InputTokens)
                && request.sure_input as f64
                    > gate.quota.amount as f64 * gate.burst.max(1.0) * doubt
                && gate.announced.as_ref().is_none_or(|announced| announced.is_recent(now))
        };
        self.binding().find(too_small).map(|gate| gate.quota)
    }

    pub(super) fn opening(&self, entry: &Entry, moment: &Moment) -> Opening {
        let slot = match self.limits.max_concurrent {
            Some(most) if self.in_flight >= most.0 => {
                Opening::perhaps(ON_CHANGE, Cause::Concurrency(most.0))
            }
            _ => Opening::NOW,
        };
        slot.and(self.opening_of(self.binding(), entry, moment))
    }

    /// When a call fits these gates.
    pub(super) fn opening_of<'a>(
        &self,
        gates: impl Iterator<Item = &'a Gate>,
        entry: &Entry,
        moment: &Moment,
    ) -> Opening {
        gates.fold(Opening::NOW, |opening, gate| {
            let (unit, call) = (gate.quota.unit, entry.load(gate.quota.unit));
            // A call that uses no tokens, such as a listing of models, does not wait for any.
            if call.upfront + call.firm + call.expected == 0.0 {
                return opening;
            }
            let flying = (self.in_flight > 0).then(|| self.flying(unit));
            opening.and(gate.opening(call, flying, moment))
        })
    }

    pub(super) fn book(&mut self, entry: &Entry) {
        let loads = Unit::ALL.map(|unit| entry.load(unit));
        for gate in &mut self.gates {
            gate.book(loads[gate.quota.unit as usize], entry.at, &mut self.alerts);
        }
        self.in_flight += 1;
        self.flying = std::array::from_fn(|unit| self.flying[unit] + loads[unit]);
    }

    pub(super) fn settle(&mut self, entry: &Entry, spent: Spent, now: Time) {
        let loads = Unit::ALL.map(|unit| entry.load(unit));
        for gate in &mut self.gates {
            let unit = gate.quota.unit;
            // Counting a refused call would hide that others spent the room that it lacked.
            let is_void = gate.announced.is_some() && spent == Spent::Request;
            let spent = if is_void { Spent::Nothing } else { spent };
            let amounts = spent.amounts(&entry.forecast, unit, entry.charge);
            gate.settle((loads[unit as usize], entry.at), amounts, now, &mut self.alerts);
        }
        self.in_flight -= 1;
        // Starting afresh keeps rounding errors from adding up.
        self.flying = match self.in_flight {
            0 => Default::default(),
            _ => std::array::from_fn(|unit| self.flying[unit] - loads[unit]),
        };
    }

    /// True while any quota has something spent of it.
    pub(super) fn holds_spending(&self, now: Time) -> bool {
        self.gates.iter().any(|gate| gate.counter.used(now) > 0)
    }
}
