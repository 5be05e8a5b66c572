//! What all clones of a simulator share, and one call's hold on it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use fastrand::Rng;
use http::Request;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::quota::{Bill, Ledger, Reading, Shortfall};
use crate::{Builder, Fault, History, Outcome, Record, Stats, Timeline, Tokens};

pub(crate) struct Shared {
    pub(crate) settings: Builder,
    pub(crate) start: Instant,
    /// The date at `start`. It is a whole second, so that a seeded run rounds alike every time.
    pub(crate) epoch: SystemTime,
    pub(crate) state: Mutex<State>,
}

pub(crate) struct State {
    pub(crate) faults: Vec<Fault>,
    pub(crate) stats: Stats,
    pub(crate) requests: Vec<Request<Bytes>>,
    records: Vec<Record>,
    ledgers: BTreeMap<Arc<str>, Ledger>,
    /// Apart from `delays`, so that a model's phase does not depend on the calls before it.
    seeds: Rng,
    delays: Rng,
}

impl Shared {
    pub(crate) fn new(mut settings: Builder) -> Self {
        let mut seeds = Rng::with_seed(settings.seed);
        let state = State {
            faults: std::mem::take(&mut settings.faults),
            stats: Stats::default(),
            requests: Vec::new(),
            records: Vec::new(),
            ledgers: BTreeMap::new(),
            delays: seeds.fork(),
            seeds,
        };
        let seconds = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let epoch = UNIX_EPOCH + Duration::from_secs(seconds);
        Self { settings, start: Instant::now(), epoch, state: Mutex::new(state) }
    }

    pub(crate) fn now(&self) -> Duration {
        self.start.elapsed()
    }

    pub(crate) fn network_delay(&self) -> Duration {
        let (&least, &most) =
            (self.settings.network_delay.start(), self.settings.network_delay.end());
        least + (most - least).mul_f64(self.state.lock().delays.f64())
    }

    /// Numbers and records a call, and finds the fault that strikes it.
    pub(crate) fn arrive(
        self: Arc<Self>,
        model: &str,
        request: Request<Bytes>,
    ) -> (Ticket, Option<Fault>) {
        let model = Arc::<str>::from(model);
        let mut state = self.state.lock();
        let now = self.now();
        state.stats.calls += 1;
        let number = state.stats.calls;
        if self.settings.history >= History::Timeline {
            let (model, outcome) = (model.clone(), Outcome::Open);
            state.records.push(Record { model, arrived: now, ended: None, outcome, bill: None });
        }
        if self.settings.history >= History::Requests {
            state.requests.push(request);
        }
        let fault = state.faults.iter().find(|fault| fault.strikes(number, now, &model)).cloned();
        drop(state);
        let outcome = Outcome::Abandoned;
        (Ticket { shared: self, number, model, open: false, bill: None, outcome }, fault)
    }

    pub(crate) fn timeline(&self) -> Timeline {
        let mut state = self.state.lock();
        let mut unseen = Vec::new();
        for ledger in state.ledgers.values_mut() {
            ledger.advance(&self.settings, self.now());
            unseen.extend(&ledger.unseen_bills);
        }
        Timeline { calls: state.records.clone(), unseen }
    }
}

impl State {
    fn ledger(&mut self, settings: &Builder, model: &Arc<str>, now: Duration) -> &mut Ledger {
        let new = || Ledger::new(settings, model, self.seeds.fork());
        let ledger = self.ledgers.entry(model.clone()).or_insert_with(new);
        ledger.advance(settings, now);
        ledger
    }
}

/// A call that has arrived. Dropping it ends the call, as abandoned unless told otherwise.
pub(crate) struct Ticket {
    pub(crate) shared: Arc<Shared>,
    pub(crate) number: u64,
    pub(crate) model: Arc<str>,
    open: bool,
    bill: Option<(u64, Bill)>,
    outcome: Outcome,
}

impl Ticket {
    /// Counts the call as at work. One that is turned away at once never is.
    pub(crate) fn open(&mut self) {
        if !std::mem::replace(&mut self.open, true) {
            let stats = &mut self.shared.state.lock().stats;
            stats.open += 1;
            stats.peak_open = stats.peak_open.max(stats.open);
        }
    }

    /// Asks the model's limits for room, and reads them afterwards.
    pub(crate) fn admit(
        &mut self,
        size: Tokens,
        cap: Option<u64>,
    ) -> (Result<Bill, Shortfall>, Vec<Reading>) {
        let settings = &self.shared.settings;
        let mut state = self.shared.state.lock();
        let now = self.shared.now();
        let bill = Bill::new(settings, now, size, cap);
        let ledger = state.ledger(settings, &self.model, now);
        let admitted = ledger.admit(bill);
        let readings = if settings.quota_headers { ledger.readings() } else { Vec::new() };
        if let Ok(id) = admitted {
            state.stats.charged += bill.upfront;
            self.bill = Some((id, bill));
        }
        (admitted.map(|_| bill), readings)
    }

    pub(crate) fn report(&self, usage: Tokens) {
        self.shared.state.lock().stats.reported += usage;
    }

    pub(crate) fn end(mut self, outcome: Outcome) {
        self.outcome = outcome;
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let state = &mut *self.shared.state.lock();
        let now = self.shared.now();
        if let Some((id, bill)) = &mut self.bill {
            bill.stop(now);
            state.ledger(&self.shared.settings, &self.model, now).close(*id, bill, now);
            state.stats.charged.output += bill.later;
        }
        state.stats.open -= u64::from(self.open);
        match self.outcome {
            Outcome::Succeeded => state.stats.succeeded += 1,
            Outcome::Refused => state.stats.refused += 1,
            Outcome::Failed => state.stats.failed += 1,
            Outcome::Abandoned | Outcome::Open => state.stats.abandoned += 1,
        }
        if let Some(record) = state.records.get_mut(self.number as usize - 1) {
            record.ended = Some(now);
            record.outcome = self.outcome;
            record.bill = self.bill.map(|(_, bill)| bill);
        }
    }
}
