//! A request's body, which must keep arriving.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{Request, Version};
use http_body::{Frame, SizeHint};
use tokio::time::{Instant, Sleep, sleep};

/// The waiting that one byte earns. Any real link carries far more than this kilobyte a second.
const TIME_FOR_A_BYTE: Duration = Duration::from_millis(1);

/// Fails once its client has used up its allowance of waiting.
///
/// A plain timeout between frames would let a client hold a call for ever, one byte at a time. So
/// waiting spends the allowance, and bytes earn it back, up to the timeout.
pub(super) struct Upload {
    body: Body,
    timeout: Duration,
    allowance: Duration,
    /// Runs while the client is being waited for.
    timer: Option<Pin<Box<Sleep>>>,
}

impl Upload {
    pub(super) fn new(body: Body, timeout: Duration) -> Self {
        Self { body, timeout, allowance: timeout, timer: None }
    }

    /// A gRPC stream may rightly be silent for long. The layers' own timeouts bound it.
    pub(super) fn is_open_ended<B>(request: &Request<B>) -> bool {
        let kind = request.headers().get(CONTENT_TYPE);
        request.version() == Version::HTTP_2
            && kind.is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"))
    }
}

impl http_body::Body for Upload {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(cx) else {
            let allowance = self.allowance;
            ready!(self.timer.get_or_insert_with(|| Box::pin(sleep(allowance))).as_mut().poll(cx));
            return Poll::Ready(Some(Err(axum::Error::new("the client sent it too slowly"))));
        };
        if let Some(timer) = self.timer.take() {
            self.allowance = timer.deadline().saturating_duration_since(Instant::now());
        }
        if let Some(data) = frame.as_ref().and_then(|frame| frame.as_ref().ok()?.data_ref()) {
            let earned = TIME_FOR_A_BYTE * data.len().try_into().unwrap_or(u32::MAX);
            self.allowance = self.timeout.min(self.allowance + earned);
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

#[cfg(test)]
mod tests {
    use futures_util::stream;
    use http_body_util::BodyExt;

    use super::*;

    /// How long it takes until an upload of `size` bytes every 5 s fails, if it does within 500 s.
    async fn failure_of(size: usize) -> Option<u64> {
        let frames = stream::unfold(0, move |sent| async move {
            sleep(Duration::from_secs(5)).await;
            (sent < 100).then(|| (Ok::<_, axum::Error>(vec![0; size]), sent + 1))
        });
        let start = Instant::now();
        let upload = Upload::new(Body::from_stream(frames), Duration::from_secs(30));
        upload.collect().await.err().map(|_| start.elapsed().as_secs())
    }

    #[tokio::test(start_paused = true)]
    async fn a_trickle_runs_out_of_time_and_a_slow_link_does_not() {
        assert_eq!(failure_of(1).await, Some(30));
        assert_eq!(failure_of(10_000).await, None);
    }
}
