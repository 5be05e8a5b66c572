//! Bodies that fail when they take too long.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body::SizeHint;
use tokio::time::{Instant, Sleep, sleep, sleep_until};

use super::boxed::{Body, Polled};
use super::error::{BodyError, BodyErrorKind};

impl Body {
    pub(crate) fn with_deadline(self, deadline: Instant) -> Self {
        Self::stream(Timed {
            body: self,
            timer: sleep_until(deadline),
            idle: None,
            is_waiting: false,
        })
    }

    /// Only the time spent waiting for a frame counts, and not that which the reader takes.
    pub(crate) fn with_idle_timeout(self, idle: Duration) -> Self {
        Self::stream(Timed { body: self, timer: sleep(idle), idle: Some(idle), is_waiting: false })
    }
}

pin_project_lite::pin_project! {
    struct Timed {
        body: Body,
        #[pin]
        timer: Sleep,
        idle: Option<Duration>,
        is_waiting: bool,
    }
}

impl http_body::Body for Timed {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Polled> {
        let mut this = self.project();
        let Some(idle) = *this.idle else {
            return match this.timer.poll(cx) {
                Poll::Ready(()) => Poll::Ready(Some(Err(BodyErrorKind::Deadline.into()))),
                Poll::Pending => Pin::new(this.body).poll_frame(cx),
            };
        };
        if let Poll::Ready(polled) = Pin::new(this.body).poll_frame(cx) {
            *this.is_waiting = false;
            return Poll::Ready(polled);
        }
        if !std::mem::replace(this.is_waiting, true) {
            this.timer.as_mut().reset(Instant::now() + idle);
        }
        ready!(this.timer.poll(cx));
        Poll::Ready(Some(Err(BodyErrorKind::IdleTimeout.into())))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
