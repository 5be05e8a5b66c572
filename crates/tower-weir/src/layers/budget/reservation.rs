//! Following an attempt that a budget has let go, and paying for it.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::budget::Hold;
use crate::admission::Forecaster;
use crate::call::{Call, SendWatch};
use crate::endpoint::Idle;
use crate::money::{Cost, Price};
use crate::provider::{Ending, Summary, Usage, Verdict};
use crate::support::clock::Time;

/// What an attempt is expected to cost.
pub(super) struct Quote {
    /// The usage that it will hardly exceed.
    most: Usage,
    price: Price,
    /// What its real usage will teach.
    forecaster: Arc<Mutex<Forecaster>>,
}

impl Quote {
    pub(super) fn new(request: &Summary, price: Price, forecaster: Arc<Mutex<Forecaster>>) -> Self {
        let most = forecaster.lock().most(request);
        Self { most, price, forecaster }
    }

    /// What to hold for it, in billionths.
    pub(super) fn amount(&self) -> u64 {
        self.price.of(&self.most).map_or(0, Cost::nanos)
    }
}

/// Dropping it pays for the attempt, and frees what was held.
pub(super) struct Reservation {
    hold: Hold,
    quote: Quote,
    request: Arc<Summary>,
    send: SendWatch,
    began: Instant,
    /// What is paid for if the request has left. With no answer, that is its input.
    usage: Usage,
}

impl Reservation {
    pub(super) fn new(hold: Hold, quote: Quote, call: &Call) -> Self {
        let request = call.summary().clone();
        let (send, usage) = (SendWatch::start(&call.state), Usage::new(request.input, 0));
        Self { hold, quote, request, send, began: Instant::now(), usage }
    }

    pub(super) fn settle(mut self, ending: &Ending) {
        self.usage = ending.usage.unwrap_or_default();
        let Some(usage) = ending.usage else { return };
        if self.request.is_background && usage.is_estimated() {
            // It goes on without us, and its output is never seen.
            let output = usage.output_tokens().max(self.quote.most.output_tokens());
            self.usage = Usage::new(usage.input_tokens(), output);
        } else if ending.verdict == Verdict::Success {
            let mut forecaster = self.quote.forecaster.lock();
            forecaster.learn_output(&self.request, usage.output_tokens(), self.began.elapsed());
            if !usage.is_estimated() {
                forecaster.learn_input(&self.request, usage.input_tokens());
            }
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let cost = self.quote.price.of(&self.usage).filter(|_| self.send.is_sent());
        self.hold.cost = cost.map_or(0, Cost::nanos);
    }
}

/// Sizes are soon learned again, so they can make way at any time.
impl Idle for Mutex<Forecaster> {
    fn idle_since(&self, now: Time) -> Option<Time> {
        Some(now)
    }
}
