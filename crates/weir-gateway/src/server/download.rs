//! The calls of one connection, and their responses, which the client must keep taking.
//!
//! The server asks a body for more only when it has room to send it. So a body that has given a
//! frame and is not asked again is waiting for its client, under HTTP/1.1 and HTTP/2 alike. Such a
//! body cannot time itself out, and the connection's task does it.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use http_body::{Body as _, Frame, SizeHint};
use parking_lot::Mutex;
use slab::Slab;
use tokio::time::Instant;

use super::flush::Flushed;

/// A large answer goes out in pieces of this size, so that a slow link is seen to make progress.
const PIECE_BYTES: usize = 64 << 10;

/// The calls that are open on one connection.
#[derive(Clone)]
pub(super) struct Calls {
    open: Arc<Mutex<Open>>,
    timeout: Duration,
}

struct Open {
    calls: Slab<Arc<Mutex<Progress>>>,
    /// When a call last ended, or the connection began.
    last_end: Instant,
}

#[derive(Default)]
struct Progress {
    body: Body,
    /// What is left of a frame that is going out in pieces.
    rest: Bytes,
    /// Set while it is the client's turn.
    waiting_since: Option<Instant>,
    is_cut_off: bool,
}

/// One call, from its request's head to the end of its response. It is the response's body.
pub(super) struct Download {
    calls: Calls,
    key: usize,
    progress: Arc<Mutex<Progress>>,
}

impl Calls {
    pub(super) fn new(timeout: Duration) -> Self {
        let open = Open { calls: Slab::new(), last_end: Instant::now() };
        Self { open: Arc::new(Mutex::new(open)), timeout }
    }

    pub(super) fn begin(&self) -> Download {
        let progress = Arc::<Mutex<Progress>>::default();
        let key = self.open.lock().calls.insert(progress.clone());
        Download { calls: self.clone(), key, progress }
    }

    /// Drops the responses whose client has stalled, which ends their calls in the layers. Other
    /// calls on the connection go on, since behind a proxy they may be other clients'.
    ///
    /// Returns when to look again, or `None` if the connection has been of no use for too long.
    pub(super) fn cut_off_stalled(&self, now: Instant) -> Option<Instant> {
        let open = self.open.lock();
        let mut oldest_wait = None::<Instant>;
        for (_, progress) in &open.calls {
            let mut progress = progress.lock();
            let since = progress.waiting_since.unwrap_or(now);
            if progress.is_cut_off || since + self.timeout <= now {
                *progress = Progress { is_cut_off: true, ..Progress::default() };
            } else {
                oldest_wait = Some(oldest_wait.map_or(since, |oldest| oldest.min(since)));
            }
        }
        Some(oldest_wait.unwrap_or(open.last_end) + self.timeout).filter(|&next| next > now)
    }
}

impl Download {
    pub(super) fn answer(self, body: Body) -> Self {
        let body = Body::new(Flushed::new(body, self.calls.timeout));
        let waiting_since = Some(Instant::now());
        *self.progress.lock() = Progress { body, waiting_since, ..Progress::default() };
        self
    }
}

impl Progress {
    fn poll_piece(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        if self.is_cut_off {
            return Poll::Ready(Some(Err(axum::Error::new("the client stopped reading"))));
        }
        if self.rest.is_empty() {
            match ready!(Pin::new(&mut self.body).poll_frame(cx)) {
                Some(Ok(frame)) if frame.is_data() => {
                    self.rest = frame.into_data().unwrap_or_default();
                }
                other => return Poll::Ready(other),
            }
        }
        let piece = self.rest.split_to(self.rest.len().min(PIECE_BYTES));
        Poll::Ready(Some(Ok(Frame::data(piece))))
    }
}

impl http_body::Body for Download {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let mut progress = self.progress.lock();
        let piece = progress.poll_piece(cx);
        progress.waiting_since = piece.is_ready().then(Instant::now);
        piece
    }

    fn is_end_stream(&self) -> bool {
        let progress = self.progress.lock();
        !progress.is_cut_off && progress.rest.is_empty() && progress.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let progress = self.progress.lock();
        let rest = progress.rest.len() as u64;
        let exact = progress.body.size_hint().exact().filter(|_| !progress.is_cut_off);
        exact.map_or_else(SizeHint::new, |size| SizeHint::with_exact(size + rest))
    }
}

impl Drop for Download {
    fn drop(&mut self) {
        let mut open = self.calls.open.lock();
        open.calls.remove(self.key);
        open.last_end = Instant::now();
    }
}
