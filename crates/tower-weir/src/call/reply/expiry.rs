//! Ending a call at its deadline even if nobody is reading its body.
//!
//! A timer within a body fires only when the body is polled. A caller that stops reading, and keeps
//! the body, would hold its slot and its connection for ever. So a task waits for the deadline too,
//! and ends the call from outside. The caller finds the error whenever it reads again.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use http_body::SizeHint;
use parking_lot::Mutex;
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep_until};

use super::watch::Watch;
use crate::body::{BodyError, BodyErrorKind, Polled};

pub(super) struct ExpiringBody {
    shared: Arc<Mutex<Shared>>,
    timer: AbortHandle,
}

struct Shared {
    watch: Box<Watch>,
    /// Set while the reader waits. What would have woken it is dropped when the call is ended.
    reader: Option<Waker>,
}

impl ExpiringBody {
    pub(super) fn new(watch: Box<Watch>, deadline: Instant) -> Self {
        let shared = Arc::new(Mutex::new(Shared { watch, reader: None }));
        // The task must not keep the call alive, since dropping the body has to end it at once.
        let weak = Arc::downgrade(&shared);
        let timer = tokio::spawn(async move {
            sleep_until(deadline).await;
            let Some(shared) = weak.upgrade() else { return };
            let reader = {
                let mut shared = shared.lock();
                shared.watch.interrupt(BodyErrorKind::Deadline.into());
                shared.reader.take()
            };
            reader.into_iter().for_each(Waker::wake);
        });
        Self { shared, timer: timer.abort_handle() }
    }
}

impl http_body::Body for ExpiringBody {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Polled> {
        let mut shared = self.shared.lock();
        let polled = Pin::new(&mut *shared.watch).poll_frame(cx);
        shared.reader = polled.is_pending().then(|| cx.waker().clone());
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.shared.lock().watch.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.shared.lock().watch.size_hint()
    }
}

impl Drop for ExpiringBody {
    fn drop(&mut self) {
        self.timer.abort();
    }
}
