//! Following an attempt that a budget has let go, and paying for it.

use tokio::time::Instant;

use super::owners::Holds;
use super::quote::Quote;
use super::unsent::UnsentCall;
use crate::call::{Call, SendWatch};
use crate::provider::Ending;

/// Dropping it pays for the attempt, and frees what was held.
pub(super) struct Reservation {
    holds: Holds,
    quote: Quote,
    send: SendWatch,
    began: Instant,
    /// What the attempt has cost, once its response has ended.
    cost: Option<u64>,
}

impl Reservation {
    pub(super) fn new(holds: Holds, quote: Quote, call: &Call) -> Self {
        let send = SendWatch::start(&call.state);
        Self { holds, quote, send, began: Instant::now(), cost: None }
    }

    /// What counts the attempt among its tenant's unsent calls, if anything does.
    pub(super) fn take_unsent(&mut self) -> Option<UnsentCall> {
        self.holds.unsent.take()
    }

    pub(super) fn settle(mut self, ending: &Ending) {
        self.cost = Some(self.quote.settle(ending, self.began));
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if self.send.is_sent() {
            self.holds.pay(self.cost.unwrap_or_else(|| self.quote.cost_without_answer()));
        }
    }
}
