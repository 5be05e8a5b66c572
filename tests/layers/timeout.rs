use std::time::Duration;

use futures_util::{StreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use tower::Layer;
use tower_weir::{
    Body, BodyErrorKind, Deadline, DeadlineLayer, RefusalKind, TimeoutLayer, Verdict,
};
use weir_sim::{Fault, Sim};

use crate::mock::*;
use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_provider_that_never_answers_gives_a_504() {
    let sim = Sim::builder().fault(Fault::hang()).build();
    let answer = send(&TimeoutLayer::new().layer(sim.clone()), chat()).await;
    assert_eq!((answer.status, answer.refusal()), (504, Some(RefusalKind::Timeout)));
    assert_eq!(answer.took, secs(600));
    assert_eq!(sim.stats().abandoned, 1);
}

#[tokio::test(start_paused = true)]
async fn a_model_has_its_own_timeouts() {
    let layer = TimeoutLayer::new()
        .response(secs(10))
        .idle(secs(20))
        .model_response("o3*", secs(90))
        .model_response("o3-mini", secs(30))
        .model_idle("o3*", secs(40));
    let client = layer.layer(Sim::builder().fault(Fault::hang()).build());
    for (model, limit) in [("gpt", 10), ("o3-pro", 90), ("o3-mini", 30)] {
        assert_eq!(send(&client, chat().model(model)).await.took, secs(limit));
    }
    let client = layer.layer(Sim::builder().instant().fault(Fault::stall_after(1)).build());
    for (model, limit) in [("gpt", 20), ("o3-pro", 40)] {
        assert_eq!(send(&client, chat().model(model).stream()).await.took, secs(limit));
    }
}

#[tokio::test(start_paused = true)]
async fn a_stalled_body_ends_in_an_error_and_is_hung_up_on() {
    let sim = Sim::builder().fault(Fault::stall_after(3)).build();
    let client = TimeoutLayer::new().layer(sim.clone());
    for request in [chat().stream(), chat()] {
        let answer = send(&client, request).await;
        assert_eq!((answer.status, answer.error), (200, Some(BodyErrorKind::IdleTimeout)));
        assert_eq!(answer.took, ms(360) + secs(300));
        assert_eq!(answer.report().outcome().await.verdict(), Verdict::Failed);
    }
    assert_eq!(sim.stats().open, 0);
}

#[tokio::test(start_paused = true)]
async fn a_long_stream_that_keeps_talking_is_not_cut() {
    let sim = Sim::builder().latency(secs(9), secs(9)).build();
    let client = TimeoutLayer::new().response(secs(10)).idle(secs(10)).layer(sim);
    let answer = send(&client, chat().stream()).await;
    assert!(answer.is_ok());
    assert_eq!(answer.took, secs(99));
}

#[tokio::test(start_paused = true)]
async fn a_slow_reader_is_not_the_providers_silence() {
    let provider = upstream(|| event_stream(paced(secs(1), [data(CONTENT), data(DONE)])));
    let client = TimeoutLayer::new().idle(secs(2)).layer(provider);
    let mut response = open(&client, chat().stream()).await;
    after(secs(60), response.frame()).await.unwrap().unwrap();
    assert!(after(secs(60), Answer::read(response)).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn silence_after_the_last_event_is_no_error() {
    let frames = || stream::iter([data(CONTENT), data(DONE)]).chain(stream::pending());
    let provider = upstream(move || event_stream(Body::new(StreamBody::new(frames()))));
    let answer = send(&TimeoutLayer::new().layer(provider), chat().stream()).await;
    assert!(answer.is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_deadline_ends_the_wait_for_headers_and_forbids_a_retry() {
    let sim = Sim::builder().fault(Fault::hang()).build();
    let answer = send(&DeadlineLayer::new(secs(30)).layer(sim.clone()), chat()).await;
    assert_eq!((answer.status, answer.refusal()), (504, Some(RefusalKind::Deadline)));
    assert_eq!((answer.took, answer.header("x-should-retry")), (secs(30), Some("false")));
    assert_eq!(sim.stats().open, 0);
}

#[tokio::test(start_paused = true)]
async fn a_deadline_cuts_a_stream() {
    let sim = Sim::builder().latency(secs(1), secs(1)).build();
    let answer = send(&DeadlineLayer::new(ms(4500)).layer(sim.clone()), chat().stream()).await;
    assert_eq!((answer.error, answer.took), (Some(BodyErrorKind::Deadline), ms(4500)));
    assert_eq!((answer.events().len(), sim.stats().open), (4, 0));
}

#[tokio::test(start_paused = true)]
async fn the_earlier_deadline_applies() {
    let client = DeadlineLayer::new(secs(30)).layer(Sim::builder().fault(Fault::hang()).build());
    for (own, took) in [(5, 5), (50, 30)] {
        assert_eq!(send(&client, chat().with(Deadline::after(secs(own)))).await.took, secs(took));
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_already_late_is_not_sent() {
    let sim = Sim::new();
    let client = DeadlineLayer::new(secs(30)).layer(sim.clone());
    let answer = send(&client, chat().with(Deadline::after(secs(0)))).await;
    assert_eq!((answer.refusal(), sim.stats().calls), (Some(RefusalKind::Deadline), 0));
}

#[tokio::test(start_paused = true)]
async fn a_deadline_covers_reading_the_request() {
    let request = chat().request().map(|_| paced(secs(99), [data(chat().body())]));
    let answer = send(&DeadlineLayer::new(secs(30)).layer(Sim::new()), request).await;
    assert_eq!((answer.refusal(), answer.took), (Some(RefusalKind::Deadline), secs(30)));
}

#[tokio::test(start_paused = true)]
async fn the_longest_durations_do_not_overflow() {
    let timeout = TimeoutLayer::new().response(Duration::MAX).idle(Duration::MAX);
    let client = (DeadlineLayer::new(Duration::MAX), timeout).layer(Sim::new());
    assert!(send(&client, chat().stream().with(Deadline::after(Duration::MAX))).await.is_ok());
}
