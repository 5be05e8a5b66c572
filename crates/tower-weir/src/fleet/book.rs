//! One member's part in one scope: a lane, the global limits, or a budget.

use std::sync::Arc;

use super::Tally;
use super::seam::{Answer, Kind, Millis, Scope};

#[derive(Debug)]
pub(crate) struct Book {
    kind: Kind,
    name: Arc<str>,
    /// Of the last exchange.
    number: u64,
    born: Option<Millis>,
    pub(crate) tallies: Vec<Tally>,
}

impl Book {
    pub(crate) fn new(kind: Kind, name: String) -> Self {
        Self { kind, name: name.into(), number: 0, born: None, tallies: Vec::new() }
    }

    pub(crate) fn advance(&mut self, now: Millis) {
        self.tallies.iter_mut().for_each(|tally| tally.advance(now));
    }

    /// Notes what the store has yet to hear of. `amount` gives it for each tally.
    pub(crate) fn spend(&mut self, at: Millis, amount: impl Fn(&Tally) -> i64) {
        for tally in &mut self.tallies {
            tally.add(at, amount(tally), Some(self.number + 1));
        }
    }

    pub(crate) fn has_news(&self) -> bool {
        self.tallies.iter().any(Tally::has_news)
    }

    /// True if nothing of ours still counts.
    pub(crate) fn is_empty(&self) -> bool {
        self.tallies.iter().all(Tally::is_empty)
    }

    /// The report, with a counter for each tally.
    pub(crate) fn report(&mut self, now: Millis) -> Scope {
        self.number += 1;
        Scope {
            kind: self.kind,
            name: self.name.clone(),
            number: self.number,
            born: self.born.filter(|_| !self.is_empty()),
            calls: 0,
            max_calls: None,
            paused_until: None,
            counters: self.tallies.iter().map(|tally| tally.report(now)).collect(),
        }
    }

    /// Takes in the answer to `scope`, which was at `index` in its exchange.
    pub(crate) fn confirm(&mut self, (index, scope): (usize, &Scope), answer: &Answer) {
        if answer.lost.contains(&index) {
            self.born = None;
            self.tallies.iter_mut().for_each(|tally| tally.retell(self.number + 1));
        }
        let Some(standing) = answer.scopes.get(index) else { return };
        self.born = Some(standing.born);
        for (counter, reading) in scope.counters.iter().zip(&standing.counters) {
            let Some(tally) = self.tallies.iter_mut().find(|it| it.id == counter.id) else {
                continue;
            };
            tally.confirm(scope.number, reading, answer.now);
            let booked = counter.claims.iter().take(answer.granted).map(|weight| weight[0]);
            tally.add(answer.now, booked.sum::<f64>() as i64, None);
        }
    }
}
