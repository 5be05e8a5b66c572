//! Telling the layers for how long a request waits for a connection, or for a stream on one.
//!
//! That wait is ours, and must not pass for the provider's slowness. Opening a connection is no part
//! of it, since a provider that is slow to accept one is failing.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::Request;
use http_body::{Body as _, SizeHint};
use parking_lot::Mutex;

use crate::body::{Body, BodyError, Polled};
use crate::support::delay::{Delay, Delayed, Delays};

pub(super) struct Departure {
    delays: Arc<Delays>,
    /// With a body, the request has left once that is read. HTTP/2 gives no other sign of it.
    has_body: bool,
    state: Arc<Mutex<DepartureState>>,
}

#[derive(Default)]
struct DepartureState {
    delayed: Option<Delayed>,
    has_left: bool,
}

impl Departure {
    /// `None` unless a layer wants to know.
    pub(super) fn of(request: &mut Request<Body>) -> Option<Self> {
        let delays = request.extensions_mut().remove()?;
        let (state, body) = (Arc::<Mutex<DepartureState>>::default(), request.body_mut());
        let has_body = !body.is_end_stream();
        if has_body {
            *body =
                Body::stream(Leaving { body: std::mem::take(body), state: Some(state.clone()) });
        }
        Some(Self { delays, has_body, state })
    }

    /// `is_in_pool` says that the request has no response yet, and is opening no connection.
    pub(super) fn update(&self, is_in_pool: bool, has_connection: bool) {
        let mut state = self.state.lock();
        let has_left = state.has_left || (has_connection && !self.has_body);
        if has_left || !is_in_pool {
            state.delayed = None;
        } else if state.delayed.is_none() {
            state.delayed = Some(self.delays.begin(Delay::Departure));
        }
    }
}

/// The body may outlive a call that is dropped.
impl Drop for Departure {
    fn drop(&mut self) {
        self.state.lock().delayed = None;
    }
}

/// A request body, which ends its request's delay when it is first read.
struct Leaving {
    body: Body,
    state: Option<Arc<Mutex<DepartureState>>>,
}

impl http_body::Body for Leaving {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Polled> {
        if let Some(state) = self.state.take() {
            *state.lock() = DepartureState { delayed: None, has_left: true };
        }
        Pin::new(&mut self.body).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
