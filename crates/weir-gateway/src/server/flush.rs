//! Keeping a body's error back until all the data before it has been written.
//!
//! When a body fails, hyper closes the connection or resets the stream, and drops what it has not yet
//! written. That is often the last event, with the provider's own account of the failure. hyper
//! keeps each frame until it has written it, so the frames that are still alive are those unwritten.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use http_body::{Frame, SizeHint};
use tokio::sync::watch;

/// A body whose error comes only once its data is out.
pub(super) struct Flushed {
    body: Body,
    /// Each unwritten frame holds a receiver, so this is closed when there are none.
    unwritten: watch::Sender<()>,
    /// How long a client may take to read the rest.
    patience: Duration,
    failing: Option<Pin<Box<dyn Future<Output = axum::Error> + Send>>>,
}

struct Unwritten {
    data: Bytes,
    _mark: watch::Receiver<()>,
}

impl AsRef<[u8]> for Unwritten {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

impl Flushed {
    pub(super) fn new(body: Body, patience: Duration) -> Self {
        Self { body, unwritten: watch::Sender::default(), patience, failing: None }
    }
}

impl http_body::Body for Flushed {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        loop {
            if let Some(failing) = &mut self.failing {
                let error = ready!(failing.as_mut().poll(cx));
                self.failing = None;
                return Poll::Ready(Some(Err(error)));
            }
            let error = match ready!(Pin::new(&mut self.body).poll_frame(cx)) {
                Some(Ok(frame)) => {
                    let _mark = self.unwritten.subscribe();
                    let frame = frame.map_data(|data| Bytes::from_owner(Unwritten { data, _mark }));
                    return Poll::Ready(Some(Ok(frame)));
                }
                Some(Err(error)) => error,
                None => return Poll::Ready(None),
            };
            let (unwritten, patience) = (self.unwritten.clone(), self.patience);
            self.failing = Some(Box::pin(async move {
                _ = tokio::time::timeout(patience, unwritten.closed()).await;
                // The head, and the end of the last frame, may still be in hyper's own buffer.
                tokio::task::yield_now().await;
                error
            }));
        }
    }

    fn is_end_stream(&self) -> bool {
        self.failing.is_none() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        if self.failing.is_some() { SizeHint::default() } else { self.body.size_hint() }
    }
}
