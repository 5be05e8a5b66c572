//! The recent part of a shared stream, which each reader goes through at its own pace.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use http::HeaderMap;
use http_body::{Body as _, Frame};

use crate::body::{Body, BodyError, BodyErrorKind, Polled};

/// A reader that is behind gets copies of this size, so that catching up takes little memory.
const CHUNK: usize = 64 << 10;

pub(super) struct ReplayBuffer {
    source: Body,
    /// The length of the whole stream, if the source promised one.
    pub(super) len: Option<u64>,
    /// Copies of the data before `newest`. A frame may pin a far larger buffer than its own.
    older: VecDeque<u8>,
    newest: Bytes,
    /// How much data the source has given.
    end: u64,
    capacity: usize,
    close: Option<Close>,
}

/// How the source ended.
enum Close {
    Clean,
    Trailers(HeaderMap),
    Broken(BodyError),
}

impl ReplayBuffer {
    pub(super) fn new(source: Body, capacity: usize) -> Self {
        let (len, older) = (source.size_hint().exact(), VecDeque::new());
        Self { source, len, older, newest: Bytes::new(), end: 0, capacity, close: None }
    }

    /// True while a new reader could still have all of the stream.
    pub(super) fn has_start(&self) -> bool {
        self.start() == 0
    }

    pub(super) fn is_finished_at(&self, offset: u64) -> bool {
        offset == self.end && matches!(self.close, Some(Close::Clean))
    }

    /// The frame at `offset`, unless the source has yet to give it.
    pub(super) fn read(&self, offset: u64) -> Option<Polled> {
        let Some(skip) = offset.checked_sub(self.start()).map(|skip| skip as usize) else {
            return Some(Some(Err(BodyErrorKind::Lagged.into())));
        };
        if offset == self.end {
            return self.close.as_ref().map(|close| match close {
                Close::Clean => None,
                Close::Trailers(trailers) => Some(Ok(Frame::trailers(trailers.clone()))),
                Close::Broken(error) => Some(Err(error.clone())),
            });
        }
        let (front, back) = self.older.as_slices();
        let data = match skip.checked_sub(self.older.len()) {
            Some(skip) => self.newest.slice(skip..),
            None => {
                let rest =
                    if skip < front.len() { &front[skip..] } else { &back[skip - front.len()..] };
                BytesMut::from(&rest[..rest.len().min(CHUNK)]).freeze()
            }
        };
        Some(Some(Ok(Frame::data(data))))
    }

    /// Takes one more frame from the source.
    pub(super) fn poll_more(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let polled = ready!(Pin::new(&mut self.source).poll_frame(cx));
        self.close = match polled.map(|result| result.map(Frame::into_data)) {
            Some(Ok(Ok(data))) => {
                self.push(data);
                self.source.is_end_stream().then_some(Close::Clean)
            }
            Some(Ok(Err(frame))) => {
                Some(frame.into_trailers().map_or(Close::Clean, Close::Trailers))
            }
            Some(Err(error)) => Some(Close::Broken(error)),
            None => Some(Close::Clean),
        };
        Poll::Ready(())
    }

    fn start(&self) -> u64 {
        self.end - (self.older.len() + self.newest.len()) as u64
    }

    fn push(&mut self, data: Bytes) {
        self.end += data.len() as u64;
        let before = std::mem::replace(&mut self.newest, data);
        let kept = &before[before.len().saturating_sub(self.capacity)..];
        let len = (self.older.len() + kept.len()).min(self.capacity);
        self.older.drain(..self.older.len() + kept.len() - len);
        if len > self.older.capacity() {
            let room = len.saturating_mul(2).min(self.capacity);
            self.older.reserve_exact(room - self.older.len());
        }
        self.older.extend(kept);
    }
}
