//! An attempt's hold on its budget.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::wallet::Aside;
use crate::admission::Sizes;
use crate::call::{Call, CallState, SendCount};
use crate::endpoint::Idle;
use crate::money::{Cost, Price};
use crate::provider::{Ending, Summary, Usage, Verdict};
use crate::support::clock::Time;

/// Dropping it pays for the attempt, and frees what was set aside.
pub(super) struct Hold {
    aside: Aside,
    /// What that is for.
    most: Usage,
    price: Price,
    sizes: Arc<Mutex<Sizes>>,
    request: Arc<Summary>,
    journey: Arc<CallState>,
    began: (SendCount, Instant),
    /// What is paid for if the request has left. With no answer, that is its input.
    usage: Usage,
}

impl Hold {
    pub(super) fn new(
        aside: Aside,
        most: Usage,
        (price, sizes): (Price, Arc<Mutex<Sizes>>),
        call: &Call,
    ) -> Self {
        let (request, journey) = (call.summary().clone(), call.state.clone());
        let (began, usage) = ((journey.send_count(), Instant::now()), Usage::new(request.input, 0));
        Self { aside, most, price, sizes, request, journey, began, usage }
    }

    pub(super) fn settle(mut self, ending: &Ending) {
        self.usage = ending.usage.unwrap_or_default();
        let Some(usage) = ending.usage else { return };
        if self.request.is_background && usage.is_estimated() {
            // It goes on without us, and its output is never seen.
            let output = usage.output_tokens().max(self.most.output_tokens());
            self.usage = Usage::new(usage.input_tokens(), output);
        } else if ending.verdict == Verdict::Success {
            let mut sizes = self.sizes.lock();
            sizes.learn_output(&self.request, usage.output_tokens(), self.began.1.elapsed());
            if !usage.is_estimated() {
                sizes.learn_input(&self.request, usage.input_tokens());
            }
        }
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let cost = self.price.of(&self.usage).filter(|_| self.journey.is_sent_since(self.began.0));
        self.aside.cost = cost.map_or(0, Cost::nanos);
    }
}

/// Sizes are soon learned again, so they can make way at any time.
impl Idle for Mutex<Sizes> {
    fn idle_since(&self, now: Time) -> Option<Time> {
        Some(now)
    }
}
