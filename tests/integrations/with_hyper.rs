//! The layers over a user's own hyper-util client.

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream;
use http::Request;
use http_body_util::{BodyExt, Empty};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use tower::{Layer, ServiceBuilder, ServiceExt};
use tower_weir::{
    Body, CacheLayer, CircuitBreakerLayer, DeadlineLayer, JitterRetryLayer, RateLimitLayer,
    SingleFlightLayer, TimeoutLayer,
};
use weir_sim::{Chat, Fault};

use crate::support::{SHARING, instant, refusing, soon, start, until, weir};

fn hyper() -> Client<HttpConnector, Body> {
    Client::builder(TokioExecutor::new()).build_http()
}

#[tokio::test]
async fn one_stack_takes_any_body_type() {
    let (sim, server) = start(instant()).await;
    let (client, chat) = (weir("").layer(hyper()), Chat::new("Hi").to(server.url()));
    let text = String::from_utf8(chat.body().into()).unwrap();
    let pieces =
        stream::iter(text.clone().into_bytes().into_iter().map(|b| Ok::<_, Infallible>(vec![b])));
    let models = Request::get(format!("{}/v1/models", server.url())).body(Empty::<Bytes>::new());

    for response in [
        client.clone().oneshot(chat.request()).await,
        client.clone().oneshot(chat.request().map(|_| text)).await,
        client.clone().oneshot(chat.request().map(BodyExt::boxed_unsync)).await,
        client.clone().oneshot(chat.request().map(|_| axum::body::Body::from_stream(pieces))).await,
        client.clone().oneshot(models.unwrap()).await,
    ] {
        assert_eq!(response.unwrap().status(), 200);
    }
    assert!(sim.requests()[..4].iter().all(|request| *request.body() == chat.body()));
}

#[tokio::test(flavor = "multi_thread")]
async fn nested_layers_run_inside_spawned_tasks() {
    let (sim, server) = start(instant().fault(Fault::disconnect().calls(1..=1))).await;
    let client = ServiceBuilder::new()
        .layer(DeadlineLayer::new(Duration::from_secs(60)))
        .layer(CacheLayer::new(Duration::from_secs(300)))
        .layer(SingleFlightLayer::new())
        .layer(JitterRetryLayer::new().base_delay(Duration::from_millis(1)))
        .layer(CircuitBreakerLayer::new())
        .layer(RateLimitLayer::new().rpm(500).tpm(200_000))
        .layer(TimeoutLayer::new())
        .service(Client::builder(TokioExecutor::new()).build_http());

    let tasks = Vec::from_iter((0..20).map(|_| {
        let (client, request) = (client.clone(), Chat::new("Hi").to(server.url()).request());
        tokio::spawn(
            async move { client.oneshot(request).await.unwrap().into_body().bytes().await },
        )
    }));
    let mut answers = Vec::new();
    for task in tasks {
        answers.push(soon(task).await.unwrap().unwrap());
    }
    assert!(answers.iter().all(|answer| *answer == answers[0]));
    assert_eq!((sim.stats().failed, sim.stats().succeeded), (1, 1));
}

#[tokio::test]
async fn the_error_is_hypers_own() {
    let (_port, origin) = refusing();
    let call = weir(SHARING).layer(hyper()).oneshot(Chat::new("Hi").to(origin).request());
    assert!(soon(call).await.unwrap_err().is_connect());
}

#[tokio::test]
async fn dropping_a_stream_hangs_up_on_the_provider() {
    let (sim, server) = start(instant().fault(Fault::stall_after(1))).await;
    let request = Chat::new("Hi").stream().to(server.url()).request();
    let mut response = weir(SHARING).layer(hyper()).oneshot(request).await.unwrap();
    soon(response.frame()).await.unwrap().unwrap();
    assert_eq!(sim.stats().open, 1);
    drop(response);
    until(|| sim.stats().open == 0).await;
}
