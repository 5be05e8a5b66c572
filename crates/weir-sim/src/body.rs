//! The body of the simulator's responses.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{fmt, io};

use bytes::Bytes;
use http_body::{Frame, SizeHint};
use tokio::time::{Instant, Sleep};

use crate::Outcome;
use crate::api::{Answer, Event, Format};
use crate::fault::Ending;
use crate::state::Shared;
use crate::ticket::Ticket;

/// A response body: JSON in one piece, or an event stream with one event in each frame.
pub struct SimBody(Content);

enum Content {
    Whole(Bytes),
    Stream(Box<Stream>),
}

pub(crate) struct Stream {
    /// Gone once the call has ended.
    ticket: Option<Ticket>,
    /// Events that are ready to be sent.
    ready: VecDeque<Event>,
    /// None for a plain answer that a fault breaks off.
    generation: Option<Generation>,
    tail: Tail,
}

/// An answer whose tokens come one at a time.
pub(crate) struct Generation {
    format: Format,
    answer: Answer,
    /// Whether the caller asked for usage.
    usage: bool,
    sent: u64,
    /// When the last token was due, or the stream opened.
    last_due: Instant,
    /// When the next token is due, once that has been decided.
    due: Option<Instant>,
    timer: Pin<Box<Sleep>>,
}

/// What comes next once the content is out.
#[derive(Clone, Copy)]
enum Tail {
    /// The events that end a stream well.
    Closing,
    /// The last events are ready, and the call ends with the last of them.
    Last(Outcome),
    /// Lets a server flush the content, which it would discard on meeting an error.
    Flush,
    Broken(Ending),
}

pub(crate) fn reset() -> io::Error {
    io::Error::new(io::ErrorKind::ConnectionReset, "connection reset by the simulator")
}

impl Tail {
    fn broken(ending: Ending) -> Self {
        if ending == Ending::Reset { Self::Flush } else { Self::Broken(ending) }
    }
}

impl Generation {
    pub(crate) fn new(format: Format, answer: Answer, usage: bool, opened: Instant) -> Self {
        let timer = Box::pin(tokio::time::sleep_until(opened));
        Self { format, answer, usage, sent: 0, last_due: opened, due: None, timer }
    }

    /// Adds the events of the next token to `ready`, when it is due.
    fn poll_token(
        &mut self,
        cx: &mut Context<'_>,
        shared: &Shared,
        ready: &mut VecDeque<Event>,
    ) -> Poll<()> {
        let next = || self.last_due + shared.in_batch(shared.settings.per_token);
        let due = *self.due.get_or_insert_with(next);
        if due > Instant::now() {
            self.timer.as_mut().reset(due);
            ready!(self.timer.as_mut().poll(cx));
        }
        self.last_due = due;
        self.due = None;
        self.format.token(&self.answer, self.sent, ready);
        self.sent += 1;
        Poll::Ready(())
    }
}

impl Stream {
    pub(crate) fn new(ticket: Ticket, generation: Generation, ending: Option<Ending>) -> Self {
        Self {
            ticket: Some(ticket),
            ready: [generation.format.opening(&generation.answer)].into(),
            generation: Some(generation),
            tail: ending.map_or(Tail::Closing, Tail::broken),
        }
    }

    pub(crate) fn half_of(ticket: Ticket, json: &Bytes, ending: Ending) -> Self {
        let half = Event { bytes: json.slice(..json.len() / 2), states_usage: false };
        let tail = Tail::broken(ending);
        Self { ticket: Some(ticket), ready: [half].into(), generation: None, tail }
    }

    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<io::Result<Bytes>>> {
        loop {
            let Some(ticket) = &self.ticket else { return Poll::Ready(None) };
            if let Some(event) = self.ready.pop_front() {
                if let Some(generation) = self.generation.as_ref().filter(|_| event.states_usage) {
                    ticket.report(generation.answer.size);
                }
                if let Tail::Last(outcome) = self.tail
                    && self.ready.is_empty()
                {
                    self.end(outcome);
                }
                return Poll::Ready(Some(Ok(event.bytes)));
            }
            match (self.tail, &mut self.generation) {
                (_, Some(generation)) if generation.sent < generation.answer.size.output => {
                    ready!(generation.poll_token(cx, &ticket.shared, &mut self.ready));
                }
                (Tail::Closing, Some(Generation { format, answer, usage, .. })) => {
                    format.closing(answer, *usage, &mut self.ready);
                    self.tail = Tail::Last(Outcome::Succeeded);
                }
                (Tail::Broken(Ending::ErrorEvent), Some(Generation { format, answer, .. })) => {
                    self.ready.push_back(format.error_event(answer));
                    self.tail = Tail::Last(Outcome::Failed);
                }
                (Tail::Flush, _) => {
                    self.tail = Tail::Broken(Ending::Reset);
                    cx.waker().wake_by_ref();
                    return Poll::Pending;
                }
                (Tail::Broken(Ending::Stall), _) => return Poll::Pending,
                (Tail::Broken(Ending::Reset), _) => {
                    self.end(Outcome::Failed);
                    return Poll::Ready(Some(Err(reset())));
                }
                // The body ends cleanly, with no last event.
                _ => self.end(Outcome::Failed),
            }
        }
    }

    fn end(&mut self, outcome: Outcome) {
        if let Some(ticket) = self.ticket.take() {
            ticket.end(outcome);
        }
    }
}

impl SimBody {
    pub(crate) fn whole(bytes: Bytes) -> Self {
        Self(Content::Whole(bytes))
    }
}

impl From<Stream> for SimBody {
    fn from(stream: Stream) -> Self {
        Self(Content::Stream(Box::new(stream)))
    }
}

impl http_body::Body for SimBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        match &mut self.0 {
            Content::Whole(bytes) if bytes.is_empty() => Poll::Ready(None),
            Content::Whole(bytes) => Poll::Ready(Some(Ok(Frame::data(std::mem::take(bytes))))),
            Content::Stream(stream) => stream.poll_next(cx).map_ok(Frame::data),
        }
    }

    fn is_end_stream(&self) -> bool {
        matches!(&self.0, Content::Whole(bytes) if bytes.is_empty())
    }

    fn size_hint(&self) -> SizeHint {
        match &self.0 {
            Content::Whole(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Content::Stream(_) => SizeHint::new(),
        }
    }
}

impl fmt::Debug for SimBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SimBody").finish_non_exhaustive()
    }
}
