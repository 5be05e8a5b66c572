//! One call's hold on the simulator: its slot, its bill and its place in the statistics.

use std::future::poll_fn;
use std::sync::Arc;

use serde_json::json;

use crate::api::{Answer, Form, Work};
use crate::quota::{Bill, Demand, Reading, Shortfall};
use crate::state::Shared;
use crate::{Outcome, Tokens};

/// A call that has arrived. Dropping it ends the call, as abandoned unless told otherwise.
pub(crate) struct Ticket {
    pub(crate) shared: Arc<Shared>,
    pub(crate) model: Arc<str>,
    number: u64,
    open: bool,
    has_slot: bool,
    booking: Option<Booking>,
    outcome: Outcome,
}

/// A bill, and the id that its ledger knows it by.
struct Booking {
    id: u64,
    bill: Bill,
}

/// What the limits said to a call.
pub(crate) struct Decision {
    pub(crate) verdict: Result<Admitted, Shortfall>,
    /// The limits just afterwards. Empty if responses do not describe them.
    pub(crate) readings: Vec<Reading>,
}

pub(crate) struct Admitted {
    pub(crate) answer: Answer,
    pub(crate) bill: Bill,
}

impl Ticket {
    pub(crate) fn new(shared: Arc<Shared>, number: u64, model: Arc<str>) -> Self {
        let outcome = Outcome::Abandoned;
        Self { shared, model, number, open: false, has_slot: false, booking: None, outcome }
    }

    /// Counts the call as at work. One that is turned away at once never is.
    pub(crate) fn open(&mut self) {
        if !std::mem::replace(&mut self.open, true) {
            let stats = &mut self.shared.state.lock().stats;
            stats.open += 1;
            stats.peak_open = stats.peak_open.max(stats.open);
        }
    }

    /// Waits for a slot, which the call then keeps to its end.
    pub(crate) async fn take_slot(&mut self) {
        poll_fn(|cx| {
            let state = &mut *self.shared.state.lock();
            let taken = state.slots.poll_take(self.number, cx.waker());
            state.stats.peak_queued = state.stats.peak_queued.max(state.slots.waiting());
            taken
        })
        .await;
        self.has_slot = true;
    }

    /// Works out the answer, and asks the model's limits for room for it. A fault may break the
    /// answer off after `chunks` tokens.
    pub(crate) fn admit(&mut self, work: &Work, chunks: Option<u64>) -> Decision {
        let settings = &self.shared.settings;
        let state = &mut *self.shared.state.lock();
        let now = self.shared.now();

        let generates = !matches!(work.form, Form::Embeddings(_));
        let scripted = (settings.replies.iter().zip(&state.replies_given))
            .position(|(reply, &given)| generates && reply.answers(&work.prompt.last_text, given));
        let reply = scripted.map(|index| &settings.replies[index]);
        let wanted = reply.map_or(work.size.output, |reply| reply.tokens());
        let output = [work.cap, chunks].into_iter().flatten().fold(wanted, u64::min);
        let size = Tokens { output, ..work.size };
        let cached = state.prompt_cache.longest(&work.prompt.prefixes, now);

        let bill = Bill::new(settings, now, Demand { size, cached, cap: work.cap });
        let ledger = state.ledger(settings, &self.model, now);
        let admitted = ledger.admit(bill);
        let readings = if settings.quota_headers { ledger.readings() } else { Vec::new() };
        let id = match admitted {
            Ok(id) => id,
            Err(shortfall) => return Decision { verdict: Err(shortfall), readings },
        };

        self.booking = Some(Booking { id, bill });
        state.stats.charged += bill.upfront;
        state.stats.input += size.input;
        state.stats.cached += cached;
        if let Some(record) = state.records.get_mut(self.number as usize - 1) {
            record.started = Some(now);
        }
        if let Some(index) = scripted {
            state.replies_given[index] += 1;
        }
        if settings.prompt_cache {
            state.prompt_cache.keep(&work.prompt.prefixes, now);
        }
        let answer = Answer {
            number: self.number,
            quoted_model: json!(*self.model).to_string(),
            model: self.model.clone(),
            size,
            cached: settings.prompt_cache.then_some(cached),
            reached_cap: work.cap == Some(output),
            script: reply.map(|reply| reply.blocks.clone()),
        };
        Decision { verdict: Ok(Admitted { answer, bill }), readings }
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
        let settings = &self.shared.settings;
        let state = &mut *self.shared.state.lock();
        let now = self.shared.now();
        if let Some(Booking { id, bill }) = &mut self.booking {
            bill.stop(now);
            let ledger = state.ledger(settings, &self.model, now);
            ledger.close(*id, bill, now);
            if let Some(rate) = settings.burndown {
                let settlement = bill.settle(rate);
                ledger.settle(bill.admitted, settlement, now);
                state.stats.charged.output -= settlement.refund;
            }
            state.stats.charged.output += bill.later;
        }
        if self.has_slot {
            state.slots.release();
        } else {
            state.slots.stop_waiting(self.number);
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
            record.bill = self.booking.as_ref().map(|booking| booking.bill);
        }
    }
}
