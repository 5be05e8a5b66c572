//! A target's `response_timeout`: the limit on an attempt's wait for its first content.
//!
//! The wire keeps it, so that it starts only when the request is sent, and so that the layers above
//! see a timeout like any other, whichever of them there are.

use std::sync::Arc;
use std::time::Duration;

use humantime::format_duration;
use tokio::time::Instant;

use crate::call::handoff::Handoff;
use crate::call::reply::{OPENING_BYTES, Refusal, RefusalKind, Reply};
use crate::support::clock::before;
use crate::support::delay::{Delay, Delays};

/// `None` for an attempt that has no such limit.
pub(super) struct FirstContent(Option<Box<Limit>>);

struct Limit {
    timeout: Duration,
    /// A wait for a connection of our own client puts this off.
    due: Instant,
    delays: Arc<Delays>,
    delayed_before: Duration,
    handoff: Arc<Handoff>,
}

impl FirstContent {
    pub(super) fn within(
        timeout: Option<Duration>,
        delays: Option<Arc<Delays>>,
        handoff: &Arc<Handoff>,
    ) -> Self {
        Self(timeout.zip(delays).map(|(timeout, delays)| {
            let (due, delayed_before) = (Instant::now() + timeout, delays.total(Delay::Departure));
            Box::new(Limit { timeout, due, delays, delayed_before, handoff: handoff.clone() })
        }))
    }

    /// When the time is up. A chain below a foreign layer keeps the limit itself, for each attempt.
    fn due(&self) -> Option<Instant> {
        let limit = self.0.as_ref().filter(|limit| limit.handoff.is_sent())?;
        Some(limit.due + limit.delays.total(Delay::Departure).saturating_sub(limit.delayed_before))
    }

    /// Waits for the head of the response. `None` if it does not come in time.
    pub(super) async fn response<F: Future + Unpin>(&self, mut sending: F) -> Option<F::Output> {
        loop {
            let response = before(self.due(), &mut sending).await;
            if response.is_some() || self.due().is_some_and(|due| due <= Instant::now()) {
                return response;
            }
        }
    }

    /// Holds the opening of `reply` until it has content or fails. Returns false if the time is up.
    pub(super) async fn comes_in(&self, reply: &mut Reply) -> bool {
        let Some(due) = self.due() else { return true };
        Box::pin(reply.hold_opening(due - Instant::now(), OPENING_BYTES)).await;
        Instant::now() < due || !reply.is_opening()
    }

    pub(super) fn refusal(&self) -> Refusal {
        let timeout =
            format_duration(self.0.as_ref().map(|limit| limit.timeout).unwrap_or_default());
        let message = format!("no content within the target's response_timeout of {timeout}");
        Refusal::new(RefusalKind::Timeout, message)
    }
}
