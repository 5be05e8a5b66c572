//! Bad inputs, failing providers and callers that leave.

use futures_util::future::join_all;
use tower::ServiceExt;
use tower_weir::{Body, Deadline, JitterRetryLayer, RefusalKind};

use super::*;

#[tokio::test(start_paused = true)]
async fn one_bad_input_fails_only_its_own_caller() {
    let sim = Sim::new();
    let mut calls: Vec<_> = singles(63).collect();
    calls.insert(20, Embed::new(weir_sim::prose(9000)));
    let mut answers = send_all(&batched(&sim), calls).await;
    let bad = answers.remove(20);
    assert!(bad.status == 400 && bad.body.contains("'input[0]'"), "{bad:?}");
    assert_singles(&answers);
    assert_eq!(sim.stats().calls, 1 + 2 * 6);
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_is_too_large_for_the_provider_is_halved() {
    let sim = Sim::builder().fault(Fault::status(413).calls(1..=1)).build();
    assert_singles(&send_all(&batched(&sim), singles(8)).await);
    assert_eq!(sizes(&sim), [8, 4, 4]);
}

#[tokio::test(start_paused = true)]
async fn a_failure_that_concerns_all_is_told_to_all() {
    for status in [401, 404, 429, 503] {
        let sim = Sim::builder().fault(Fault::status(status)).build();
        let answers = send_all(&batched(&sim), singles(4)).await;
        assert!(answers.iter().all(|answer| answer.status == status));
        assert_eq!(sim.stats().calls, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn after_a_response_that_cannot_be_shared_out_each_call_goes_alone() {
    let item = r#"{"index":0,"embedding":[1]}"#;
    let faults = [
        Fault::status(500),
        Fault::reset_after(0),
        Fault::status(200).body("<html>"),
        Fault::status(200).body(format!(r#"{{"data":[{item}]}}"#)),
        Fault::status(200).body(format!(r#"{{"data":[{item},{item}]}}"#)),
        Fault::status(200).body(format!(r#"{{"data":[{item},{{"index":1}}]}}"#)),
    ];
    for fault in faults {
        let sim = Sim::builder().fault(fault.calls(1..=1)).build();
        assert_singles(&send_all(&batched(&sim), singles(2)).await);
        assert_eq!(sizes(&sim), [2, 1, 1]);
    }
}

#[tokio::test(start_paused = true)]
async fn one_caller_gets_a_transport_error_and_the_others_a_502() {
    let client = batched(&Sim::builder().fault(Fault::disconnect()).build());
    let results = join_all(singles(3).map(|call| try_send(&client, call))).await;
    let refusals: Vec<_> = results.iter().flatten().map(Answer::refusal).collect();
    assert_eq!(refusals, [Some(RefusalKind::SharedCallFailed); 2]);
}

#[tokio::test(start_paused = true)]
async fn a_batch_is_retried_as_one() {
    let sim = Sim::builder().fault(Fault::status(503).calls(1..=2)).build();
    let client = BatchLayer::new().layer(JitterRetryLayer::new().layer(sim.clone()));
    let answers = send_all(&client, singles(4)).await;
    assert_singles(&answers);
    assert_eq!((sizes(&sim), answers[3].report().attempts()), (vec![4; 3], 3));
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_leaves_does_not_hurt_the_others() {
    for (patience, size) in [(ms(1), 2), (ms(100), 3)] {
        let sim = Sim::new();
        let client = batched(&sim);
        let first = abandon(patience, send(&client, Embed::new("gone")));
        assert_singles(&tokio::join!(first, send_all(&client, singles(2))).1);
        assert_eq!(sizes(&sim), [size]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_call_is_dropped_when_the_last_caller_leaves() {
    for (patience, calls) in [(ms(1), 0), (ms(100), 1)] {
        let sim = Sim::builder().fault(Fault::hang()).build();
        abandon(patience, send_all(&batched(&sim), singles(3))).await;
        tokio::time::sleep(ms(10)).await;
        assert_eq!((sim.stats().calls, sim.stats().open), (calls, 0));
        assert_eq!(tokio::runtime::Handle::current().metrics().num_alive_tasks(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn each_caller_keeps_its_own_deadline() {
    let sim = Sim::builder().fault(Fault::status(429).header("retry-after", "2").calls(1..=1));
    let client = BatchLayer::new().layer(JitterRetryLayer::new().layer(sim.build()));
    let calls = [Embed::new("a").with(Deadline::after(secs(1))), Embed::new("b").request()];
    let answers = send_all(&client, calls).await;
    assert_eq!((answers[0].refusal(), answers[0].took), (Some(RefusalKind::Deadline), secs(1)));
    assert_embeds(&answers[1], &["b"]);
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_is_not_polled_holds_nobody_up() {
    let client = batched(&Sim::new());
    let mut idle = Box::pin(send(&client, Embed::new("idle")));
    let (_, answers) = tokio::join!(abandon(ms(50), &mut idle), send_all(&client, singles(2)));
    assert_singles(&answers);
    assert_embeds(&idle.await, &["idle"]);
}

#[tokio::test(start_paused = true)]
async fn a_whole_batch_that_is_not_polled_holds_the_next_up_for_a_second() {
    let client = batched(&Sim::builder().instant().build());
    let mut idle = Box::pin(send(&client, Embed::new("idle")));
    abandon(ms(1), &mut idle).await;
    assert_eq!(after(ms(50), send(&client, Embed::new("b"))).await.took, ms(1005));
    assert_eq!(send(&client, Embed::new("c")).await.took, ms(5));
    assert_embeds(&idle.await, &["idle"]);
}

#[tokio::test(start_paused = true)]
async fn a_body_that_stalls_is_dropped_when_the_last_caller_leaves() {
    let sim = Sim::builder().fault(Fault::stall_after(0)).build();
    abandon(secs(1), send_all(&batched(&sim), singles(3))).await;
    tokio::time::sleep(ms(10)).await;
    assert_eq!((sim.stats().calls, sim.stats().open), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_merged_call_is_sent_from_within_a_callers_future() {
    tokio::task_local!(static CALLER: ());
    let sim = Sim::new();
    let inner = sim.clone().map_request(|request: http::Request<Body>| CALLER.with(|()| request));
    let client = BatchLayer::new().layer(inner);
    assert_singles(&CALLER.scope((), send_all(&client, singles(3))).await);
    assert_eq!(sizes(&sim), [3]);
}

#[tokio::test(start_paused = true)]
async fn a_panic_below_strands_nobody() {
    let inner = Sim::new().map_request(|request: http::Request<Body>| {
        assert!(
            http_body::Body::size_hint(request.body()).lower() < 50,
            "a fault below the layers"
        );
        request
    });
    assert_singles(&send_all(&BatchLayer::new().layer(inner), singles(4)).await);
}
