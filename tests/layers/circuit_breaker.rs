use std::io;
use std::sync::Arc;

use http::Request;
use parking_lot::Mutex;
use tokio::time::sleep;
use tower::{Layer, ServiceExt};
use tower_weir::CircuitState::{self, Closed, HalfOpen, Open};
use tower_weir::{
    CircuitBreakerLayer, Deadline, InspectLayer, JitterRetryLayer, RateLimitLayer, RefusalKind,
    TimeoutLayer, WhenOpen,
};
use weir_sim::{Fault, Sim};

use crate::mock::*;
use crate::support::*;

const REFUSED: Option<RefusalKind> = Some(RefusalKind::CircuitOpen);

fn state(breaker: &CircuitBreakerLayer) -> CircuitState {
    breaker.snapshot()[0].state()
}

fn counts(breaker: &CircuitBreakerLayer) -> (u64, u64) {
    let circuit = &breaker.snapshot()[0];
    (circuit.calls(), circuit.failures())
}

/// A circuit that has just opened, over a provider that is healthy again.
async fn opened(breaker: CircuitBreakerLayer) -> (CircuitBreakerLayer, Client, Sim) {
    let sim = Sim::builder().fault(Fault::status(500).calls(1..=1)).build();
    let breaker = breaker.min_calls(1);
    let client = breaker.layer(sim.clone());
    send(&client, chat()).await;
    assert_eq!(state(&breaker), Open);
    (breaker, client, sim)
}

fn patient() -> CircuitBreakerLayer {
    CircuitBreakerLayer::new().when_open(WhenOpen::Wait)
}

#[tokio::test(start_paused = true)]
async fn it_opens_when_three_in_ten_of_at_least_twenty_calls_fail() {
    for (calls, failures, expected) in [(19, 19, Closed), (20, 5, Closed), (20, 6, Open)] {
        let sim = Sim::builder().fault(Fault::status(500).calls(..=failures)).build();
        let breaker = CircuitBreakerLayer::new();
        send_all(&breaker.layer(sim), vec![chat(); calls]).await;
        assert_eq!(state(&breaker), expected, "{failures} of {calls}");
    }
}

#[tokio::test(start_paused = true)]
async fn calls_leave_the_window() {
    let breaker = CircuitBreakerLayer::new();
    let client = breaker.layer(Sim::builder().fault(Fault::status(500)).build());
    send_all(&client, vec![chat(); 10]).await;
    after(secs(59), send_all(&client, vec![chat(); 9])).await;
    assert_eq!(counts(&breaker), (19, 19));
    after(secs(1), send(&client, chat())).await;
    assert_eq!(counts(&breaker), (10, 10));
}

#[tokio::test(start_paused = true)]
async fn every_kind_of_failure_counts_and_none_as_a_success() {
    let faults = [
        Fault::status(500),
        Fault::status(529),
        Fault::hang(),
        Fault::disconnect(),
        Fault::reset_after(2),
        Fault::close_after(2),
        Fault::stall_after(2),
        Fault::error_event_after(2),
    ];
    for (fault, request) in faults.iter().flat_map(|f| [(f, chat()), (f, chat().stream())]) {
        let sim = Sim::builder().fault(fault.clone()).build();
        let breaker = CircuitBreakerLayer::new().min_calls(3).failure_rate(1.0);
        let client =
            (breaker, TimeoutLayer::new().response(secs(5)).idle(secs(5))).layer(sim.clone());
        for _ in 0..3 {
            _ = try_send(&client, &request).await;
        }
        assert_eq!(send(&client, request).await.refusal(), REFUSED, "{fault:?}");
        assert_eq!(sim.stats().calls, 3);
    }
}

