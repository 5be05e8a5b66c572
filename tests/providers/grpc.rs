//! gRPC, which the layers judge by `grpc-status` and otherwise leave alone.

use std::convert::Infallible;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::Request;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tokio::time::Instant;
use tower::{Layer, ServiceExt, service_fn};
use tower_weir::Verdict::{CallerError, Cancelled, Failed, QuotaExhausted, Success, Throttled};
use tower_weir::{Body, CircuitBreakerLayer, RateLimitLayer, Source};

use crate::support::*;

const MESSAGE: &str = "\0\0\0\0\x02hi";

fn call() -> Request<String> {
    let request = Request::post("http://models.test/inference.Model/Predict");
    request.header("content-type", "application/grpc+proto").body(MESSAGE.into()).unwrap()
}

fn answer(data: &str) -> Script {
    Script::new(200, "application/grpc", data)
}

#[tokio::test(start_paused = true)]
async fn the_status_is_read_from_trailers_or_headers_and_nothing_is_retried_or_cached() {
    let verdicts = [
        (Success, &["0"][..]),
        (Cancelled, &["1"]),
        (Throttled, &["8"]),
        (Failed, &["2", "4", "13", "14", "15", "999", "junk"]),
        (CallerError, &["3", "5", "6", "7", "9", "10", "11", "12", "16"]),
    ];
    for (verdict, code) in verdicts.iter().flat_map(|(v, codes)| codes.iter().map(|c| (*v, *c))) {
        let in_trailers = answer(MESSAGE).trailers(&[("grpc-status", code)]);
        for script in [in_trailers, answer("").header("grpc-status", code)] {
            let stack = Stack::over([script.clone()]);
            let first = stack.send(&call()).await;
            let counts = (stack.attempts(), stack.failures());
            assert_eq!(
                (first.verdict, counts),
                (verdict, (1, (verdict == Failed).into())),
                "{code}"
            );
            assert_eq!((first.body, first.error), (script.body(), None));
            assert_eq!(first.trailers.unwrap_or(first.headers)["grpc-status"], code);
            assert_eq!(stack.send(&call()).await.source, Source::Provider);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_with_no_status_has_failed() {
    let stack = Stack::over([answer(MESSAGE)]);
    let answer = stack.send(&call()).await;
    assert_eq!((answer.verdict, answer.error, stack.failures()), (Failed, None, 1));
}

#[tokio::test(start_paused = true)]
async fn a_pushback_in_trailers_or_headers_pauses_the_lane() {
    for code in ["8", "14"] {
        let fields = [("grpc-status", code), ("grpc-retry-pushback-ms", "20500")];
        let in_headers = fields.iter().fold(answer(""), |script, (k, v)| script.header(k, v));
        for script in [answer(MESSAGE).trailers(&fields), in_headers] {
            let stack = Stack::over([script]);
            stack.send(&call()).await;
            stack.send(&call()).await;
            assert_eq!((stack.arrivals()[1] - LATENCY).as_millis() / 100, 205, "{code}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_limiter_refuses_in_grpcs_terms() {
    let layers = layers().with_rate_limit(RateLimitLayer::new().rpm(1).max_wait(secs(0)));
    let stack = Stack::of(layers, [answer(MESSAGE).trailers(&[("grpc-status", "0")])]);
    stack.send(&call()).await;
    let Answer { status, headers, .. } = stack.send(&call()).await;
    let pushback: u64 = headers["grpc-retry-pushback-ms"].to_str().unwrap().parse().unwrap();
    assert_eq!((status, stack.attempts()), (200, 1));
    assert_eq!(headers["grpc-status"], "8");
    assert!((59_900..=61_000).contains(&pushback), "{pushback}");
}

#[tokio::test(start_paused = true)]
async fn a_call_with_no_answer_is_deadline_exceeded() {
    let silent = service_fn(|_| std::future::pending::<Result<http::Response<Body>, Infallible>>());
    let response = layers().layer(silent).oneshot(call()).await.unwrap();
    assert_eq!(response.status(), 200);
    assert_eq!(response.headers()["grpc-status"], "4");
}

#[tokio::test(start_paused = true)]
async fn a_negative_or_unreadable_pushback_means_that_no_wait_helps() {
    for pushback in ["-1", "soon", "4000000000"] {
        let fields = [("grpc-status", "8"), ("grpc-retry-pushback-ms", pushback)];
        let stack = Stack::over([answer("").trailers(&fields)]);
        assert_eq!(stack.send(&call()).await.verdict, QuotaExhausted, "{pushback}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_open_circuit_refuses_in_grpcs_terms() {
    let layers = layers().with_circuit_breaker(CircuitBreakerLayer::new().min_calls(1));
    let stack = Stack::of(layers, [answer(MESSAGE).trailers(&[("grpc-status", "14")])]);
    stack.send(&call()).await;
    let Answer { status, headers, body, .. } = stack.send(&call()).await;
    assert_eq!((status, body.len(), stack.attempts()), (200, 0, 1));
    assert_eq!(headers["content-type"], "application/grpc");
    assert_eq!(headers["grpc-status"], "14");
    assert_eq!(headers["grpc-retry-pushback-ms"], "30000");
}

#[tokio::test(start_paused = true)]
async fn a_silent_stream_ends_with_deadline_exceeded() {
    let (stack, start) = (Stack::over([answer(MESSAGE).pause(secs(1000))]), Instant::now());
    let answer = stack.send(&call()).await;
    assert_eq!(
        (answer.verdict, answer.error, start.elapsed()),
        (Failed, None, LATENCY + secs(300))
    );
    assert_eq!(answer.trailers.unwrap()["grpc-status"], "4");
}

#[tokio::test(start_paused = true)]
async fn messages_flow_both_ways_while_the_request_is_still_open() {
    let echo = service_fn(async |request: Request<Body>| {
        Ok::<_, Infallible>(http::Response::new(request.into_body()))
    });
    let first = stream::iter([Ok::<_, Infallible>(Frame::data(Bytes::from(MESSAGE)))]);
    let request = call().map(|_| StreamBody::new(first.chain(stream::pending())));
    let start = Instant::now();
    let mut response = layers().layer(echo).oneshot(request).await.unwrap();
    assert_eq!(response.frame().await.unwrap().unwrap().into_data().unwrap(), MESSAGE);
    assert!(start.elapsed().is_zero());
}
