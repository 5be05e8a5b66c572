//! Making calls in virtual time, and noting how each went.

use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use tokio::time::Instant;
use tower::{Service, ServiceExt};
use tower_weir::Body;

pub type Call = Request<Full<Bytes>>;

/// Runs `case` under a paused clock.
pub fn in_virtual_time<T>(case: impl Future<Output = T>) -> T {
    // The jitter of retries.
    fastrand::seed(0);
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.expect("a runtime").block_on(case)
}

/// Makes a call and reads it to its end. Returns the time until its first byte, unless it fails.
pub async fn first_byte<S>(client: S, call: Call) -> Option<Duration>
where
    S: Service<Call, Response = Response<Body>>,
{
    let start = Instant::now();
    let response = client.oneshot(call).await.ok().filter(|response| response.status() == 200)?;
    let mut body = response.into_body();
    body.frame().await?.ok()?;
    let took = start.elapsed();
    body.bytes().await.ok().map(|_| took)
}

/// How all the calls of a run went.
pub struct Calls {
    /// Of those that succeeded, from the quickest.
    first_bytes: Vec<Duration>,
    pub failed: usize,
}

impl FromIterator<Option<Duration>> for Calls {
    fn from_iter<I: IntoIterator<Item = Option<Duration>>>(calls: I) -> Self {
        let calls = Vec::from_iter(calls);
        let mut first_bytes: Vec<_> = calls.iter().copied().flatten().collect();
        first_bytes.sort();
        Self { failed: calls.len() - first_bytes.len(), first_bytes }
    }
}

impl Calls {
    /// In seconds.
    pub fn percentile(&self, percent: usize) -> f64 {
        let index = (self.first_bytes.len() * percent).div_ceil(100).saturating_sub(1);
        self.first_bytes.get(index).map_or(f64::NAN, Duration::as_secs_f64)
    }

    /// What to add to a figure if any call has failed.
    pub fn note(&self) -> String {
        if self.failed == 0 { String::new() } else { format!(", {} failed", self.failed) }
    }
}