#[tokio::test(start_paused = true)]
async fn a_callers_errors_and_throttles_do_not_count() {
    for status in [400, 401, 404, 429] {
        let sim = Sim::builder().fault(Fault::status(status).calls(..=20)).build();
        let breaker = CircuitBreakerLayer::new().min_calls(5);
        let client = breaker.layer(sim);
        send_all(&client, vec![chat(); 20]).await;
        assert!(send(&client, chat()).await.is_ok());
        assert_eq!(counts(&breaker), (1, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn an_upload_that_the_caller_breaks_is_not_the_providers_failure() {
    let breaker = CircuitBreakerLayer::new();
    let broken = paced(ms(1), [data("half"), Err(io::ErrorKind::BrokenPipe.into())]);
    let answer = send(&breaker.layer(Sim::new()), upload(broken)).await;
    assert_eq!(
        (answer.refusal(), counts(&breaker)),
        (Some(RefusalKind::UnreadableRequest), (0, 0))
    );
}

#[tokio::test(start_paused = true)]
async fn a_stream_counts_at_its_last_event_and_not_if_it_is_left_before() {
    let breaker = CircuitBreakerLayer::new();
    let frames = || [data(CONTENT), data(DONE), data("\n")];
    let client = breaker.layer(upstream(move || event_stream(paced(secs(1), frames()))));
    for (patience, calls) in [(1500, 0), (2500, 1)] {
        abandon(ms(patience), send(&client, chat().stream())).await;
        assert_eq!(counts(&breaker), (calls, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn an_open_circuit_refuses_at_once_and_says_for_how_long() {
    let (_, client, sim) = opened(CircuitBreakerLayer::new()).await;
    let answer = after(secs(10), send(&client, chat())).await;
    assert_eq!((answer.status, answer.took, sim.stats().calls), (503, secs(0), 1));
    assert_eq!(answer.header("retry-after"), Some("20"));
    assert_eq!(answer.json()["error"]["code"], "circuit_open");
}

#[tokio::test(start_paused = true)]
async fn a_few_probes_pass_after_thirty_seconds_and_each_change_is_told() {
    let changes = Arc::new(Mutex::new(Vec::new()));
    let told = changes.clone();
    let watched = CircuitBreakerLayer::new().on_change(move |key, state| {
        assert_eq!(key, "sim.invalid/sim");
        told.lock().push(state);
    });
    let (_, client, sim) = opened(watched).await;
    sim.inject(Fault::status(500).calls(2..=2));
    assert_eq!(after(secs(30), send(&client, chat())).await.status, 500);
    assert_eq!(after(secs(29), send(&client, chat())).await.refusal(), REFUSED);

    let answers = after(secs(1), send_all(&client, vec![chat(); 5])).await;
    assert_eq!(Vec::from_iter(answers.iter().map(|a| a.status)), [200, 200, 200, 503, 503]);
    assert_eq!(*changes.lock(), [Open, HalfOpen, Open, HalfOpen, Closed]);
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_is_dropped_or_says_nothing_frees_its_place() {
    let (breaker, client, sim) = opened(CircuitBreakerLayer::new().probes(1)).await;
    after(secs(30), abandon(ms(100), send(&client, chat()))).await;
    drop(open(&client, chat().stream()).await);
    sim.inject(Fault::status(429).calls(4..=4));
    assert_eq!((send(&client, chat()).await.status, state(&breaker)), (429, HalfOpen));
    assert_eq!((send(&client, chat()).await.number(), state(&breaker)), (5, Closed));
}

#[tokio::test(start_paused = true)]
async fn a_hung_probe_loses_its_place_after_thirty_seconds() {
    let (breaker, client, sim) = opened(CircuitBreakerLayer::new().probes(1)).await;
    sim.inject(Fault::hang().calls(2..=2));
    tokio::spawn(after(secs(30), send(&client, chat())));
    assert_eq!(after(secs(59), send(&client, chat())).await.refusal(), REFUSED);
    assert!(after(secs(1), send(&client, chat())).await.is_ok());
    assert_eq!(state(&breaker), Closed);
}

#[tokio::test(start_paused = true)]
async fn late_outcomes_do_not_open_it_again() {
    let sim = Sim::builder()
        .fault(Fault::status(500).after(secs(1)).calls(1..=3))
        .fault(Fault::status(502).after(secs(20)).calls(4..=10))
        .build();
    let client = CircuitBreakerLayer::new().min_calls(3).layer(sim);
    let answers = send_all(&client, vec![chat(); 10]).await;
    assert!(answers[3..].iter().all(|answer| answer.status == 502));
    assert!(after(secs(11), send(&client, chat())).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn each_host_and_model_has_its_own_circuit() {
    let (_, client, _) = opened(CircuitBreakerLayer::new()).await;
    assert!(send(&client, chat().model("other")).await.is_ok());
    assert!(send(&client, chat().to("http://other.invalid")).await.is_ok());
    assert_eq!(send(&client, chat().header("authorization", "other")).await.refusal(), REFUSED);
}

#[tokio::test(start_paused = true)]
async fn a_closure_alone_makes_the_key_which_is_never_shown() {
    let by_key = CircuitBreakerLayer::new()
        .key(|head| head.headers["authorization"].to_str().unwrap().to_owned());
    let (breaker, client, _) = opened(by_key).await;
    assert!(send(&client, chat().header("authorization", "other")).await.is_ok());
    let refused = send(&client, chat().model("other")).await;
    assert_eq!(refused.refusal(), REFUSED);
    assert!(!format!("{refused:?} {breaker:?} {:?}", breaker.snapshot()).contains("sk-sim"));
}

#[tokio::test(start_paused = true)]
async fn an_inner_service_that_is_never_ready_does_not_delay_a_refusal() {
    let (breaker, ..) = opened(CircuitBreakerLayer::new()).await;
    let never_ready = tower::limit::ConcurrencyLimit::new(Sim::new(), 0);
    let response = breaker.layer(never_ready).oneshot(chat().request()).await.unwrap();
    assert_eq!(Answer::read(response).await.refusal(), REFUSED);
}

#[tokio::test(start_paused = true)]
async fn calls_that_are_queued_below_when_it_opens_are_not_sent() {
    let sim = Sim::builder().fault(Fault::status(500).after(secs(1))).build();
    let queue = tower::limit::ConcurrencyLimit::new(sim.clone(), 1);
    let client = CircuitBreakerLayer::new().min_calls(2).layer(queue);
    let answers = send_all(&client, vec![chat(); 10]).await;
    assert!(answers[2..].iter().all(|a| (a.refusal(), a.took) == (REFUSED, secs(2))));
    assert_eq!(sim.stats().calls, 2);
}

#[tokio::test(start_paused = true)]
async fn calls_that_are_taken_back_from_the_limiter_spend_no_quota() {
    let sim = Sim::builder().fault(Fault::status(500).after(secs(1))).build();
    let limiter = RateLimitLayer::new().rpm(100).max_concurrent(1);
    let client = (CircuitBreakerLayer::new().min_calls(2), &limiter).layer(sim.clone());
    send_all(&client, vec![chat(); 10]).await;
    assert_eq!((sim.stats().calls, limiter.snapshot()[0].quotas()[0].used()), (2, 2));
}

#[tokio::test(start_paused = true)]
async fn calls_can_wait_for_a_probe_to_close_it() {
    let (_, client, sim) = opened(patient()).await;
    let answers = send_all(&client, vec![chat(); 10]).await;
    assert!(answers.iter().all(Answer::is_ok));
    assert_eq!(arrivals(&sim)[1..], [vec![secs(30); 3], vec![ms(30_500); 7]].concat());
    assert_eq!(answers[9].report().queued(), ms(30_500));
}

#[tokio::test(start_paused = true)]
async fn calls_that_wait_go_by_priority_and_the_first_is_the_probe() {
    let (_, client, _) = opened(patient().probes(1)).await;
    let calls = [1, 5, 9, 5].map(|level| chat().with(tower_weir::Priority::new(level)));
    let answers = send_all(&client, calls).await;
    assert_eq!(answers[2].took, ms(30_500));
    assert!([0, 1, 3].iter().all(|&call| answers[call].took == secs(31)));
}

#[tokio::test(start_paused = true)]
async fn a_waiting_call_is_refused_as_soon_as_the_circuit_opens_past_its_deadline() {
    let (_, client, sim) = opened(patient().probes(1)).await;
    sim.inject(Fault::status(500));
    let hurried = chat().with(Deadline::after(secs(50)));
    let (_, hurried) = tokio::join!(send(&client, chat()), send(&client, hurried));
    assert_eq!((hurried.refusal(), hurried.took.as_secs()), (REFUSED, 30));
}

#[tokio::test(start_paused = true)]
async fn no_task_is_left_when_an_opening_circuit_refuses_its_last_waiting_call() {
    let (breaker, client, sim) = opened(patient().probes(1).probe_timeout(secs(3600))).await;
    sim.inject(Fault::status(500).after(secs(1)));
    let hurried = chat().with(Deadline::after(secs(50)));
    let (_, hurried) = tokio::join!(send(&client, chat()), send(&client, hurried));
    assert_eq!(hurried.refusal(), REFUSED);
    drop((breaker, client));
    sleep(secs(600)).await;
    assert_eq!(tokio::runtime::Handle::current().metrics().num_alive_tasks(), 0);
}

#[tokio::test(start_paused = true)]
async fn an_outage_does_not_fail_a_backlog_that_waits() {
    let outage = Fault::status(503).after(ms(100)).during(secs(5)..secs(100));
    let sim = Sim::builder().fault(outage).build();
    let queue = tower::limit::ConcurrencyLimit::new(sim.clone(), 20);
    let client = (JitterRetryLayer::new(), patient()).layer(queue);
    assert!(send_all(&client, vec![chat(); 1000]).await.iter().all(Answer::is_ok));
    assert!(sim.stats().failed <= 20 + 20 + 3 * 3, "{:?}", sim.stats());
}

#[tokio::test(start_paused = true)]
async fn a_waiting_call_takes_the_place_of_a_dropped_probe() {
    let (_, client, sim) = opened(patient().probes(1)).await;
    sim.inject(Fault::hang().calls(2..=2));
    let probe = abandon(secs(35), send(&client, chat()));
    let quitter = after(secs(31), abandon(secs(4), send(&client, chat())));
    let (.., waiter) = tokio::join!(probe, quitter, after(secs(32), send(&client, chat())));
    assert_eq!((waiter.status, waiter.took), (200, ms(3500)));
}

#[tokio::test(start_paused = true)]
async fn a_call_waits_only_within_its_deadline() {
    let (_, client, sim) = opened(patient().probes(1)).await;
    let within = |seconds| send(&client, chat().with(Deadline::after(secs(seconds))));
    let hopeless = within(30).await;
    assert_eq!((hopeless.refusal(), hopeless.took), (REFUSED, secs(0)));

    sim.inject(Fault::hang());
    tokio::spawn(send(&client, chat()));
    sleep(secs(31)).await;
    let late = within(10).await;
    assert_eq!((late.refusal(), late.took), (REFUSED, secs(10)));
}

#[tokio::test(start_paused = true)]
async fn calls_that_wait_are_bounded_in_bytes() {
    let (_, client, _) = opened(patient().max_queue_bytes(5000)).await;
    let refusals = send_all(&client, vec![chat(); 3]).await.into_iter().map(|a| a.refusal());
    assert_eq!(Vec::from_iter(refusals), [None, None, Some(RefusalKind::QueueFull)]);
}

#[tokio::test(start_paused = true)]
async fn what_was_read_of_an_oversized_body_counts_against_that_bound() {
    let breaker = patient().max_queue_bytes(5000).key(|_| "all".into());
    let client = InspectLayer::new().max_body_bytes(4000).layer(opened(breaker).await.1);
    let request = chat().request().map(|_| paced(ms(1), [data(vec![b' '; 4001])]));
    assert_eq!(send(&client, request).await.refusal(), Some(RefusalKind::QueueFull));
}

#[tokio::test(start_paused = true)]
async fn a_grpc_call_is_refused_with_a_grpc_status() {
    let sim = Sim::builder().fault(Fault::disconnect()).build();
    let client = CircuitBreakerLayer::new().min_calls(1).layer(sim);
    let request = || {
        let request = Request::post("http://sim.invalid/a.Model/Predict");
        request.header("content-type", "application/grpc").body(String::from("\0")).unwrap()
    };
    try_send(&client, request()).await.unwrap_err();
    let answer = send(&client, request()).await;
    assert_eq!((answer.status, answer.header("grpc-status")), (200, Some("14")));
}
