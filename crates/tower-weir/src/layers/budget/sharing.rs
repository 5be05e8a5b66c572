//! Joins a budget's queue to its exchanges with the store: the calls at the front become claims, and
//! those that the store grants get their holds.

use std::sync::Arc;

use super::budget::{Budget, Hold, Need, State, Tally};
use crate::fleet::protocol::{Answer, Exchange};
use crate::fleet::{Member, Step};
use crate::wait::{self, Queued};

impl Member for Budget {
    /// The calls that have been claimed for.
    type Asked = Vec<Queued<Need>>;

    fn prepare(&self) -> Step<Self::Asked> {
        let State { tally, held, .. } = &mut *self.state.lock();
        let Tally::Shared(shared) = tally else { return Step::Stop };
        if shared.is_degraded() {
            self.queue.wake();
        }
        let mut first = self.queue.front(shared.batch());
        match shared.prepare(*held, &amounts_of(&first), self.clock.now()) {
            Step::Ask(exchange, ()) => {
                first.truncate(exchange.claims);
                Step::Ask(exchange, first)
            }
            Step::Rest(time) => Step::Rest(time),
            Step::Stop => Step::Stop,
        }
    }

    fn receive(self: &Arc<Self>, exchange: &Exchange, claims: Self::Asked, answer: Option<Answer>) {
        let mut state = self.state.lock();
        let (State { tally, held, moved_at, .. }, now) = (&mut *state, self.clock.now());
        let Tally::Shared(shared) = tally else { return };
        let result = shared.receive(held, exchange, &amounts_of(&claims), answer, now);
        if result.granted > 0 {
            *moved_at = now;
        }
        drop(state);
        // The hold of a caller that has left takes the budget's lock as it is dropped.
        for call in claims.iter().take(result.granted) {
            let hold = Hold::new(self.clone(), call.need.amount);
            if let Some(waiter) = self.queue.take(call.rank) {
                wait::deliver(&**self, waiter, hold);
            }
        }
        self.queue.wake();
        self.on_answer.notify_waiters();
        self.raise(result.thresholds);
    }
}

fn amounts_of(calls: &[Queued<Need>]) -> Vec<u64> {
    calls.iter().map(|call| call.need.amount).collect()
}
