//! `tower_weir_reqwest::Client`, and `Transport` alone.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use axum::Router;
use axum::response::Redirect;
use axum::routing::post;
use futures_util::{StreamExt, TryStreamExt, stream};
use reqwest::multipart::{Form, Part};
use tower::{Layer, ServiceBuilder, ServiceExt};
use tower_weir::{Refusal, Scope};
use tower_weir_reqwest::{Client, RequestBuilder, Transport};
use weir_sim::{Chat, Fault, Server};

use crate::support::*;

fn client(config: &str) -> Client {
    Client::new(plain_reqwest(), weir(config))
}

fn chat(client: &Client, server: &Server) -> RequestBuilder {
    client.post(chat_url(server)).json(&json(Chat::new("Hi")))
}

#[tokio::test]
async fn a_retry_repeats_all_that_the_builder_set() {
    let (sim, server) = start(instant().fault(Fault::status(503).calls(1..=1))).await;
    let request = chat(&client(""), &server).bearer_auth("key").header("x-a", "b");
    let response = tokio::spawn(request.query(&[("q", "é &")]).send()).await.unwrap().unwrap();
    let answer: serde_json::Value = response.error_for_status().unwrap().json().await.unwrap();

    assert_eq!(answer["object"], "chat.completion");
    assert_eq!(sim.stats().calls, 2);
    for request in sim.requests() {
        assert_eq!(request.uri(), "/v1/chat/completions?q=%C3%A9+%26");
        assert_eq!(request.headers()["authorization"], "Bearer key");
        assert_eq!(request.headers()["x-a"], "b");
        assert_eq!(request.headers()["content-length"], request.body().len().to_string());
        assert_eq!(request.body(), &Chat::new("Hi").body());
    }
}

#[tokio::test]
async fn a_get_goes_out_with_no_body() {
    let (sim, server) = start(instant()).await;
    let response = client("").get(format!("{}/v1/models", server.url())).send().await.unwrap();
    assert_eq!(response.content_length(), Some(response.bytes().await.unwrap().len() as u64));
    let headers = sim.requests()[0].headers().clone();
    assert!(!headers.contains_key("content-length") && !headers.contains_key("transfer-encoding"));
}

#[tokio::test]
async fn a_requests_timeout_bounds_each_attempt() {
    let (sim, server) = start(instant().fault(Fault::hang())).await;
    let request = chat(&client("retry.attempts = 2"), &server).timeout(Duration::from_millis(300));
    assert!(soon(request.send()).await.unwrap_err().is_timeout());
    until(|| sim.stats().abandoned == 2).await;
}

#[tokio::test]
async fn a_stream_flows_and_its_timeout_is_still_a_timeout() {
    let (_sim, server) = start(instant().fault(Fault::stall_after(1))).await;
    let request = client(SHARING).post(chat_url(&server)).json(&json(Chat::new("Hi").stream()));
    let response = request.timeout(Duration::from_secs(2)).send().await.unwrap();
    let mut frames = response.bytes_stream();
    assert!(soon(frames.next()).await.unwrap().unwrap().starts_with(b"data: "));
    assert!(soon(frames.try_collect::<Vec<_>>()).await.unwrap_err().is_timeout());
}

#[tokio::test]
async fn multipart_streams_through_and_is_never_replayed() {
    let (sim, server) = start(instant().fault(Fault::status(503))).await;
    let audio = stream::iter(["first ", "second"].map(Ok::<_, Infallible>));
    let file = Part::stream(reqwest::Body::wrap_stream(audio));
    let request = client(SHARING).post(format!("{}/v1/audio/transcriptions", server.url()));
    let response = request.multipart(Form::new().part("file", file)).send().await.unwrap();

    assert_eq!(response.status(), 503);
    let [request] = &sim.requests()[..] else { panic!("{:?}", sim.stats()) };
    assert!(String::from_utf8_lossy(request.body()).contains("first second"));
}

