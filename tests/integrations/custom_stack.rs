//! Our layers between those of tower and tower-http.

use std::collections::HashSet;
use std::time::Duration;

use futures_util::future::join_all;
use http::HeaderValue;
use http::header::AUTHORIZATION;
use http_body_util::BodyExt;
use tower::{ServiceBuilder, ServiceExt};
use tower_http::request_id::{MakeRequestUuid, SetRequestIdLayer};
use tower_http::set_header::SetRequestHeaderLayer;
use tower_http::trace::TraceLayer;
use tower_weir::{CacheLayer, CircuitBreakerLayer, JitterRetryLayer, RateLimitLayer};
use weir_sim::{Chat, Fault};

use crate::support::{instant, isolated, soon, start};

/// The foreign layers change the body type and the error type, and need `poll_ready`.
#[tokio::test(flavor = "multi_thread")]
async fn foreign_layers_work_above_between_and_below_ours() {
    let (sim, server) = start(instant().fault(Fault::status(503).calls(1..=2))).await;
    let key = HeaderValue::from_static("Bearer key");
    let client = ServiceBuilder::new()
        .concurrency_limit(4)
        .layer(SetRequestHeaderLayer::overriding(AUTHORIZATION, key))
        .layer(CacheLayer::new(Duration::from_secs(300)))
        .layer(JitterRetryLayer::new().base_delay(Duration::from_millis(1)))
        .layer(SetRequestIdLayer::x_request_id(MakeRequestUuid))
        .layer(TraceLayer::new_for_http())
        .layer(CircuitBreakerLayer::new())
        .buffer(2)
        .layer(RateLimitLayer::new().rpm(500))
        .concurrency_limit(1)
        .service(isolated().build().unwrap());

    for _ in 0..2 {
        let calls = (0..10).map(|n| {
            let request = Chat::new(format!("Question {n}")).to(server.url()).request();
            let call = client.clone().oneshot(request);
            tokio::spawn(async move {
                let response = call.await.unwrap();
                assert_eq!(response.status(), 200);
                response.collect().await.unwrap();
            })
        });
        soon(join_all(calls)).await.into_iter().for_each(Result::unwrap);
    }
    let requests = sim.requests();
    let ids: HashSet<_> = requests.iter().map(|sent| &sent.headers()["x-request-id"]).collect();
    assert_eq!((requests.len(), ids.len()), (12, 12));
    assert!(requests.iter().all(|sent| sent.headers()[AUTHORIZATION] == "Bearer key"));
}
