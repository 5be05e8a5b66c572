//! What all clones of a simulator share.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use fastrand::Rng;
use http::Request;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::prompt_cache::PromptCache;
use crate::quota::Ledger;
use crate::slots::Slots;
use crate::{Builder, Fault, History, Outcome, Record, Stats, Timeline};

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
    pub(crate) records: Vec<Record>,
    pub(crate) slots: Slots,
    pub(crate) prompt_cache: PromptCache,
    /// How many calls each of the settings' replies has answered.
    pub(crate) replies_given: Vec<u64>,
    ledgers: BTreeMap<Arc<str>, Ledger>,
    /// Apart from `delays`, so that a model's phase does not depend on the calls before it.
    seeds: Rng,
    delays: Rng,
    /// Decides the faults that strike a share of calls, so that they move no other draw.
    chances: Rng,
}

/// A call that has been numbered.
pub(crate) struct Arrival {
    pub(crate) number: u64,
    pub(crate) fault: Option<Fault>,
}

impl Shared {
    pub(crate) fn new(mut settings: Builder) -> Self {
        let mut seeds = Rng::with_seed(settings.seed);
        let state = State {
            faults: std::mem::take(&mut settings.faults),
            stats: Stats::default(),
            requests: Vec::new(),
            records: Vec::new(),
            slots: Slots::new(settings.slots),
            prompt_cache: PromptCache::default(),
            replies_given: vec![0; settings.replies.len()],
            ledgers: BTreeMap::new(),
            chances: Rng::with_seed(!settings.seed),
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

    /// How long work that takes `alone` by itself takes beside the calls that are running now.
    pub(crate) fn in_batch(&self, alone: Duration) -> Duration {
        if self.settings.batch_slowdown == 0.0 {
            return alone;
        }
        let others = self.state.lock().slots.running().saturating_sub(1);
        alone.mul_f64(1.0 + self.settings.batch_slowdown * others as f64)
    }

    /// Numbers and records a call, and finds the fault that strikes it.
    pub(crate) fn arrive(&self, model: &Arc<str>, request: Request<Bytes>) -> Arrival {
        let state = &mut *self.state.lock();
        let now = self.now();
        state.stats.calls += 1;
        let number = state.stats.calls;
        if self.settings.history >= History::Timeline {
            state.records.push(Record {
                model: model.clone(),
                arrived: now,
                started: None,
                ended: None,
                outcome: Outcome::Open,
                bill: None,
            });
        }
        if self.settings.history >= History::Requests {
            state.requests.push(request);
        }
        let strikes = |fault: &&Fault| fault.strikes(number, now, model, &mut state.chances);
        Arrival { number, fault: state.faults.iter().find(strikes).cloned() }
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
    pub(crate) fn ledger(
        &mut self,
        settings: &Builder,
        model: &Arc<str>,
        now: Duration,
    ) -> &mut Ledger {
        let new = || Ledger::new(settings, model, self.seeds.fork());
        let ledger = self.ledgers.entry(model.clone()).or_insert_with(new);
        ledger.advance(settings, now);
        ledger
    }
}
