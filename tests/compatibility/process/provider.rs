//! A provider that gives the answer that the test has chosen, and notes what it was sent.
//!
//! The simulator would not do here. It changes with the project, and the fixtures hold the bytes of
//! the answers and the digests of the requests.

use std::convert::Infallible;
use std::sync::Arc;

use anyhow::Context;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{Request, Response};
use http_body::Frame;
use http_body_util::StreamBody;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tower_weir::Body;

use crate::protocol::Answer;

/// Clones share their state.
#[derive(Clone, Default)]
pub struct Provider {
    next: Arc<Mutex<Option<Prepared>>>,
    received: Arc<Mutex<Vec<String>>>,
}

struct Prepared {
    answer: Answer,
    may_end: oneshot::Receiver<()>,
}

impl Provider {
    /// Sets the next answer. Its last event is held back until the result is dropped.
    pub fn prepare(&self, answer: Answer) -> oneshot::Sender<()> {
        let (keep_open, may_end) = oneshot::channel();
        *self.next.lock() = Some(Prepared { answer, may_end });
        keep_open
    }

    /// The bodies of the requests that have come since this was last called.
    pub fn take_received(&self) -> Vec<String> {
        std::mem::take(&mut self.received.lock())
    }

    pub async fn answer(self, request: Request<Body>) -> anyhow::Result<Response<Body>> {
        let body = request.into_body().bytes().await?;
        self.received.lock().push(String::from_utf8(body.into())?);
        let Prepared { answer, may_end } =
            self.next.lock().take().context("one call has reached the provider twice")?;

        // A call ends with its stream's last event, so holding back the body's end is not enough.
        let mut start = Bytes::from(answer.body.clone());
        let end = start.split_off(answer.body.find("data: [DONE]").unwrap_or(start.len()));
        let end = stream::once(async {
            _ = may_end.await;
            end
        });
        let parts = stream::iter([start]).chain(end);
        let frames = parts.map(|part| Ok::<_, Infallible>(Frame::data(part)));

        let mut response = Response::builder().status(answer.status);
        for (name, value) in answer.headers {
            response = response.header(name, value);
        }
        Ok(response.body(Body::new(StreamBody::new(frames)))?)
    }
}
