//! The layers inside an axum handler, and around one.

use std::time::Duration;

use axum::Router;
use axum::handler::Handler;
use axum::routing::{get, post};
use futures_util::future::join_all;
use http::request::Parts;
use tokio::sync::Semaphore;
use tower::{Layer, ServiceBuilder, ServiceExt};
use tower_weir::{CacheLayer, CircuitBreakerLayer, JitterRetryLayer, RateLimitLayer};
use weir_sim::{Chat, Fault};

use crate::support::*;

fn tenant(head: &Parts) -> String {
    head.headers.get("x-tenant").map_or("", |name| name.to_str().unwrap()).into()
}

#[tokio::test]
async fn a_handler_passes_a_stream_on_and_drops_it_when_the_browser_leaves() {
    let (sim, server) = start(instant().fault(Fault::stall_after(1))).await;
    let client = ServiceBuilder::new()
        .layer(CacheLayer::new(Duration::from_secs(300)))
        .layer(JitterRetryLayer::new())
        .layer(CircuitBreakerLayer::new())
        .layer(RateLimitLayer::new())
        .service(isolated().build().unwrap());
    let chat = Chat::new("Hi").stream().to(server.url());
    let ask = move || async move { client.oneshot(chat.request()).await.unwrap() };
    let url = serve(Router::new().route("/", get(ask))).await;

    let mut response = soon(plain_reqwest().get(url).send()).await.unwrap();
    assert!(response.headers()["content-type"].as_bytes().starts_with(b"text/event-stream"));
    assert!(soon(response.chunk()).await.unwrap().unwrap().starts_with(b"data: "));
    assert_eq!(sim.stats().open, 1);
    drop(response);
    until(|| sim.stats().open == 0).await;
}

#[tokio::test]
async fn a_broken_stream_reaches_the_browser_as_an_error() {
    let (_sim, server) = start(instant().fault(Fault::close_after(2))).await;
    let client = weir("").layer(isolated().build().unwrap());
    let chat = Chat::new("Hi").stream().to(server.url());
    let ask = move || async move { client.oneshot(chat.request()).await.unwrap() };
    let url = serve(Router::new().route("/", get(ask))).await;
    soon(async { plain_reqwest().get(url).send().await?.text().await }).await.unwrap_err();
}

#[tokio::test]
async fn each_tenant_has_one_quota_whatever_route_model_or_key_it_names() {
    let limit = RateLimitLayer::inbound(tenant).rpm(2);
    let echo = post(async |body: String| body);
    let routes = Router::new().route("/a/chat/completions", echo.clone()).route("/b", echo);
    let (origin, browser) = (serve(routes.layer(limit)).await, plain_reqwest());

    let calls = [
        ("acme", "/a/chat/completions", 200),
        ("acme", "/b", 200),
        ("acme", "/a/chat/completions", 429),
        ("globex", "/b", 200),
    ];
    for (n, (tenant, path, status)) in calls.into_iter().enumerate() {
        let chat = json(Chat::new("Hi").model(&format!("model-{n}")));
        let request = browser.post(format!("{origin}{path}")).header("x-tenant", tenant);
        let request = request.header("host", format!("host-{n}")).bearer_auth(n).json(&chat);
        let response = soon(request.send()).await.unwrap();
        assert_eq!(response.status(), status);
        assert_eq!(response.headers().contains_key("retry-after"), status == 429);
        let body: serde_json::Value = response.json().await.unwrap();
        assert!(if status == 200 { body == chat } else { body["error"]["message"].is_string() });
    }
}

/// axum applies a handler's layer anew for each request, and a router's for each route.
#[tokio::test(flavor = "multi_thread")]
async fn a_limit_holds_however_often_its_layer_is_applied() {
    static RUNNING: Semaphore = Semaphore::const_new(3);
    async fn work() {
        let _running = RUNNING.try_acquire().expect("at most three run at once");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    let limit = RateLimitLayer::inbound(tenant).max_concurrent(3).max_wait(PATIENCE);
    let router = Router::new().route("/0", get(work)).route("/1", get(work)).layer(limit.clone());
    let origin = serve(router.route("/2", get(work.layer(limit)))).await;

    let browser = plain_reqwest();
    let calls = (0..30).map(|n| browser.get(format!("{origin}/{}", n % 3)).send());
    for response in soon(join_all(calls)).await {
        assert_eq!(response.unwrap().status(), 200);
    }
}

#[tokio::test(start_paused = true)]
async fn thirty_calls_of_a_second_through_a_handlers_limit_of_three_take_ten_seconds() {
    let limit = RateLimitLayer::inbound(tenant).max_concurrent(3).max_wait(PATIENCE);
    let work = || tokio::time::sleep(Duration::from_secs(1));
    let router = Router::new().route("/", get(work.layer(limit)));

    let start = tokio::time::Instant::now();
    let calls = (0..30).map(async |_| {
        router.clone().oneshot(http::Request::new(String::new())).await.unwrap().status()
    });
    assert_eq!(join_all(calls).await, [200; 30]);
    assert_eq!(start.elapsed().as_secs(), 10);
}

#[tokio::test]
async fn the_whole_stack_fits_on_a_router_and_keeps_its_extractors_working() {
    let hello = async |axum::extract::Path(name): axum::extract::Path<String>| name;
    let origin = serve(Router::new().route("/{name}", get(hello)).layer(weir(SHARING))).await;
    for name in ["a", "b"] {
        let response = plain_reqwest().get(format!("{origin}/{name}")).send().await.unwrap();
        assert_eq!(response.text().await.unwrap(), name);
    }
}
