//! Sending the load through one client, and measuring what came of it.

use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tower::{Service, ServiceExt};
use weir_sim::{Sim, Unit};

use crate::MINUTE;
use crate::load::Load;

pub struct Figures {
    /// How long each call that succeeded took, the shortest first.
    pub latencies: Vec<Duration>,
    pub failed: usize,
    pub upstream_calls: u64,
    pub throttled: u64,
    /// The share that went to answered calls, while calls arrived.
    pub quota_used: f64,
}

/// Sends each call when it is due, whether or not the earlier ones have ended. The client gets a
/// provider of its own.
pub async fn run<S, B>(load: &Load, client_of: impl FnOnce(Sim) -> S) -> Figures
where
    S: Service<Request<Full<Bytes>>, Response = Response<B>, Future: Send> + Clone + Send + 'static,
    B: http_body::Body<Data: Send> + Send,
{
    // Both clients draw their jitter from this thread's generator, and the demo should be repeatable.
    fastrand::seed(1);
    let sim = load.provider();
    let client = client_of(sim.clone());
    let start = Instant::now();
    let mut calls = JoinSet::new();
    for call in &load.calls {
        let due = start + call.row.at;
        sleep_until(due).await;
        let answer = client.clone().oneshot(call.chat().request());
        calls.spawn(async move {
            let succeeded = match answer.await.ok().filter(|it| it.status().is_success()) {
                Some(response) => response.into_body().collect().await.is_ok(),
                None => false,
            };
            succeeded.then(|| due.elapsed())
        });
    }
    let mut latencies: Vec<_> = calls.join_all().await.into_iter().flatten().collect();
    latencies.sort();

    // The provider starts with a full minute's quota, which would flatter both clients.
    let first = u32::from(load.minutes > 1);
    let used = sim.timeline().used(Unit::Tokens, first * MINUTE..load.minutes * MINUTE);
    Figures {
        failed: load.calls.len() - latencies.len(),
        latencies,
        upstream_calls: sim.stats().calls,
        throttled: sim.stats().refused,
        quota_used: used as f64 / (load.quota * u64::from(load.minutes - first)) as f64,
    }
}
