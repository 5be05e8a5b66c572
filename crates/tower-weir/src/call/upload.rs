//! Watching a body that the caller streams, to tell its failures from the provider's.
//!
//! Such a body goes to the provider as it comes. If it breaks or stalls, the attempt fails in one of
//! the ways in which a provider also fails, and only this shows whose fault that was.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::SizeHint;

use crate::body::{Body, BodyError, Polled};
use crate::support::delay::{Delay, Delayed, Delays};

/// How a streamed body has fared so far.
#[derive(Default)]
pub(super) struct Upload {
    has_failed: AtomicBool,
    /// The client has asked for more, and the caller has not given it.
    is_stalled: AtomicBool,
    is_finished: AtomicBool,
}

impl Upload {
    /// Wraps `body`. Its stalls are no fault if it `may_pause`, as a gRPC stream of messages may.
    pub(super) fn watch(
        body: &mut Body,
        delays: Option<Arc<Delays>>,
        may_pause: bool,
    ) -> Arc<Self> {
        let upload = Arc::new(Self::default());
        let source = std::mem::take(body);
        let watched = Watched { source, upload: upload.clone(), may_pause, delays, delayed: None };
        *body = Body::stream(watched);
        upload
    }

    pub(super) fn has_failed(&self) -> bool {
        self.has_failed.load(Acquire)
    }

    /// True if an attempt that fails now does so for want of its body.
    pub(super) fn is_at_fault(&self) -> bool {
        self.has_failed() || self.is_stalled.load(Acquire)
    }

    pub(super) fn is_finished(&self) -> bool {
        self.is_finished.load(Acquire)
    }
}

struct Watched {
    source: Body,
    upload: Arc<Upload>,
    may_pause: bool,
    delays: Option<Arc<Delays>>,
    delayed: Option<Delayed>,
}

impl Watched {
    fn set_stalled(&mut self, is_stalled: bool) {
        self.upload.is_stalled.store(is_stalled, Release);
        if is_stalled != self.delayed.is_some() {
            let delays = self.delays.as_ref().filter(|_| is_stalled);
            self.delayed = delays.map(|delays| delays.begin(Delay::Upload));
        }
    }
}

impl http_body::Body for Watched {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Polled> {
        let polled = Pin::new(&mut self.source).poll_frame(cx);
        if !self.may_pause {
            self.set_stalled(polled.is_pending());
        }
        if let Poll::Ready(Some(Err(_))) = polled {
            self.upload.has_failed.store(true, Release);
        } else if matches!(polled, Poll::Ready(None)) || self.source.is_end_stream() {
            self.upload.is_finished.store(true, Release);
        }
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.source.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.source.size_hint()
    }
}
