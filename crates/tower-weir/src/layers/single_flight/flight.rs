//! One upstream call, and the seats of the callers that share it.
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

use super::tape::Tape;
use super::wakers::Wakers;
use crate::body::{BodyError, BodyErrorKind, Polled};
use crate::call::CallState;
use crate::call::{Reply, SharedError, SharedUrgency};
use crate::provider::{Ending, Verdict};
use crate::support::store::Identity;

pub(super) type Table = DashMap<Identity, Weak<Flight>>;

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
    /// Passing a body on, until the flag says that the call is over.
    Streaming(Parts, Tape, Arc<AtomicBool>),
    /// The response is in memory.
    Whole(Parts, Bytes, Ending),
    /// The error is for whoever comes first.
    Failed(SharedError),
    /// A layer below refused the first caller, which says nothing about the others.
    Refused(Option<Reply>),
}

/// What a caller gets when the flight has its headers.
pub(super) enum Landing {
    Reply(Reply),
    /// The body is to be read from the [`Seat`].
    Stream(Parts),
    Failed(SharedError),
    /// The flight came to nothing for this caller, who should start again.
    Diverted,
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
    pub(super) fn is_boarding(&self) -> bool {
        match &*self.stage.lock() {
            Stage::Sending(_) => true,
            Stage::Streaming(_, tape, is_over) => tape.has_start() && !is_over.load(Relaxed),
            Stage::Whole(..) | Stage::Failed(..) | Stage::Refused(_) => false,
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
            return Stage::Whole(reply.head, body, ending);
        }
        let is_over = Arc::new(AtomicBool::new(false));
        let flag = is_over.clone();
        reply.on_end(move |_| flag.store(true, Relaxed));
        let (head, body) = reply.into_response().into_parts();
        Stage::Streaming(head, Tape::new(body, self.max_buffer_bytes), is_over)
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        self.table.remove_if(&self.identity, |_, flight| std::ptr::eq(flight.as_ptr(), self));
    }
}

/// One caller's place on a flight, and then the body of its response.
pub(super) struct Seat {
    pub(super) flight: Arc<Flight>,
    pub(super) is_first: bool,
    slot: usize,
    /// How much of the stream this caller has had, or `None` once it has had the last of it.
    offset: Option<u64>,
}

impl Seat {
    pub(super) fn new(flight: Arc<Flight>, is_first: bool) -> Self {
        Self { slot: flight.wakers.add(), flight, is_first, offset: Some(0) }
    }

    pub(super) fn poll_landing(&self, cx: &mut Context<'_>) -> Poll<Landing> {
        let mut stage = self.flight.stage.lock();
        if matches!(*stage, Stage::Sending(_))
            // If the attempt panics, this is left in its place, and the others start again.
            && let Stage::Sending(mut attempt) = std::mem::replace(&mut *stage, Stage::Refused(None))
        {
            *stage = match self.drive(cx, |cx| attempt.as_mut().poll(cx)) {
                // Nobody else is aboard, and nobody boards for an answer that has ended.
                Poll::Ready(Ok(reply))
                    if reply.as_whole().is_some()
                        && Arc::strong_count(&self.flight) == 1
                        && self.is_first =>
                {
                    return Poll::Ready(Landing::Reply(reply));
                }
                Poll::Ready(result) => self.flight.stage_after(result),
                Poll::Pending => Stage::Sending(attempt),
            };
        }
        Poll::Ready(match &mut *stage {
            Stage::Sending(_) => return Poll::Pending,
            Stage::Streaming(head, ..) => Landing::Stream(head.clone()),
            Stage::Whole(head, body, ending) => {
                Landing::Reply(Reply::whole(head.clone(), body.clone(), ending.clone()))
            }
            Stage::Failed(error) => Landing::Failed(error.take_share()),
            Stage::Refused(reply) => {
                reply.take_if(|_| self.is_first).map_or(Landing::Diverted, Landing::Reply)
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
        let Stage::Streaming(_, tape, _) = &mut *self.flight.stage.lock() else {
            return Poll::Ready(Some(Err(BodyErrorKind::Truncated.into())));
        };
        loop {
            match tape.read(offset) {
                Some(polled) => return Poll::Ready(polled),
                None => ready!(self.drive(cx, |cx| tape.poll_more(cx))),
            }
        }
    }

    fn with_tape<T>(&self, read: impl FnOnce(&Tape, u64) -> T) -> Option<T> {
        let Stage::Streaming(_, tape, _) = &*self.flight.stage.lock() else { return None };
        Some(read(tape, self.offset?))
    }
}

impl http_body::Body for Seat {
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
        self.with_tape(Tape::is_finished_at).unwrap_or(true)
    }

    fn size_hint(&self) -> SizeHint {
        let left = self.with_tape(|tape, offset| tape.len?.checked_sub(offset));
        left.flatten().map_or_else(SizeHint::default, SizeHint::with_exact)
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.flight.wakers.remove(self.slot);
        if std::thread::panicking() {
            self.flight.wakers.wake_all_but(None);
        }
    }
}
