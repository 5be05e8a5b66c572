//! Following one call through hyper-util's pool, to know which connection it keeps busy.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::{Extensions, Request, Response};
use http_body::{Frame, SizeHint};
use hyper::body::Incoming;
use hyper_util::client::legacy;
use hyper_util::client::legacy::connect::{CaptureConnection, Connect, capture_connection};

use super::connection::{Claim, ConnectionState};
use super::departure::Departure;
use super::slots::Slots;
use crate::body::Body;

tokio::task_local! {
    /// The connection that the call being polled is opening. The pool tells a connector nothing
    /// but the URL, so this is how the connector reaches its call.
    static OPENING: RefCell<Option<Claim>>;
}

/// False in a connector whose call has been given another connection, which the pool then
/// leaves to finish in a task of its own.
pub(super) fn is_waiting() -> bool {
    OPENING.try_with(|_| ()).is_ok()
}

/// Keeps a new connection from counting as idle before its call has had the chance to use it.
pub(super) fn reserve(connection: &Arc<ConnectionState>) {
    let _ = OPENING.try_with(|opening| opening.replace(Some(connection.claim())));
}

pub(super) async fn send<C: Connect + Clone + Send + Sync + 'static>(
    pool: &legacy::Client<C, Body>,
    slots: &Slots,
    mut request: Request<Body>,
) -> Result<Response<Body>, legacy::Error> {
    let chosen = capture_connection(&mut request);
    let mut claim = None;
    let departure = Departure::of(&mut request);
    let mut response = pin!(pool.request(request));
    let response = poll_fn(|cx| {
        slots.checkout(|| {
            let polled = response.as_mut().poll(cx);
            follow(&chosen, &mut claim, slots);
            if let Some(departure) = &departure {
                let is_opening = OPENING.with(|opening| opening.borrow().is_some());
                departure.update(polled.is_pending() && !is_opening, claim.is_some());
            }
            polled
        })
    });
    let mut response = OPENING.scope(RefCell::default(), response).await?;
    if response
        .extensions_mut()
        .remove::<Arc<ConnectionState>>()
        .is_some_and(|connection| connection.answered())
    {
        slots.count_reused();
    }
    Ok(response.map(|body| Body::new(Claimed { body, claim })))
}

/// Moves the claim to the connection that the pool chose, which changes if one proves closed.
fn follow(chosen: &CaptureConnection, claim: &mut Option<Claim>, slots: &Slots) {
    let Some(connected) = &*chosen.connection_metadata() else { return };
    let mut extras = Extensions::new();
    connected.get_extras(&mut extras);
    let Some(connection) = extras.get::<Arc<ConnectionState>>() else { return };
    if claim.as_ref().is_some_and(|claim| Arc::ptr_eq(claim.connection(), connection)) {
        return;
    }
    *claim = Some(connection.claim());
    OPENING.with(RefCell::take);
    if slots.is_owed_to_another_host(connection) {
        connected.poison();
    }
}

/// A response body, whose connection is busy until it ends.
struct Claimed {
    body: Incoming,
    claim: Option<Claim>,
}

impl http_body::Body for Claimed {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, hyper::Error>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        if !matches!(&frame, Some(Ok(frame)) if frame.is_data()) || self.body.is_end_stream() {
            self.claim = None;
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
