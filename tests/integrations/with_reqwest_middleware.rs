//! `WeirMiddleware` in a chain with others.

use std::io;
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use http::Extensions;
use reqwest::{Request, Response};
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware, Error, Next, RequestBuilder};
use tower_weir::Scope;
use tower_weir_reqwest::WeirMiddleware;
use weir_sim::{Chat, Embed, Fault, Server, embedding};

use crate::support::*;

type Handled<'a> = BoxFuture<'a, reqwest_middleware::Result<Response>>;

/// The middleware that a call has passed, in order.
#[derive(Clone, Default)]
struct Trail(Vec<&'static str>);

fn before<'a>(request: Request, extensions: &'a mut Extensions, next: Next<'a>) -> Handled<'a> {
    extensions.get_or_insert_default::<Trail>().0.push("before");
    next.run(request, extensions)
}

fn after<'a>(request: Request, extensions: &'a mut Extensions, next: Next<'a>) -> Handled<'a> {
    extensions.get_or_insert_default::<Trail>().0.push("after");
    next.run(request, extensions)
}

fn failing<'a>(_: Request, _: &'a mut Extensions, _: Next<'a>) -> Handled<'a> {
    Box::pin(async { Err(Error::middleware(io::Error::other("no token"))) })
}

fn chain(config: &str) -> ClientBuilder {
    ClientBuilder::new(plain_reqwest()).with(before).with(WeirMiddleware::new(weir(config)))
}

fn chat(client: &ClientWithMiddleware, server: &Server) -> RequestBuilder {
    client.post(chat_url(server)).json(&json(Chat::new("Hi")))
}

async fn answer(request: RequestBuilder) -> String {
    soon(request.send()).await.unwrap().error_for_status().unwrap().text().await.unwrap()
}

#[tokio::test]
async fn earlier_middleware_sees_each_call_and_later_middleware_each_attempt() {
    let (_sim, server) = start(instant().fault(Fault::status(503).calls(1..=1))).await;
    let client = chain(SHARING).with(after).build();
    for expected in [&["before", "after", "after"][..], &["before"]] {
        let (request, mut extensions) =
            (chat(&client, &server).build().unwrap(), Extensions::new());
        let response = client.execute_with_extensions(request, &mut extensions).await.unwrap();
        assert_eq!(response.url().as_str(), chat_url(&server));
        response.error_for_status().unwrap().bytes().await.unwrap();
        assert_eq!(extensions.get::<Trail>().unwrap().0, expected);
    }
}

#[tokio::test]
async fn an_extension_reaches_the_layers() {
    let (sim, server) = start(instant()).await;
    let client = chain(SHARING).build();
    for scope in ["a", "b", "a"] {
        answer(chat(&client, &server).with_extension(Scope::new(scope))).await;
    }
    assert_eq!(sim.stats().calls, 2);
}

#[tokio::test]
async fn a_later_middlewares_error_comes_back_as_it_was() {
    let (_sim, server) = start(instant()).await;
    let error = chat(&chain("").with(failing).build(), &server).send().await.unwrap_err();
    assert!(matches!(error, Error::Middleware(cause) if cause.is::<io::Error>()));
}

#[tokio::test]
async fn a_requests_timeout_is_kept() {
    let (_sim, server) = start(instant().fault(Fault::hang())).await;
    let request = chat(&chain("").build(), &server).timeout(Duration::from_millis(10));
    assert!(soon(request.send()).await.unwrap_err().is_timeout());
}

#[tokio::test]
async fn an_attempt_that_the_layers_give_up_is_hung_up_on() {
    let (sim, server) = start(instant().fault(Fault::hang().calls(1..=1))).await;
    answer(chat(&chain("timeout.response = '1s'").build(), &server)).await;
    until(|| sim.stats().abandoned == 1).await;
}

#[tokio::test]
async fn callers_that_share_a_call_outlive_the_one_that_started_it() {
    let (sim, server) = start(instant().fault(Fault::hang().calls(1..=1))).await;
    let client = chain("single_flight = {}").build();
    let first = tokio::spawn(answer(chat(&client, &server)));
    until(|| sim.stats().open == 1).await;

    let mut others = join_all((0..4).map(|_| answer(chat(&client, &server))));
    tokio::select! {
        _ = &mut others => panic!("they should be waiting for the first call"),
        () = tokio::time::sleep(Duration::from_millis(50)) => first.abort(),
    }
    let answers = others.await;
    assert!(answers.iter().all(|answer| *answer == answers[0]));
    assert_eq!(sim.stats().calls, 2);
}

/// A batch leaves only once it is full.
const BATCHES_OF_THREE: &str = "batch = { max_delay = '1h', max_inputs = 3 }";

async fn embed(client: ClientWithMiddleware, origin: String, text: &str) {
    let request = client.post(origin + "/v1/embeddings").body(Embed::new(text).body());
    let answer: serde_json::Value = serde_json::from_str(&answer(request).await).unwrap();
    assert_eq!(answer["data"][0]["embedding"], serde_json::json!(embedding(text)));
}

#[tokio::test]
async fn embeddings_are_merged_and_a_refused_batch_is_halved() {
    let (sim, server) = start(instant().fault(Fault::status(413).calls(2..=2))).await;
    let client = chain(BATCHES_OF_THREE).build();
    for calls in [1, 4] {
        join_all(["a", "b", "c"].map(|text| embed(client.clone(), server.url(), text))).await;
        assert_eq!(sim.stats().calls, calls);
    }
}

#[tokio::test]
async fn a_batch_outlives_the_caller_that_was_sending_it() {
    let (sim, server) = start(instant().fault(Fault::hang().calls(1..=1))).await;
    let client = chain(BATCHES_OF_THREE).build();
    let [first, others @ ..] =
        ["a", "b", "c"].map(|text| tokio::spawn(embed(client.clone(), server.url(), text)));
    until(|| sim.stats().open == 1).await;
    first.abort();
    assert!(join_all(others).await.iter().all(Result::is_ok));
    assert_eq!(sim.stats().calls, 2);
}
