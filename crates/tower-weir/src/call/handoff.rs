//! Carrying a call across a foreign layer.
//!
//! A chain cannot see what is below its wire. It may be the HTTP client, or a foreign layer with
//! more of our layers below it, or a handler that forwards the request through another stack. So
//! the wire counts the request as sent, and leaves a [`Handoff`] for any chain that receives it.
//! Such a chain takes that count back, since its own wire will know better, and continues the call.
//!
//! The wire owns the handoff until the response arrives. A request that is kept for longer than
//! that starts a call of its own, and has none of the old call's deadline or payer.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::time::Duration;

use super::extensions::{Deadline, Priority};
use super::payer::Payer;
use super::state::CallState;
use super::tenant::Standing;
use super::terms::Terms;
use super::urgency::Urgency;

/// The request counts as sent, for want of better knowledge.
const PRESUMED_SENT: u8 = 0;
/// The user's layers have passed the request on, so a refusal of theirs came after it was sent.
const PASSED_ON: u8 = 1;
/// The request did not leave here.
const NOT_SENT: u8 = 2;

/// What a chain tells the chains below it about one attempt.
pub(super) struct Handoff {
    pub(super) state: Arc<CallState>,
    pub(super) payer: Option<Arc<dyn Payer>>,
    pub(super) standing: Option<Standing>,
    pub(super) urgency: Urgency,
    /// `urgency` has these in it already. If they differ further down, the foreign layer set them.
    pub(super) stated: StatedUrgency,
    pub(super) max_wait: Option<Duration>,
    pub(super) waited: Duration,
    pub(super) terms: Terms,
    pub(super) progress: Progress,
}

/// The priority and the deadline in a request's extensions.
#[derive(Clone, Copy, Default)]
pub(super) struct StatedUrgency {
    pub(super) priority: Option<Priority>,
    pub(super) deadline: Option<Deadline>,
}

impl StatedUrgency {
    pub(super) fn of(extensions: &http::Extensions) -> Self {
        Self { priority: extensions.get().copied(), deadline: extensions.get().copied() }
    }

    /// Leaves out what was there `before`.
    pub(super) fn changed_since(self, before: Self) -> Self {
        Self {
            priority: self.priority.filter(|_| self.priority != before.priority),
            deadline: self.deadline.filter(|_| self.deadline != before.deadline),
        }
    }
}

/// How far the request has got. It starts as [`PRESUMED_SENT`].
#[derive(Default)]
pub(super) struct Progress(AtomicU8);

impl Handoff {
    /// Takes back the count of the send. Returns false if that has been done already.
    pub(super) fn retract_send(&self) -> bool {
        let was_counted = self.progress.0.swap(NOT_SENT, Relaxed) != NOT_SENT;
        if was_counted {
            self.state.uncount_send();
        }
        was_counted
    }

    /// A user's layer has refused the call, so it was not sent, unless that layer passed it on.
    pub(super) fn refused(&self) {
        if self.progress.0.load(Relaxed) == PRESUMED_SENT {
            self.retract_send();
        }
    }

    /// The request has got past the user's layers.
    pub(super) fn confirm_send(&self) {
        _ = self.progress.0.compare_exchange(PRESUMED_SENT, PASSED_ON, Relaxed, Relaxed);
    }

    /// True if the chain that made this handoff must pay for the attempt.
    pub(super) fn is_sent(&self) -> bool {
        self.progress.0.load(Relaxed) != NOT_SENT
    }
}
