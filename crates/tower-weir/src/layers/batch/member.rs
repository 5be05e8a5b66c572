//! One caller's place in a batch.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::future::{BoxFuture, Fuse, Shared, select};
use futures_util::{FutureExt, TryFutureExt};
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::turn::Turn;
use crate::call::Call;
use crate::call::{Handler, InnerError, Next};
use crate::call::{Reply, SharedError};
use crate::provider::Inputs;
use crate::support::backlog::Place;

pub(super) struct Member {
    /// A copy of the caller's, on its state.
    pub(super) call: Call,
    pub(super) inputs: Inputs,
    pub(super) next: Next<SharedError>,
    /// When it has waited long enough for others.
    pub(super) due: Instant,
    pub(super) caller: mpsc::UnboundedSender<News>,
    _place: Place,
}

/// A merged call, until it has its headers. Whichever caller is polled drives it, since some clients
/// can send only from within a caller's future, and the last to leave drops it.
pub(super) type Sending = Shared<BoxFuture<'static, ()>>;

pub(super) enum News {
    Launched(Sending),
    Ended(Box<Share>),
}

/// What a caller gets out of its batch.
pub(super) enum Share {
    Reply(Reply),
    /// Only one caller can have the error itself.
    Failed(SharedError),
    /// Nothing: the caller is to send its call by itself.
    Alone(Option<Turn>),
}

/// The caller's end of a [`Member`]. Dropping it leaves the batch.
pub(super) struct Ticket {
    news: mpsc::UnboundedReceiver<News>,
    sending: Option<Sending>,
}

impl Member {
    pub(super) fn new<E: InnerError>(
        call: &Call,
        inputs: Inputs,
        next: &Next<E>,
        due: Instant,
        place: Place,
    ) -> (Self, Ticket) {
        let (caller, news) = mpsc::unbounded_channel();
        let call = call.derive(call.head.clone(), call.body().cloned().unwrap_or_default());
        let next = Arc::new(Erased(next.clone()));
        (Self { call, inputs, next, due, caller, _place: place }, Ticket { news, sending: None })
    }

    pub(super) fn tokens(&self) -> u64 {
        self.call.summary().input.max(1)
    }

    /// Lets go of the caller's account first, so that its call can be settled when it ends.
    pub(super) fn give(self, share: Share) {
        drop(self.call);
        _ = self.caller.send(News::Ended(Box::new(share)));
    }
}

impl Ticket {
    /// `None` if the deadline comes first.
    pub(super) async fn wait(mut self, call: &Call) -> Option<Share> {
        let (urgency, sends) = (&call.urgency, call.state.send_count());
        let priority = urgency.priority();
        // One who shares this call and is more urgent must not wait at the batch's priority.
        let outranked = pin!(async {
            while let Some(raised) = urgency.raised() {
                if urgency.priority() > priority && !call.state.is_sent_since(sends) {
                    return Share::Alone(None);
                }
                raised.await;
            }
            std::future::pending().await
        });
        let share = select(outranked, poll_fn(|cx| self.poll_share(cx)));
        Some(urgency.before_deadline(share).await?.factor_first().0)
    }

    fn poll_share(&mut self, cx: &mut Context<'_>) -> Poll<Share> {
        loop {
            self.sending.take_if(|sending| sending.poll_unpin(cx).is_ready());
            match ready!(self.news.poll_recv(cx)) {
                Some(News::Launched(sending)) => self.sending = Some(sending),
                Some(News::Ended(share)) => return Poll::Ready(*share),
                // The batch has panicked, or the runtime that gathered it has shut down.
                None => return Poll::Ready(Share::Alone(None)),
            }
        }
    }
}

/// Sends `call`, and tells of each attempt as it leaves the queues below. The first ends the `turn`.
pub(super) async fn send<E>(
    call: &mut Call,
    next: &dyn Handler<E>,
    turn: Option<Turn>,
    mut on_attempt: impl FnMut(),
) -> Result<Reply, E> {
    let state = call.state.clone();
    let mut told = state.attempts();
    call.head.extensions.insert(Batched);
    let mut turn = pin!(turn.map_or_else(Fuse::terminated, |turn| turn.keep().fuse()));
    let mut sending = next.call(call);
    let result = poll_fn(move |cx| {
        let result = sending.as_mut().poll(cx);
        while told < state.attempts() {
            told += 1;
            turn.set(Fuse::terminated());
            on_attempt();
        }
        _ = turn.as_mut().poll(cx);
        result
    })
    .await;
    call.head.extensions.remove::<Batched>();
    result
}

/// A request extension. In a stack that has the layer twice, a batch must not wait for itself.
#[derive(Clone)]
pub(super) struct Batched;

struct Erased<E>(Next<E>);

impl<E: InnerError> Handler<SharedError> for Erased<E> {
    fn call<'a>(&'a self, call: &'a mut Call) -> BoxFuture<'a, Result<Reply, SharedError>> {
        Box::pin(self.0.call(call).map_err(SharedError::new))
    }
}
