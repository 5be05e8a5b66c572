//! Following an attempt that a budget has let go, and paying for it.

use tokio::time::Instant;

use super::owners::Holds;
use super::quote::Quote;
use super::quotes::Quotes;
use super::unsent::UnsentCall;
use crate::call::{Call, SendWatch};
use crate::provider::Ending;

/// Dropping it pays for the attempt, and frees what was held.
pub(super) struct Reservation {
    holds: Holds,
    quotes: Quotes,
    send: SendWatch,
    began: Instant,
    /// What the attempt has cost, once its response has ended.
    cost: Option<u64>,
}

impl Reservation {
    pub(super) fn new(holds: Holds, quotes: Quotes, call: &Call) -> Self {
        let send = SendWatch::start(&call.state);
        Self { holds, quotes, send, began: Instant::now(), cost: None }
    }

    /// What counts the attempt among its tenant's unsent calls, if anything does.
    pub(super) fn take_unsent(&mut self) -> Option<UnsentCall> {
        self.holds.unsent.take()
    }

    pub(super) fn settle(mut self, ending: &Ending) {
        self.cost = self.quotes.taken().map(|quote| quote.settle(ending, self.began));
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if self.send.is_sent() {
            let unanswered = || self.quotes.taken().map_or(0, Quote::cost_without_answer);
            self.holds.pay(self.cost.unwrap_or_else(unanswered));
        }
    }
}
