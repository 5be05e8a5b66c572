//! One model's account of all its limits.
//!
//! Nothing here runs on a timer. Charges that lie in the future wait in a queue, and are booked
//! in order, each at its own time, whenever somebody next looks.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::time::Duration;

use fastrand::Rng;

use super::bill::{Bill, Demand, Settlement};
use super::meter::Meter;
use super::unseen::Unseen;
use super::{Limit, MINUTE, Unit};
use crate::{Builder, History, Tokens};

#[derive(Debug)]
pub(crate) struct Ledger {
    accounts: Vec<Account>,
    /// Bills with output still to pay, and how much of it is paid.
    running: BTreeMap<u64, (Bill, u64)>,
    due: BinaryHeap<Reverse<(Duration, u64)>>,
    next_id: u64,
    unseen: Option<Unseen>,
    pub(crate) unseen_bills: Vec<Bill>,
}

#[derive(Debug)]
struct Account {
    limit: Limit,
    meter: Meter,
    /// Enforces a minute's limit by the second, and is never shown.
    second: Option<Meter>,
}

/// The state of one limit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reading {
    pub(crate) unit: Unit,
    pub(crate) limit: u64,
    pub(crate) window: Duration,
    pub(crate) used: u64,
    pub(crate) until_full: Duration,
}

/// Why a call was not admitted.
#[derive(Debug)]
pub(crate) struct Shortfall {
    pub(crate) reading: Reading,
    pub(crate) requested: u64,
    /// `None` if the call is larger than the whole limit.
    pub(crate) wait: Option<Duration>,
}

impl Account {
    fn new(settings: &Builder, limit: &Limit, rng: &mut Rng) -> Self {
        let mut meter = |amount, window| Meter::new(settings.algorithm, amount, window, rng.f64());
        let is_rpm = limit.unit == Unit::Requests && limit.window == MINUTE;
        Self {
            meter: meter(limit.amount, limit.window),
            second: (is_rpm && settings.rpm_by_the_second)
                .then(|| meter(limit.amount.div_ceil(60), Duration::from_secs(1))),
            limit: limit.clone(),
        }
    }

    fn reading(&self) -> Reading {
        let Limit { unit, amount: limit, window, .. } = self.limit;
        let until_full = self.meter.wait_for(limit).unwrap_or_default();
        Reading { unit, limit, window, used: self.meter.used(), until_full }
    }

    fn shortfall(&self, cost: Tokens) -> Option<Shortfall> {
        // A call that owes a limit nothing yet still needs that limit not to be used up.
        let requested = self.limit.unit.of(1, cost).max(1);
        let second = self.second.as_ref().and_then(|second| second.wait_for(requested));
        let wait = self.meter.wait_for(requested).map(|wait| wait.max(second.unwrap_or_default()));
        (wait != Some(Duration::ZERO)).then(|| Shortfall {
            reading: self.reading(),
            requested,
            wait,
        })
    }
}

impl Ledger {
    pub(crate) fn new(settings: &Builder, model: &str, mut rng: Rng) -> Self {
        let limits_of = |model: Option<&str>| -> Vec<&Limit> {
            settings.limits.iter().filter(|limit| limit.model.as_deref() == model).collect()
        };
        let own = limits_of(Some(model));
        let limits = if own.is_empty() { limits_of(None) } else { own };
        Self {
            accounts: limits.iter().map(|limit| Account::new(settings, limit, &mut rng)).collect(),
            running: BTreeMap::new(),
            due: BinaryHeap::new(),
            next_id: 0,
            unseen: Unseen::new(settings, &limits, rng),
            unseen_bills: Vec::new(),
        }
    }

    /// Books all that has happened up to `now`. It must precede every other method.
    pub(crate) fn advance(&mut self, settings: &Builder, now: Duration) {
        while let Some(client) = self.unseen.as_mut().filter(|client| client.next <= now) {
            let arrives = client.next;
            // It reserves nothing under a burndown rate, so its bill can be settled beforehand.
            let cap = settings.burndown.map(|_| 0);
            let demand = Demand { size: client.call(), cached: 0, cap };
            let mut bill = Bill::new(settings, arrives, demand);
            if let Some(rate) = settings.burndown {
                bill.settle(rate);
            }
            self.collect(arrives);
            self.open(bill);
            if settings.history >= History::Timeline {
                self.unseen_bills.push(bill);
            }
        }
        self.collect(now);
    }

    /// Charges the call if every limit has room, and returns the id by which to close its bill.
    pub(crate) fn admit(&mut self, bill: Bill) -> Result<u64, Shortfall> {
        let shortfalls = self.accounts.iter().filter_map(|account| account.shortfall(bill.upfront));
        match shortfalls.max_by_key(|shortfall| shortfall.wait.unwrap_or(Duration::MAX)) {
            Some(shortfall) => Err(shortfall),
            None => Ok(self.open(bill)),
        }
    }

    /// Charges what is left of a bill, which may have been stopped early.
    pub(crate) fn close(&mut self, id: u64, bill: &Bill, now: Duration) {
        if let Some((_, paid)) = self.running.remove(&id) {
            self.charge(now, 0, Tokens { input: 0, output: bill.later - paid });
        }
    }

    /// Gives back, or adds to, what a call reserved when it was `admitted`.
    pub(crate) fn settle(&mut self, admitted: Duration, settlement: Settlement, now: Duration) {
        let refund = Tokens { input: 0, output: settlement.refund };
        for account in &mut self.accounts {
            account.meter.refund(account.limit.unit.of(0, refund), admitted);
        }
        self.charge(now, 0, Tokens { input: 0, output: settlement.extra });
    }

    pub(crate) fn readings(&self) -> Vec<Reading> {
        self.accounts.iter().map(Account::reading).collect()
    }

    fn open(&mut self, bill: Bill) -> u64 {
        self.next_id += 1;
        self.charge(bill.admitted, 1, bill.upfront);
        self.schedule(self.next_id, bill, 0);
        self.next_id
    }

    fn schedule(&mut self, id: u64, bill: Bill, paid: u64) {
        if let Some((at, _)) = bill.instalment(paid) {
            self.running.insert(id, (bill, paid));
            self.due.push(Reverse((at, id)));
        }
    }

    fn collect(&mut self, now: Duration) {
        while let Some(&Reverse((_, id))) = self.due.peek().filter(|Reverse((at, _))| *at <= now) {
            self.due.pop();
            if let Some((bill, paid)) = self.running.remove(&id)
                && let Some((at, output)) = bill.instalment(paid)
            {
                self.charge(at, 0, Tokens { input: 0, output });
                self.schedule(id, bill, paid + output);
            }
        }
        self.charge(now, 0, Tokens::default());
    }

    fn charge(&mut self, at: Duration, requests: u64, tokens: Tokens) {
        for account in &mut self.accounts {
            for meter in std::iter::once(&mut account.meter).chain(&mut account.second) {
                meter.advance(at);
                meter.charge(account.limit.unit.of(requests, tokens));
            }
        }
    }
}
