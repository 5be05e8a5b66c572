//! A call that waits in a batch, and the channel on which its caller gets the result.
//!
//! The batch holds a copy of the call. The caller keeps the original, so it can always send that by
//! itself: when the batch cannot be split, or when nobody else has joined.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::future::{BoxFuture, Fuse, Shared, select};
use futures_util::{FutureExt, TryFutureExt};
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::queued::QueuedBatch;
use crate::call::{Call, Handler, InnerError, Next, Reply, SharedError};
use crate::provider::Inputs;
use crate::support::backlog::Place;

pub(super) struct PendingCall {
    /// A copy of the caller's, on its state.
    pub(super) call: Call,
    pub(super) inputs: Inputs,
    pub(super) next: Next<SharedError>,
    /// When it has waited long enough for others.
    pub(super) due: Instant,
    pub(super) caller: mpsc::UnboundedSender<Update>,
    _place: Place,
}

/// A merged call, until it has its headers. Whichever caller is polled drives it, since some clients
/// can send only from within a caller's future, and the last to leave drops it.
pub(super) type Sending = Shared<BoxFuture<'static, ()>>;

/// What a batch tells each of its callers.
pub(super) enum Update {
    Launched(Sending),
    Ended(Box<CallResult>),
}

/// What a caller gets out of its batch.
pub(super) enum CallResult {
    Reply(Reply),
    /// Only one caller can have the error itself.
    Failed(SharedError),
    /// Nothing: the caller is to send its call by itself.
    Alone(Option<QueuedBatch>),
}

/// The caller's end of a [`PendingCall`]. Dropping it leaves the batch.
pub(super) struct ResultReceiver {
    updates: mpsc::UnboundedReceiver<Update>,
    sending: Option<Sending>,
}

impl PendingCall {
    pub(super) fn new<E: InnerError>(
        call: &Call,
        inputs: Inputs,
        next: &Next<E>,
        due: Instant,
        place: Place,
    ) -> (Self, ResultReceiver) {
        let (caller, updates) = mpsc::unbounded_channel();
        let call = call.derive(call.head.clone(), call.body().cloned().unwrap_or_default());
        let next = Arc::new(Erased(next.clone()));
        (
            Self { call, inputs, next, due, caller, _place: place },
            ResultReceiver { updates, sending: None },
        )
    }

    pub(super) fn tokens(&self) -> u64 {
        self.call.summary().input.max(1)
    }

    /// Lets go of the caller's payer first, so that its call can be settled when it ends.
    pub(super) fn give(self, share: CallResult) {
        drop(self.call);
        _ = self.caller.send(Update::Ended(Box::new(share)));
    }
}

impl ResultReceiver {
    /// `None` if the deadline comes first.
    pub(super) async fn wait(mut self, call: &Call) -> Option<CallResult> {
        let (urgency, sends) = (&call.urgency, call.state.send_count());
        let priority = urgency.priority();
        // One who shares this call and is more urgent must not wait at the batch's priority.
        let made_urgent = pin!(async {
            while let Some(raised) = urgency.raised() {
                if urgency.priority() > priority && !call.state.is_sent_since(sends) {
                    return CallResult::Alone(None);
                }
                raised.await;
            }
            std::future::pending().await
        });
        let share = select(made_urgent, poll_fn(|cx| self.poll_result(cx)));
        Some(urgency.before_deadline(share).await?.factor_first().0)
    }

    fn poll_result(&mut self, cx: &mut Context<'_>) -> Poll<CallResult> {
        loop {
            self.sending.take_if(|sending| sending.poll_unpin(cx).is_ready());
            match ready!(self.updates.poll_recv(cx)) {
                Some(Update::Launched(sending)) => self.sending = Some(sending),
                Some(Update::Ended(share)) => return Poll::Ready(*share),
                // The batch has panicked, or the runtime that gathered it has shut down.
                None => return Poll::Ready(CallResult::Alone(None)),
            }
        }
    }
}

/// Sends `call`, and tells of each attempt as it leaves the queues below. The first drops `queued`.
pub(super) async fn send<E>(
    call: &mut Call,
    next: &dyn Handler<E>,
    queued: Option<QueuedBatch>,
    mut on_attempt: impl FnMut(),
) -> Result<Reply, E> {
    let state = call.state.clone();
    let mut told = state.attempts();
    call.head.extensions.insert(Batched);
    let mut queued =
        pin!(queued.map_or_else(Fuse::terminated, |queued| queued.answer_checks().fuse()));
    let mut sending = next.call(call);
    let result = poll_fn(move |cx| {
        let result = sending.as_mut().poll(cx);
        while told < state.attempts() {
            told += 1;
            queued.set(Fuse::terminated());
            on_attempt();
        }
        _ = queued.as_mut().poll(cx);
        result
    })
    .await;
    call.head.extensions.remove::<Batched>();
    result
}

/// A request extension. In a stack that has the layer twice, a batch must not wait for itself.
#[derive(Clone)]
pub(super) struct Batched;

/// The rest of a chain with its error type erased, since callers of any type share the table.
struct Erased<E>(Next<E>);

impl<E: InnerError> Handler<SharedError> for Erased<E> {
    fn call<'a>(&'a self, call: &'a mut Call) -> BoxFuture<'a, Result<Reply, SharedError>> {
        Box::pin(self.0.call(call).map_err(SharedError::new))
    }
}