#[tokio::test]
async fn a_redirect_keeps_the_body_and_gives_the_final_url() {
    let (_sim, server) = start(instant()).await;
    let moved = Redirect::temporary(&chat_url(&server));
    let old = serve(Router::new().fallback(post(async || moved))).await;
    let request = client("").post(format!("{old}/v1/chat/completions"));
    let response = request.json(&json(Chat::new("Hi"))).send().await.unwrap();
    assert_eq!((response.status().as_u16(), response.url().as_str()), (200, &*chat_url(&server)));
}

#[tokio::test]
async fn a_hit_and_a_refusal_have_a_url_and_a_status() {
    let (sim, server) = start(instant()).await;
    let client = client("cache.ttl = '5m'\nlimit = { rpd = 1, max_wait = '1ms' }");
    for _ in 0..2 {
        let response = chat(&client, &server).send().await.unwrap();
        assert_eq!(response.url().as_str(), chat_url(&server));
        response.error_for_status().unwrap().bytes().await.unwrap();
    }
    let refused = chat(&client, &server).bearer_auth("another").send().await.unwrap();
    assert!(refused.extensions().get::<Refusal>().is_some());
    let error = refused.error_for_status().unwrap_err();
    assert_eq!(error.status().unwrap(), 429);
    assert_eq!(error.url().unwrap().as_str(), chat_url(&server));
    assert_eq!(sim.stats().calls, 1);
}

#[tokio::test]
async fn an_extension_reaches_the_layers_however_the_request_is_sent() {
    let (sim, server) = start(instant()).await;
    let client = client(SHARING);
    let scoped = |scope| chat(&client, &server).extension(Scope::new(scope));
    scoped("a").send().await.unwrap().bytes().await.unwrap();
    client.execute(scoped("a").build().unwrap()).await.unwrap().bytes().await.unwrap();
    assert_eq!(sim.stats().calls, 1);
    client.clone().oneshot(scoped("b").build().unwrap()).await.unwrap().bytes().await.unwrap();
    assert_eq!(sim.stats().calls, 2);
}

#[tokio::test]
async fn a_stateful_call_is_retried_only_if_it_never_left() {
    let (_sim, server) = start(instant().fault(Fault::disconnect())).await;
    let (_port, dead) = refusing();
    for (origin, expected) in [(dead, 3), (server.url(), 1)] {
        let attempts = Arc::new(AtomicUsize::new(0));
        let counted = attempts.clone();
        let layers =
            ServiceBuilder::new().layer(weir("retry.attempts = 3")).map_request(move |r| {
                counted.fetch_add(1, SeqCst);
                r
            });
        let request = Client::new(plain_reqwest(), layers).post(format!("{origin}/v1/batches"));
        request.json(&json(Chat::new("Hi"))).send().await.unwrap_err();
        assert_eq!(attempts.load(SeqCst), expected);
    }
}

#[tokio::test]
async fn a_key_in_the_url_is_in_no_error_or_debug_text() {
    let (_port, origin) = refusing();
    let request = client("").get(format!("{origin}/v1/models?key=secret")).bearer_auth("secret");
    let debug = format!("{request:?}");
    let error = request.send().await.unwrap_err();
    assert!(error.is_connect());
    assert!(!format!("{debug} {error} {error:?}").contains("secret"));

    let (_, server) = start(instant().fault(Fault::status(400))).await;
    let response = client("").get(server.url() + "/v1/models?key=secret&alt=sse").send().await;
    let error = response.unwrap().error_for_status().unwrap_err();
    assert_eq!(error.url().unwrap().query(), Some("alt=sse"));
}

#[tokio::test]
async fn a_bad_url_is_reqwests_own_error() {
    assert!(client("").get("no URL").send().await.unwrap_err().is_builder());
}

#[tokio::test]
async fn the_transport_serves_a_stack_that_takes_http_requests() {
    let (_sim, server) = start(instant().fault(Fault::status(503).calls(1..=1))).await;
    let stack = weir("").layer(Transport::new(plain_reqwest()));
    let response = stack.oneshot(Chat::new("Hi").to(server.url()).request()).await.unwrap();
    assert_eq!(response.status(), 200);
}
