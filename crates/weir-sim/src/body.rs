//! The body of the simulator's responses.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{fmt, io};

use bytes::Bytes;
use http_body::{Frame, SizeHint};
use tokio::time::{Instant, Sleep};

use crate::Outcome;
use crate::api::chat::{self, Answer};
use crate::fault::Ending;
use crate::quota::Bill;
use crate::state::Ticket;

/// A response body: JSON in one piece, or an event stream with one event in each frame.
pub struct SimBody(Content);

enum Content {
    Whole(Bytes),
    Stream(Box<Stream>),
}

pub(crate) struct Stream {
    /// Gone once the call has ended.
    ticket: Option<Ticket>,
    opening: Option<Bytes>,
    tokens: Option<Generation>,
    tail: Tail,
}

struct Generation {
    answer: Answer,
    bill: Bill,
    sent: u64,
    timer: Pin<Box<Sleep>>,
}

/// What comes next once the content is out.
#[derive(Clone, Copy)]
enum Tail {
    Finish {
        usage: bool,
    },
    Usage,
    Done,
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

impl Stream {
    pub(crate) fn new(
        ticket: Ticket,
        bill: Bill,
        answer: Answer,
        usage: bool,
        ending: Option<Ending>,
    ) -> Self {
        let timer = Box::pin(tokio::time::sleep_until(ticket.shared.start));
        Self {
            ticket: Some(ticket),
            opening: Some(answer.opening()),
            tokens: Some(Generation { answer, bill, sent: 0, timer }),
            tail: ending.map_or(Tail::Finish { usage }, Tail::broken),
        }
    }

    pub(crate) fn half_of(ticket: Ticket, json: &Bytes, ending: Ending) -> Self {
        let opening = Some(json.slice(..json.len() / 2));
        Self { ticket: Some(ticket), opening, tokens: None, tail: Tail::broken(ending) }
    }

    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<io::Result<Bytes>>> {
        let Some(ticket) = &self.ticket else { return Poll::Ready(None) };
        if let Some(opening) = self.opening.take() {
            return Poll::Ready(Some(Ok(opening)));
        }
        if let Some(tokens) = &mut self.tokens
            && tokens.sent < tokens.answer.size.output
        {
            let due = ticket.shared.start + tokens.bill.time_of(tokens.sent + 1);
            if due > Instant::now() {
                tokens.timer.as_mut().reset(due);
                ready!(tokens.timer.as_mut().poll(cx));
            }
            tokens.sent += 1;
            return Poll::Ready(Some(Ok(tokens.answer.token(tokens.sent - 1))));
        }
        let (outcome, last) = match (self.tail, &self.tokens) {
            (Tail::Finish { usage }, Some(tokens)) => {
                self.tail = if usage { Tail::Usage } else { Tail::Done };
                return Poll::Ready(Some(Ok(tokens.answer.finish())));
            }
            (Tail::Usage, Some(tokens)) => {
                self.tail = Tail::Done;
                ticket.report(tokens.answer.size);
                return Poll::Ready(Some(Ok(tokens.answer.usage())));
            }
            (Tail::Flush, _) => {
                self.tail = Tail::Broken(Ending::Reset);
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            (Tail::Broken(Ending::Stall), _) => return Poll::Pending,
            (Tail::Broken(Ending::Reset), _) => (Outcome::Failed, Some(Err(reset()))),
            (Tail::Broken(Ending::Close), _) => (Outcome::Failed, None),
            (Tail::Broken(Ending::ErrorEvent), _) => {
                (Outcome::Failed, Some(Ok(format!("data: {}\n\n", chat::ERROR).into())))
            }
            _ => (Outcome::Succeeded, Some(Ok("data: [DONE]\n\n".into()))),
        };
        if let Some(ticket) = self.ticket.take() {
            ticket.end(outcome);
        }
        Poll::Ready(last)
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
