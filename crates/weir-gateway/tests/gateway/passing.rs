//! What becomes of a call on its way through.

use axum::Router;
use axum::response::AppendHeaders;
use http::Request;
use http_body_util::BodyExt;
use serde_json::Value;
use tokio::net::TcpStream;
use tokio::sync::oneshot;
use tower_weir::WeirLayer;
use weir_gateway::proxy;
use weir_sim::{Chat, Fault, Sim};

use crate::support::*;

#[tokio::test]
async fn a_call_goes_to_the_upstream_with_its_path_credential_and_body() {
    let sim = Sim::builder().instant().build();
    let server = sim.serve().await.unwrap();
    let gateway = gateway(&format!("{}/base/", server.url()), &WeirLayer::new()).await;
    let chat = Chat::new("Hello").to(&gateway.url);
    let mut request = chat.request();
    *request.uri_mut() = format!("{}?api-version=a%20b", request.uri()).parse().unwrap();
    assert_eq!(send(request).await.status(), 200);

    let seen = &sim.requests()[0];
    assert_eq!(seen.uri(), "/base/v1/chat/completions?api-version=a%20b");
    assert_eq!(seen.headers()["host"], server.addr().to_string());
    assert_eq!(seen.headers()["authorization"], "Bearer sk-sim");
    assert_eq!(seen.body(), &chat.body());
}

#[tokio::test]
async fn hop_by_hop_headers_go_no_further_in_either_direction() {
    const HEADERS: [(&str, &str); 6] = [
        ("connection", "keep-alive, X-Hop"),
        ("x-hop", "1"),
        ("keep-alive", "timeout=5"),
        ("proxy-authorization", "Basic eDp5"),
        ("te", "gzip"),
        ("x-kept", "1"),
    ];
    let known = |headers: &http::HeaderMap| {
        Vec::from_iter(HEADERS.iter().map(|it| it.0).filter(|&name| headers.contains_key(name)))
    };
    let echo = async move |headers| (AppendHeaders(HEADERS), known(&headers).join(" "));
    let ((upstream, upstream_url), (listener, url)) = (listen().await, listen().await);
    tokio::spawn(axum::serve(upstream, Router::new().fallback(echo)).into_future());
    let never = std::future::pending();
    tokio::spawn(proxy::serve(listener, upstream_url.parse().unwrap(), client(), never));

    let request = HEADERS.iter().fold(Request::get(url), |it, &(name, v)| it.header(name, v));
    let response = send(request.body(String::new()).unwrap()).await;
    assert_eq!(known(response.headers()), ["x-kept"]);
    assert_eq!(text(response.into_body()).await, "x-kept");
}

#[tokio::test]
async fn a_stream_is_passed_on_before_it_ends_and_ends_when_its_caller_leaves() {
    let sim = Sim::builder().instant().fault(Fault::stall_after(1)).build();
    let server = sim.serve().await.unwrap();
    let gateway = gateway(&server.url(), &WeirLayer::new()).await;
    let mut body = send(Chat::new("Hello").stream().to(&gateway.url).request()).await.into_body();
    assert!(body.frame().await.unwrap().unwrap().into_data().unwrap().starts_with(b"data: "));
    assert_eq!(sim.stats().open, 1);
    drop(body);
    until(async || sim.stats().abandoned == 1).await;
}

#[tokio::test]
async fn a_stream_that_breaks_does_not_end_cleanly() {
    let server = Sim::builder().fault(Fault::close_after(5)).build().serve().await.unwrap();
    let gateway = gateway(&server.url(), &WeirLayer::new()).await;
    let response = send(Chat::new("Hello").stream().to(&gateway.url).request()).await;
    assert!(response.into_body().bytes().await.is_err());
}

#[tokio::test]
async fn an_upstream_that_does_not_answer_gives_a_502_without_the_query() {
    let server = Sim::builder().fault(Fault::disconnect()).build().serve().await.unwrap();
    let gateway = gateway(&server.url(), &load("retry.attempts = 1").unwrap()).await;
    let request = Request::get(format!("{}/v1/models?key=secret", gateway.url));
    let response = send(request.body(String::new()).unwrap()).await;
    assert_eq!(response.status(), 502);
    let body: Value = serde_json::from_str(&text(response.into_body()).await).unwrap();
    let message = body["error"]["message"].as_str().unwrap();
    assert!(message.contains(&server.addr().to_string()) && !message.contains("secret"), "{body}");
}

#[tokio::test]
async fn shutting_down_takes_no_new_calls_and_finishes_those_in_flight() {
    let (upstream, upstream_url) = listen().await;
    let (arrived, mut arrivals) = tokio::sync::mpsc::unbounded_channel();
    let answer_when_told = async move || {
        let (tell, told) = oneshot::channel::<&str>();
        arrived.send(tell).unwrap();
        told.await.unwrap()
    };
    tokio::spawn(axum::serve(upstream, Router::new().fallback(answer_when_told)).into_future());
    let Gateway { url, stop, served } = gateway(&upstream_url, &WeirLayer::new()).await;
    let call = tokio::spawn(send(Request::get(&url).body(String::new()).unwrap()));
    let tell = arrivals.recv().await.unwrap();

    stop.send(()).unwrap();
    until(async || TcpStream::connect(&url["http://".len()..]).await.is_err()).await;
    assert!(!served.is_finished());
    tell.send("late").unwrap();
    assert_eq!(text(call.await.unwrap().into_body()).await, "late");
    served.await.unwrap().unwrap();
}

#[tokio::test]
async fn a_response_says_how_long_it_waited_and_how_many_attempts_it_took() {
    let sim = Sim::builder().instant().fault(Fault::status(503).calls(1..=1)).build();
    let server = sim.serve().await.unwrap();
    let weir = load("retry.base_delay = '1ms'\nlimit.quotas = [{ requests = 1, per = '2s' }]");
    let gateway = gateway(&server.url(), &weir.unwrap()).await;
    let response = send(Chat::new("Hello").to(&gateway.url).request()).await;

    let report = response.headers()["server-timing"].to_str().unwrap();
    let waited = report.strip_prefix("queue;dur=").unwrap().strip_suffix(", attempts;desc=2");
    assert!(waited.unwrap().parse::<u64>().unwrap() > 0, "{report}");
}
