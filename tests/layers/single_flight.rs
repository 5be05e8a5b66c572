use std::io;

use futures_util::future::join_all;
use http::{HeaderMap, Request, Response};
use http_body::Frame;
use http_body_util::BodyExt;
use tokio::join;
use tokio::time::sleep;
use tower::{Layer, ServiceExt, service_fn};
use tower_weir::{
    Body, BodyErrorKind, CircuitBreakerLayer, Deadline, DeadlineLayer, JitterRetryLayer, Priority,
    RateLimitLayer, RefusalKind, SingleFlightLayer, Source, Verdict,
};
use weir_sim::{Chat, Fault, Sim};

use crate::mock::*;
use crate::support::*;

/// A stream opens after 1 s, and every answer ends after 2 s.
fn shared() -> (Client, Sim) {
    let sim = Sim::builder().latency(secs(1), ms(100)).build();
    (SingleFlightLayer::new().layer(sim.clone()), sim)
}

#[tokio::test(start_paused = true)]
async fn identical_concurrent_calls_share_one_and_later_ones_do_not() {
    for request in [chat(), chat().stream()] {
        let (client, sim) = shared();
        let answers = join_all((0..20).map(|_| tokio::spawn(send(&client, request.clone())))).await;
        let answers = Vec::from_iter(answers.into_iter().map(Result::unwrap));
        assert!(
            answers.iter().all(|a| a.is_ok() && a.body == answers[0].body && a.took == secs(2))
        );
        let sources = [0, 1].map(|caller| answers[caller].report().source());
        assert_eq!((sources, sim.stats().calls), ([Source::Provider, Source::Flight], 1));
        assert_eq!(send(&client, request).await.number(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_late_joiner_gets_the_stream_from_its_start_and_then_as_it_comes() {
    let (client, _) = shared();
    let call = || send(&client, chat().stream());
    let (first, late) = join!(call(), after(ms(1750), call()));
    assert_eq!(late.body, first.body);
    assert_eq!(late.frames[0], secs(0));
    assert!(late.frames.contains(&ms(50)) && late.frames.contains(&ms(150)));
}

#[tokio::test(start_paused = true)]
async fn the_first_caller_may_leave_at_any_time() {
    for (request, patience) in [(chat(), 500), (chat().stream(), 500), (chat().stream(), 1550)] {
        let (client, sim) = shared();
        tokio::spawn(abandon(ms(patience), send(&client, request.clone())));
        let others = after(ms(1), send_all(&client, [&request; 4])).await;
        assert!(others.iter().all(|answer| answer.is_ok() && answer.took == ms(1999)));
        assert_eq!(sim.stats().calls, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn the_upstream_call_is_dropped_when_the_last_caller_leaves() {
    for (request, last) in [(chat(), 500), (chat().stream(), 1550)] {
        let (client, sim) = shared();
        join_all([100, last, 200].map(|after| abandon(ms(after), send(&client, &request)))).await;
        assert_eq!((sim.stats().abandoned, sim.timeline().calls[0].ended), (1, Some(ms(last))));
        assert_eq!(send(&client, request).await.number(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_is_no_longer_polled_blocks_nobody() {
    let (client, _) = shared();
    let mut forgotten = Box::pin(send(&client, chat().stream()));
    abandon(ms(10), &mut forgotten).await;
    let other = send(&client, chat().stream()).await;
    assert_eq!(other.took, ms(1990));
    assert_eq!(forgotten.await.body, other.body);
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_falls_behind_the_buffer_gets_an_error_and_nobody_joins_then() {
    let (_, sim) = shared();
    let client = SingleFlightLayer::new().max_buffer_bytes(500).layer(sim);
    let request = chat().stream();
    let (stalled, reader, late) = join!(
        open(&client, &request),
        send(&client, &request),
        after(ms(1850), send(&client, &request))
    );
    assert!(reader.is_ok() && reader.took == secs(2));
    assert!(late.is_ok() && late.number() == 2);
    assert_eq!(Answer::read(stalled).await.error, Some(BodyErrorKind::Lagged));
}

#[tokio::test(start_paused = true)]
async fn a_slow_reader_gets_every_byte_as_the_buffer_turns_over() {
    let lines = || (0..500).map(|line| format!(": {line}\n")).chain([DONE.to_owned()]);
    let provider = upstream(move || event_stream(paced(ms(1), lines().map(data))));
    let client = SingleFlightLayer::new().max_buffer_bytes(100).layer(provider);
    let slow = async {
        let (mut response, mut read) = (open(&client, chat().stream()).await, Vec::new());
        while let Some(frame) = after(ms(4), response.frame()).await {
            read.extend(frame.unwrap().into_data().unwrap());
        }
        String::from_utf8(read).unwrap()
    };
    let (fast, slow) = join!(send(&client, chat().stream()), slow);
    assert_eq!([fast.body, slow], [0; 2].map(|_| String::from_iter(lines())));
}

#[tokio::test(start_paused = true)]
async fn nobody_joins_a_stream_that_is_over() {
    let (client, _) = shared();
    let request = chat().stream();
    let (_stalled, _) = join!(open(&client, &request), send(&client, &request));
    assert_eq!(send(&client, request).await.number(), 2);
}

#[tokio::test(start_paused = true)]
async fn all_get_the_trailers_or_the_break() {
    let trailers = || HeaderMap::from_iter([(http::header::ETAG, 7.into())]);
    let frames = move || [data(CONTENT), data(DONE), Ok(Frame::trailers(trailers()))];
    let provider = upstream(move || event_stream(paced(secs(1), frames())));
    let answers = send_all(&SingleFlightLayer::new().layer(provider), [&chat().stream(); 3]).await;
    assert!(answers.iter().all(|answer| answer.trailers == Some(trailers())));

    let (client, sim) = shared();
    sim.inject(Fault::reset_after(2));
    for answer in send_all(&client, [&chat().stream(); 3]).await {
        assert_eq!((answer.events().len(), answer.error), (3, Some(BodyErrorKind::Transport)));
        assert_eq!(answer.report().outcome().await.verdict(), Verdict::Failed);
    }
}

#[tokio::test(start_paused = true)]
async fn one_caller_gets_the_error_and_the_others_its_text_without_secrets() {
    let failing = service_fn(|_: Request<Body>| {
        let error = io::Error::other("no route to https://me:secret@host/v1?key=secret today");
        after(secs(1), async { Err::<Response<Body>, _>(error) })
    });
    let client = SingleFlightLayer::new().layer(failing);
    let results = join_all([0; 3].map(|_| try_send(&client, chat()))).await;
    assert_eq!(results.iter().filter(|result| result.is_err()).count(), 1);
    for answer in results.into_iter().flatten() {
        assert_eq!((answer.status, answer.refusal()), (502, Some(RefusalKind::SharedCallFailed)));
        assert!(answer.body.contains("no route to") && !answer.body.contains("secret"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_panic_below_does_not_strand_the_others() {
    let (_, sim) = shared();
    let panicking = foreign(sim).map_response(|response| {
        assert_ne!(response.headers()["x-request-id"], "1", "a fault below the layers");
        response
    });
    let client = SingleFlightLayer::new().layer(panicking);
    let results = join_all([0; 3].map(|_| tokio::spawn(send(&client, chat())))).await;
    assert_eq!(results.iter().filter(|result| result.is_err()).count(), 1);
    assert!(results.iter().flatten().any(Answer::is_ok));
}

#[tokio::test(start_paused = true)]
async fn a_caller_can_ask_for_an_answer_of_its_own() {
    for directive in ["no-cache", "no-store", "max-age=0, No-Cache"] {
        let own = chat().header("cache-control", directive);
        let answers = send_all(&shared().0, [&own, &chat(), &own, &chat()]).await;
        assert_eq!(Vec::from_iter(answers.iter().map(Answer::number)), [1, 2, 3, 2]);
    }
}

#[tokio::test(start_paused = true)]
async fn each_caller_keeps_its_own_deadline() {
    for request in [chat(), chat().stream()] {
        let (client, sim) = shared();
        let client = DeadlineLayer::new(secs(60)).layer(client);
        let within = |millis| request.clone().with(Deadline::after(ms(millis)));
        let answers = send_all(&client, [500, 1550, 9000].map(within)).await;
        let ends = Vec::from_iter(answers.iter().map(|answer| (answer.is_ok(), answer.took)));
        assert_eq!(ends, [(false, ms(500)), (false, ms(1550)), (true, secs(2))]);
        assert_eq!(sim.stats().calls, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn retries_go_on_for_the_most_patient_caller() {
    let (_, sim) = shared();
    sim.inject(Fault::status(429).header("retry-after", "10").after(secs(1)).calls(1..=1));
    let client = (SingleFlightLayer::new(), JitterRetryLayer::new()).layer(sim);
    let hasty = chat().with(Deadline::after(secs(5)));
    let (hasty, patient) = join!(send(&client, hasty), send(&client, chat()));
    assert_eq!((hasty.refusal(), hasty.took), (Some(RefusalKind::Deadline), secs(5)));
    assert!(patient.is_ok() && patient.number() == 2);
}

#[tokio::test(start_paused = true)]
async fn a_local_refusal_is_never_shared() {
    let (_, sim) = shared();
    let below = DeadlineLayer::new(secs(60)).layer(sim);
    let flights = SingleFlightLayer::new();
    for client in [flights.layer(below.clone()), flights.layer(foreign(below))] {
        let hasty = send(&client, chat().with(Deadline::after(secs(1))));
        let (hasty, patient) = join!(hasty, after(ms(1), send(&client, chat())));
        assert_eq!(hasty.refusal(), Some(RefusalKind::Deadline));
        assert!(patient.is_ok(), "{patient:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_flight_waits_at_the_priority_of_its_most_urgent_caller() {
    let below = RateLimitLayer::new().max_concurrent(1);
    let flights = SingleFlightLayer::new();
    for client in
        [(&flights, &below).layer(Sim::new()), flights.layer(foreign(below.layer(Sim::new())))]
    {
        for prompt in ["a", "b", "c", "shared"] {
            tokio::spawn(send(&client, Chat::new(prompt)));
        }
        let urgent = after(ms(1), send(&client, Chat::new("shared").with(Priority::MAX))).await;
        assert_eq!((urgent.number(), urgent.report().source()), (2, Source::Flight));
        sleep(secs(60)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_shared_failure_counts_once() {
    let (_, sim) = shared();
    sim.inject(Fault::status(500).after(secs(1)));
    let breaker = CircuitBreakerLayer::new();
    let client = (SingleFlightLayer::new(), &breaker).layer(sim);
    assert!(send_all(&client, vec![chat(); 30]).await.iter().all(|answer| answer.status == 500));
    assert_eq!(breaker.snapshot()[0].failures(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_same_layer_twice_does_not_wait_for_itself() {
    let (flights, sim) = (SingleFlightLayer::new(), Sim::new());
    let client = flights.layer(foreign((&flights, &flights).layer(sim.clone())));
    assert!(send_all(&client, vec![chat(); 3]).await.iter().all(Answer::is_ok));
    assert_eq!(sim.stats().calls, 1);
}

#[tokio::test(start_paused = true)]
async fn a_shared_body_tells_its_length_and_its_end() {
    use http_body::Body as _;
    let answer = || {
        let body = http_body_util::Full::new(bytes::Bytes::from("{}"));
        http::Response::new(tower_weir::Body::new(body.boxed_unsync()))
    };
    let client = SingleFlightLayer::new().layer(crate::mock::upstream(answer));
    let mut body = open(&client, chat()).await.into_body();
    assert_eq!((body.size_hint().exact(), body.is_end_stream()), (Some(2), false));
    body.frame().await.unwrap().unwrap();
    assert!(body.is_end_stream());
}
