//! Reading a body ahead, within a bound, without losing any of it.

use std::collections::VecDeque;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::{Either, select};
use http_body::{Body as _, Frame, SizeHint};
use http_body_util::BodyExt;

use super::boxed::{Body, Polled};
use super::error::BodyError;
use super::reading::ReadingBound;

/// Why a body was not brought into memory.
pub(crate) enum BufferError {
    /// The body itself failed.
    Unreadable,
    /// It had to make room for other uploads.
    Evicted,
}

impl Body {
    /// Brings the body into memory, unless it has trailers or more than `limit` bytes: such a
    /// body comes back as a stream that still has all of its frames.
    pub(crate) async fn buffer(
        mut self,
        limit: usize,
        bound: &ReadingBound,
    ) -> Result<Self, BufferError> {
        let size = self.size_hint();
        if self.in_memory().is_some() || size.lower() > limit as u64 {
            return Ok(self);
        }
        let most_room = size.upper().map_or(limit, |upper| upper.min(limit as u64) as usize);
        let mut reading = bound.begin();
        let mut data = Joined::default();
        let mut trailers = None;
        while data.len() <= limit && trailers.is_none() {
            let frame = match select(pin!(reading.evicted()), self.frame()).await {
                Either::Left(_) => return Err(BufferError::Evicted),
                Either::Right((frame, _)) => frame.transpose(),
            };
            match frame.map_err(|_| BufferError::Unreadable)?.map(Frame::into_data) {
                Some(Ok(more)) => data.push_within(more, most_room),
                Some(Err(frame)) => trailers = Some(frame),
                None => return Ok(data.into_bytes().into()),
            }
            reading.grow_to(data.memory());
        }
        let read = [Frame::data(data.into_bytes())].into_iter().chain(trailers);
        Ok(Self::stream(Resumed { read: read.collect(), rest: self }))
    }
}

/// Pieces of data as one. A lone piece is not copied, and many small ones cost only their size.
#[derive(Default)]
pub(crate) struct Joined {
    lone: Bytes,
    many: Vec<u8>,
}

impl Joined {
    pub(crate) fn push(&mut self, piece: Bytes) {
        self.push_within(piece, usize::MAX);
    }

    /// Takes no spare room beyond `limit`.
    pub(crate) fn push_within(&mut self, piece: Bytes, limit: usize) {
        if self.len() == 0 {
            self.lone = piece;
        } else if !piece.is_empty() {
            let len = self.len() + piece.len();
            if len > self.many.capacity() {
                let room = (2 * self.many.capacity()).min(limit).max(len);
                self.many.reserve_exact(room - self.many.len());
            }
            self.many.extend_from_slice(&std::mem::take(&mut self.lone));
            self.many.extend_from_slice(&piece);
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.as_slice().len()
    }

    /// Its length and its spare room.
    fn memory(&self) -> usize {
        self.len().max(self.many.capacity())
    }

    pub(crate) fn as_slice(&self) -> &[u8] {
        if self.many.is_empty() { &self.lone } else { &self.many }
    }

    pub(crate) fn into_bytes(self) -> Bytes {
        if self.many.is_empty() { self.lone } else { self.many.into() }
    }
}

/// The frames that were read ahead, and then the rest.
struct Resumed {
    read: VecDeque<Frame<Bytes>>,
    rest: Body,
}

impl http_body::Body for Resumed {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Polled> {
        match self.read.pop_front() {
            Some(frame) => Poll::Ready(Some(Ok(frame))),
            None => Pin::new(&mut self.rest).poll_frame(cx),
        }
    }

    /// Tells what is in memory, but promises no length, which would make HTTP/1.1 drop the trailers.
    fn size_hint(&self) -> SizeHint {
        let mut hint = SizeHint::default();
        hint.set_lower(self.read.iter().filter_map(Frame::data_ref).map(|d| d.len() as u64).sum());
        hint
    }
}
