//! One upstream call, and the subscriptions of the callers that share it.
//!
//! No task drives a flight. Whichever caller is polled does, and the last to leave drops it.

use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use dashmap::DashMap;
use futures_util::future::BoxFuture;
use futures_util::task::waker_ref;
use http::response::Parts;
use http_body::SizeHint;
use parking_lot::Mutex;

use super::replay::ReplayBuffer;
use super::wakers::Wakers;
use crate::body::{BodyError, BodyErrorKind, Polled};
use crate::call::{CallState, Reply, SharedError, SharedUrgency};
use crate::provider::{Ending, Verdict};
use crate::support::store::Identity;

/// The flights that are under way. Each removes itself when it is dropped.
pub(super) type Table = DashMap<Identity, Weak<Flight>, foldhash::fast::RandomState>;

pub(super) type Attempt = BoxFuture<'static, Result<Reply, SharedError>>;

pub(super) struct Flight {
    /// The first caller's.
    pub(super) state: Arc<CallState>,
    pub(super) callers: Arc<SharedUrgency>,
    stage: Mutex<Stage>,
    wakers: Arc<Wakers>,
    max_buffer_bytes: usize,
    identity: Identity,
    table: Arc<Table>,
}

enum Stage {
    /// Waiting for the headers.
    Sending(Attempt),
    /// Passing a body on. The call may be over before its body is.
    Streaming { head: Parts, buffer: ReplayBuffer, is_over: Arc<AtomicBool> },
    /// The response is in memory.
    Whole { head: Parts, body: Bytes, ending: Ending },
    /// The error is for whoever comes first.
    Failed(SharedError),
    /// A layer below refused the first caller, which says nothing about the others.
    Refused(Option<Reply>),
}

/// What a caller gets when the flight has its headers.
pub(super) enum Answer {
    Reply(Reply),
    /// The body is to be read from the [`Subscription`].
    Stream(Parts),
    Failed(SharedError),
    /// The flight came to nothing for this caller, who should start again.
    StartOver,
}

impl Flight {
    pub(super) fn new(
        attempt: Attempt,
        state: Arc<CallState>,
        callers: Arc<SharedUrgency>,
        identity: Identity,
        table: Arc<Table>,
        max_buffer_bytes: usize,
    ) -> Self {
        let stage = Mutex::new(Stage::Sending(attempt));
        Self { state, callers, stage, wakers: Arc::default(), max_buffer_bytes, identity, table }
    }

    /// True if a new caller could still have the whole answer, and it would not be an old one.
    pub(super) fn can_be_joined(&self) -> bool {
        match &*self.stage.lock() {
            Stage::Sending(_) => true,
            Stage::Streaming { buffer, is_over, .. } => {
                buffer.has_start() && !is_over.load(Relaxed)
            }
            Stage::Whole { .. } | Stage::Failed(..) | Stage::Refused(_) => false,
        }
    }

    fn stage_after(&self, result: Result<Reply, SharedError>) -> Stage {
        let mut reply = match result {
            Ok(reply) if reply.verdict() == Verdict::Refused => return Stage::Refused(Some(reply)),
            Ok(reply) => reply,
            Err(error) => return Stage::Failed(error),
        };
        if let Some((body, ending)) = reply.as_whole() {
            let (body, ending) = (body.clone(), ending.clone());
            return Stage::Whole { head: reply.head, body, ending };
        }
        let is_over = Arc::new(AtomicBool::new(false));
        let flag = is_over.clone();
        reply.on_end(move |_| flag.store(true, Relaxed));
        let (head, body) = reply.into_response().into_parts();
        Stage::Streaming { head, buffer: ReplayBuffer::new(body, self.max_buffer_bytes), is_over }
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        self.table.remove_if(&self.identity, |_, flight| std::ptr::eq(flight.as_ptr(), self));
    }
}

