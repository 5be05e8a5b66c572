//! Joins a lane's queue to its exchanges with the store: the calls at the front become claims, and
//! those that the store grants get their permits.

use std::sync::Arc;

use super::lane::{Booked, Lane, Permit, State};
use super::line::Place;
use crate::admission::Demand;
use crate::fleet::protocol::{Answer, Exchange};
use crate::fleet::{Asked, Member, Step, Waiting};
use crate::support::clock::Time;
use crate::wait::{self, Waiter};

/// The most waiting calls that the store leaves room for, ahead of a lower priority elsewhere.
/// Counting more would take time, and the lane speaks again long before so many have gone.
const LARGEST_BACKLOG: usize = 1024;

impl Member for Lane {
    type Asked = Asked;

    fn prepare(&self) -> Step<Asked> {
        self.update(|state, now| {
            let Some(fleet) = &state.fleet else { return Step::Stop };
            if fleet.is_degraded() {
                self.queue.wake();
                state.groups.wake();
            }
            let waiting = self.waiting(state, fleet.batch(), now);
            let State { admission, fleet, .. } = state;
            fleet.as_mut().map_or(Step::Stop, |fleet| fleet.prepare(admission, waiting, now))
        })
    }

    fn receive(self: &Arc<Self>, exchange: &Exchange, asked: Asked, answer: Option<Answer>) {
        let granted = self.release(|State { admission, fleet, groups, .. }, now| {
            let Some(fleet) = fleet else { return Vec::new() };
            let take = |rank| match self.queue.take(rank) {
                Some(waiter) => Some(Recipient::Own(waiter)),
                None => groups.take(rank).map(Recipient::InGroup),
            };
            fleet.receive(admission, exchange, &asked, answer, take, now)
        });
        // The permit of a caller that has just left takes the lane's lock as it is dropped.
        for (recipient, call) in granted {
            let booked = Booked { booking: call.booking, receipt: Some(call.receipt) };
            match recipient {
                Recipient::Own(waiter) => {
                    let permit = Permit::new(self.clone(), booked, waiter.need().request.clone());
                    wait::deliver(&**self, waiter, permit);
                }
                Recipient::InGroup(place) => {
                    let permit = Permit::new(self.clone(), booked, place.demand.request);
                    if let Some(queue) = place.queue.upgrade() {
                        queue.deliver(place.rank, permit);
                    }
                }
            }
        }
    }
}

/// Where a call that has been granted is waiting.
enum Recipient {
    Own(Waiter<Demand, Permit>),
    InGroup(Place<Permit>),
}

impl Lane {
    /// The calls to claim for. A group claims for one at a time, as its next may go elsewhere.
    fn waiting(&self, state: &State, batch: usize, now: Time) -> Waiting {
        let own = self.queue.front(batch);
        let own = own.iter().take_while(|call| !state.groups.has_ahead_of(call.rank));
        let first: Vec<_> = own.map(|call| self.claim(state, &call.need, call.rank, now)).collect();
        match state.groups.first().filter(|_| first.is_empty()) {
            Some(it) => {
                Waiting { first: vec![self.claim(state, &it.demand, it.rank, now)], backlog: 1 }
            }
            None => Waiting { first, backlog: self.queue.front_len(LARGEST_BACKLOG) },
        }
    }
}
