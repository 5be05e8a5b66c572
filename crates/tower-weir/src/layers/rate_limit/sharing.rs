//! Joins a lane's queue to its exchanges with the store: the calls at the front become claims, and
//! those that the store grants get their permits.

use std::sync::Arc;

use super::lane::{Booked, Lane, Permit, State};
use crate::fleet::protocol::{Answer, Exchange};
use crate::fleet::{Asked, Claim, Member, Step, Waiting};

/// The most waiting calls that the store leaves room for, ahead of a lower priority elsewhere.
/// Counting more would take time, and the lane speaks again long before so many have gone.
const LARGEST_BACKLOG: usize = 1024;

impl Member for Lane {
    type Asked = Asked;

    fn prepare(&self) -> Step<Asked> {
        self.update(|State { admission, fleet, .. }, now| {
            let Some(fleet) = fleet else { return Step::Stop };
            if fleet.is_degraded() {
                self.queue.wake();
            }
            let claims = self.queue.front(fleet.batch()).into_iter().map(|call| {
                let share = self.common.settings.share_for(call.rank.priority());
                Claim { rank: call.rank, candidate: admission.candidate(&call.need, share, now) }
            });
            let backlog = self.queue.front_len(LARGEST_BACKLOG);
            fleet.prepare(admission, Waiting { first: claims.collect(), backlog }, now)
        })
    }

    fn receive(self: &Arc<Self>, exchange: &Exchange, asked: Asked, answer: Option<Answer>) {
        let granted = self.release(|State { admission, fleet, .. }, now| {
            let Some(fleet) = fleet else { return Vec::new() };
            fleet.receive(admission, exchange, &asked, answer, |rank| self.queue.take(rank), now)
        });
        // The permit of a caller that has just left takes the lane's lock as it is dropped.
        for (waiter, call) in granted {
            let booked = Booked { booking: call.booking, receipt: Some(call.receipt) };
            let permit = Permit::new(self.clone(), booked, waiter.need().request.clone());
            waiter.decide(Ok(permit));
        }
    }
}