/// One caller's share of a flight, and then the body of its response.
pub(super) struct Subscription {
    pub(super) flight: Arc<Flight>,
    pub(super) is_first: bool,
    slot: usize,
    /// How much of the stream this caller has had, or `None` once it has had the last of it.
    offset: Option<u64>,
}

impl Subscription {
    pub(super) fn new(flight: Arc<Flight>, is_first: bool) -> Self {
        Self { slot: flight.wakers.add(), flight, is_first, offset: Some(0) }
    }

    pub(super) fn poll_answer(&self, cx: &mut Context<'_>) -> Poll<Answer> {
        let mut stage = self.flight.stage.lock();
        if matches!(*stage, Stage::Sending(_))
            // If the attempt panics, this is left in its place, and the others start again.
            && let Stage::Sending(mut attempt) = std::mem::replace(&mut *stage, Stage::Refused(None))
        {
            *stage = match self.drive(cx, |cx| attempt.as_mut().poll(cx)) {
                // There is no other caller, and none can join once the answer has ended.
                Poll::Ready(Ok(reply))
                    if reply.as_whole().is_some()
                        && Arc::strong_count(&self.flight) == 1
                        && self.is_first =>
                {
                    return Poll::Ready(Answer::Reply(reply));
                }
                Poll::Ready(result) => self.flight.stage_after(result),
                Poll::Pending => Stage::Sending(attempt),
            };
        }
        Poll::Ready(match &mut *stage {
            Stage::Sending(_) => return Poll::Pending,
            Stage::Streaming { head, .. } => Answer::Stream(head.clone()),
            Stage::Whole { head, body, ending } => {
                Answer::Reply(Reply::whole(head.clone(), body.clone(), ending.clone()))
            }
            Stage::Failed(error) => Answer::Failed(error.take_share()),
            Stage::Refused(reply) => {
                reply.take_if(|_| self.is_first).map_or(Answer::StartOver, Answer::Reply)
            }
        })
    }

    /// Polls on behalf of all callers.
    fn drive<T>(
        &self,
        cx: &mut Context<'_>,
        poll: impl FnOnce(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        let wakers = &self.flight.wakers;
        wakers.register(self.slot, cx.waker());
        let output = ready!(poll(&mut Context::from_waker(&waker_ref(wakers))));
        wakers.wake_all_but(Some(self.slot));
        Poll::Ready(output)
    }

    fn poll_at(&self, offset: u64, cx: &mut Context<'_>) -> Poll<Polled> {
        let Stage::Streaming { buffer, .. } = &mut *self.flight.stage.lock() else {
            return Poll::Ready(Some(Err(BodyErrorKind::Truncated.into())));
        };
        loop {
            match buffer.read(offset) {
                Some(polled) => return Poll::Ready(polled),
                None => ready!(self.drive(cx, |cx| buffer.poll_more(cx))),
            }
        }
    }

    fn with_buffer<T>(&self, read: impl FnOnce(&ReplayBuffer, u64) -> T) -> Option<T> {
        let Stage::Streaming { buffer, .. } = &*self.flight.stage.lock() else { return None };
        Some(read(buffer, self.offset?))
    }
}

impl http_body::Body for Subscription {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Polled> {
        let Some(offset) = self.offset else { return Poll::Ready(None) };
        let polled = ready!(self.poll_at(offset, cx));
        let data = polled.as_ref().and_then(|result| result.as_ref().ok()?.data_ref());
        self.offset = data.map(|data| offset + data.len() as u64);
        Poll::Ready(polled)
    }

    fn is_end_stream(&self) -> bool {
        self.with_buffer(ReplayBuffer::is_finished_at).unwrap_or(true)
    }

    fn size_hint(&self) -> SizeHint {
        let left = self.with_buffer(|buffer, offset| buffer.len?.checked_sub(offset));
        left.flatten().map_or_else(SizeHint::default, SizeHint::with_exact)
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.flight.wakers.remove(self.slot);
        if std::thread::panicking() {
            self.flight.wakers.wake_all_but(None);
        }
    }
}
