//! One member's part in one of the store's records: that of a lane, the global limits or a budget.

use std::sync::Arc;

use super::protocol::{Answer, Exchange, Millis, RecordKind, RecordReport};
use super::shared_counter::SharedCounter;

#[derive(Debug)]
pub(super) struct SharedRecord {
    kind: RecordKind,
    name: Arc<str>,
    /// The number of the last exchange.
    number: u64,
    /// When the store's record began, as it last said.
    born: Option<Millis>,
    pub(super) counters: Vec<SharedCounter>,
}

impl SharedRecord {
    pub(super) fn new(kind: RecordKind, name: String) -> Self {
        Self { kind, name: name.into(), number: 0, born: None, counters: Vec::new() }
    }

    pub(super) fn advance(&mut self, now: Millis) {
        self.counters.iter_mut().for_each(|counter| counter.advance(now));
    }

    /// Notes spending that the store has yet to hear of. `amount` gives it for each counter.
    pub(super) fn spend(&mut self, at: Millis, amount: impl Fn(&SharedCounter) -> i64) {
        for counter in &mut self.counters {
            counter.add(at, amount(counter), Some(self.number + 1));
        }
    }

    pub(super) fn has_unsent(&self) -> bool {
        self.counters.iter().any(SharedCounter::has_unsent)
    }

    /// True while anything that this member has spent still counts.
    pub(super) fn has_spending(&self) -> bool {
        self.counters.iter().any(SharedCounter::has_spending)
    }

    /// True if others have spent of this budget. Then a new record is a loss too, although this
    /// member has nothing to tell again.
    fn has_seen_budget_spent(&self) -> bool {
        self.kind == RecordKind::Budget && self.counters.iter().any(|it| it.fleet.used > 0.0)
    }

    /// The report for the next exchange, with no limits and no claims yet.
    pub(super) fn report(&mut self, now: Millis) -> RecordReport {
        self.number += 1;
        RecordReport {
            kind: self.kind,
            name: self.name.clone(),
            number: self.number,
            born: self.born.filter(|_| self.has_spending() || self.has_seen_budget_spent()),
            calls: 0,
            max_calls: None,
            paused_until: None,
            counters: self.counters.iter().map(|counter| counter.report(now)).collect(),
        }
    }

    /// Takes in the answer to the report that was at `index` in `exchange`.
    pub(super) fn confirm(&mut self, exchange: &Exchange, index: usize, answer: &Answer) {
        if answer.lost.contains(&index) {
            self.born = None;
            self.counters.iter_mut().for_each(|counter| counter.resend_all(self.number + 1));
        }
        let (Some(report), Some(record)) = (exchange.reports.get(index), answer.records.get(index))
        else {
            return;
        };
        self.born = Some(record.born);
        for (told, state) in report.counters.iter().zip(&record.counters) {
            // The limits may have changed while the exchange was out.
            let Some(counter) = self.counters.iter_mut().find(|it| it.id == told.id) else {
                continue;
            };
            counter.confirm(report.number, state, answer.now);
            let booked = told.claims.iter().take(answer.granted).map(|claim| claim.upfront);
            counter.add(answer.now, booked.sum::<f64>() as i64, None);
        }
    }
}
