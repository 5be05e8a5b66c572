//! Sending the load through one client, and measuring what came of it.

use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use indicatif::ProgressBar;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tower::{Service, ServiceExt};
use weir_sim::{Sim, Unit};

use crate::load::Load;
use crate::{MINUTE, SPEED, compressed};

pub struct Figures {
    /// How long each call that succeeded took in the provider's time, the shortest first.
    pub latencies: Vec<Duration>,
    pub failed: usize,
    pub upstream_calls: u64,
    pub throttled: u64,
    /// The share that went to answered calls, in the minutes in which calls arrived.
    pub quota_used: f64,
}

/// Sends each call when it is due, whether or not the earlier ones have ended.
pub async fn run<S, B>(
    load: &Load,
    client: S,
    provider: (&Sim, String),
    bar: ProgressBar,
) -> Figures
where
    S: Service<Request<Full<Bytes>>, Response = Response<B>, Future: Send> + Clone + Send + 'static,
    B: http_body::Body<Data: Send> + Send,
{
    let (sim, url) = provider;
    let start = Instant::now() - sim.elapsed();
    let mut calls = JoinSet::new();
    for call in &load.calls {
        let due = start + compressed(call.row.at);
        sleep_until(due).await;
        let answer = client.clone().oneshot(call.chat().to(&url).request());
        let bar = bar.clone();
        calls.spawn(async move {
            let succeeded = match answer.await.ok().filter(|it| it.status().is_success()) {
                Some(response) => response.into_body().collect().await.is_ok(),
                None => false,
            };
            bar.inc(1);
            succeeded.then(|| due.elapsed() * SPEED)
        });
    }
    let mut latencies: Vec<_> = calls.join_all().await.into_iter().flatten().collect();
    latencies.sort();
    bar.finish_and_clear();

    let used = sim.timeline().used(Unit::Tokens, Duration::ZERO..compressed(load.minutes * MINUTE));
    Figures {
        failed: load.calls.len() - latencies.len(),
        latencies,
        upstream_calls: sim.stats().calls,
        throttled: sim.stats().refused,
        quota_used: used as f64 / (load.quota * u64::from(load.minutes)) as f64,
    }
}
