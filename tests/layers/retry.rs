use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use http::{Request, Response};
use tower::{Layer, service_fn};
use tower_weir::{
    Body, BodyErrorKind, CircuitBreakerLayer, Deadline, JitterRetryLayer, RefusalKind,
    TimeoutLayer, Verdict,
};
use weir_sim::{Fault, Sim};

use crate::mock::*;
use crate::support::*;

/// The default layer, over a provider that takes no time.
fn over(fault: Fault) -> (Client, Sim) {
    let sim = Sim::builder().instant().fault(fault).build();
    (JitterRetryLayer::new().layer(sim.clone()), sim)
}

fn throttle(retry_after: &str) -> Fault {
    Fault::status(429).header("retry-after", retry_after)
}

#[tokio::test(start_paused = true)]
async fn passing_failures_are_retried_with_the_same_request() {
    let statuses =
        [408, 409, 429, 498, 500, 501, 502, 503, 504, 520, 524, 529, 599].map(Fault::status);
    for fault in statuses.into_iter().chain([Fault::disconnect()]) {
        let (client, sim) = over(fault.calls(1..=2));
        let answer = send(&client, chat().header("x-mine", "kept")).await;
        assert_eq!((answer.status, answer.number(), answer.report().attempts()), (200, 3, 3));
        let sent = sim.requests();
        assert_eq!((sent[2].headers(), sent[2].body()), (sent[0].headers(), &chat().body()));
    }
}

#[tokio::test(start_paused = true)]
async fn other_statuses_are_not_retried() {
    for status in [301, 400, 401, 402, 403, 404, 413, 422, 499] {
        let (client, sim) = over(Fault::status(status));
        assert_eq!((send(&client, chat()).await.status, sim.stats().calls), (status, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn the_provider_can_overrule_the_status() {
    for (status, flag, calls) in [(400, "true", 5), (503, "false", 1)] {
        let (client, sim) = over(Fault::status(status).header("x-should-retry", flag));
        assert_eq!((send(&client, chat()).await.status, sim.stats().calls), (status, calls));
    }
}

#[tokio::test(start_paused = true)]
async fn after_five_attempts_the_caller_gets_the_last_response_unchanged() {
    let (client, _) = over(Fault::status(503).header("x-theirs", "kept").body("<h1>Down</h1>"));
    let answer = send(&client, chat()).await;
    assert_eq!((answer.status, answer.number(), answer.refusal()), (503, 5, None));
    assert_eq!((answer.header("x-theirs"), &*answer.body), (Some("kept"), "<h1>Down</h1>"));

    let (client, sim) = over(Fault::disconnect());
    let error = try_send(&client, chat()).await.unwrap_err();
    assert_eq!((error.kind(), sim.stats().calls), (io::ErrorKind::ConnectionReset, 5));
}

#[tokio::test(start_paused = true)]
async fn delays_fill_the_range_from_zero_to_a_doubling_bound() {
    fastrand::seed(1);
    let mut delays = [const { Vec::new() }; 4];
    for _ in 0..100 {
        let (client, sim) = over(Fault::status(500));
        send(&client, chat()).await;
        for (all, pair) in delays.iter_mut().zip(arrivals(&sim).windows(2)) {
            all.push(pair[1] - pair[0]);
        }
    }
    for (mut all, bound) in delays.into_iter().zip([1, 2, 4, 8].map(secs)) {
        all.sort();
        assert!(all[0] < bound / 10 && bound * 9 / 10 < all[99] && all[99] <= bound, "{all:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_hint_is_a_floor_with_jitter_on_top() {
    let (client, _) = over(throttle("20").calls(1..=50));
    let mut took = Vec::from_iter(send_all(&client, vec![chat(); 50]).await.iter().map(|a| a.took));
    took.sort();
    assert!(secs(20) <= took[0] && took[0] + ms(500) < took[49] && took[49] <= secs(21));
}

#[tokio::test(start_paused = true)]
async fn a_date_is_a_hint_and_nonsense_is_none() {
    let hints = [
        ("Sun, 06 Nov 1994 08:49:57 GMT", 20),
        ("Sun, 06 Nov 1994 08:00:00 GMT", 0),
        ("soon", 0),
        ("-5", 0),
        ("NaN", 0),
        ("", 0),
    ];
    for (hint, floor) in hints {
        let fault = throttle(hint).header("date", "Sun, 06 Nov 1994 08:49:37 GMT");
        let answer = send(&over(fault.calls(1..=1)).0, chat()).await;
        assert!(answer.is_ok() && secs(floor) < answer.took && answer.took <= secs(floor + 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_hint_beyond_the_longest_delay_or_the_deadline_returns_at_once() {
    for (hint, deadline) in [("61", 3600), ("1e30", 3600), ("10", 10)] {
        let request = chat().with(Deadline::after(secs(deadline)));
        let answer = send(&over(throttle(hint)).0, request).await;
        assert_eq!((answer.status, answer.took), (429, secs(0)));
        assert_eq!(answer.header("retry-after"), Some(hint));
    }
}

#[tokio::test(start_paused = true)]
async fn no_delay_passes_the_deadline() {
    let client = JitterRetryLayer::new().base_delay(secs(60)).layer(over(Fault::status(503)).1);
    let answer = send(&client, chat().with(Deadline::after(secs(2)))).await;
    assert!(answer.status == 503 && answer.number() > 1 && answer.took < secs(2));
}

#[tokio::test(start_paused = true)]
async fn a_billing_error_is_not_retried() {
    let body = r#"{"error":{"message":"No credit.","type":"insufficient_quota","code":"insufficient_quota"}}"#;
    let answer = send(&over(Fault::status(429).body(body)).0, chat()).await;
    assert_eq!((answer.status, answer.number(), answer.took), (429, 1, secs(0)));
    assert_eq!((&*answer.body, answer.report().verdict()), (body, Verdict::QuotaExhausted));
}

#[tokio::test(start_paused = true)]
async fn a_throttle_that_mentions_billing_is_retried_after_the_delay_in_its_body() {
    let body = r#"{"error":{"code":429,"status":"RESOURCE_EXHAUSTED",
        "message":"You exceeded your current quota, please check your plan and billing details.",
        "details":[{"@type":"type.googleapis.com/google.rpc.QuotaFailure",
        "violations":[{"quotaId":"GenerateContentInputTokensPerModelPerMinute"}]},
        {"@type":"type.googleapis.com/google.rpc.RetryInfo","retryDelay":"40s"}]}}"#;
    let (_, sim) = over(Fault::status(429).body(body).calls(1..=1));
    let answer = send(&JitterRetryLayer::new().layer(foreign(sim)), chat()).await;
    assert!(answer.is_ok() && answer.number() == 2 && answer.took >= secs(40));
}

#[tokio::test(start_paused = true)]
async fn an_attempt_that_timed_out_is_retried_only_once() {
    let layers = (JitterRetryLayer::new(), TimeoutLayer::new().response(secs(2)).idle(secs(2)));
    let (_, sim) = over(Fault::hang());
    let answer = send(&layers.layer(sim.clone()), chat()).await;
    assert_eq!((answer.refusal(), sim.stats().calls), (Some(RefusalKind::Timeout), 2));

    let (_, sim) = over(Fault::stall_after(0));
    let answer = send(&layers.layer(sim.clone()), chat().stream()).await;
    assert_eq!((answer.error, sim.stats().calls), (Some(BodyErrorKind::IdleTimeout), 2));
}

#[tokio::test(start_paused = true)]
async fn an_outage_does_not_multiply_the_load_or_spend_other_models_retries() {
    let (client, sim) = over(Fault::status(503).model("down"));
    send_all(&client, vec![chat().model("down"); 1000]).await;
    assert_eq!(sim.stats().calls, 1000 + 200 + 120);

    sim.inject(Fault::status(503).calls(..=1321));
    assert!(send(&client, chat()).await.is_ok());
    let later = after(secs(70), send(&client, chat().model("down"))).await;
    assert_eq!(later.report().attempts(), 5);
}

#[tokio::test(start_paused = true)]
async fn a_new_model_does_not_refill_a_spent_budget() {
    let (client, _) = over(Fault::status(503).model("down"));
    after(secs(3600), send_all(&client, vec![chat().model("down"); 200])).await;
    send(&client, chat().model("new")).await;
    assert_eq!(send(&client, chat().model("down")).await.report().attempts(), 1);
}

#[tokio::test(start_paused = true)]
async fn throttled_calls_do_not_spend_the_budget() {
    let (client, _) = over(Fault::status(429).calls(1..=1000));
    assert!(send_all(&client, vec![chat(); 1000]).await.iter().all(Answer::is_ok));
}

#[tokio::test(start_paused = true)]
async fn a_failure_before_any_content_is_retried_and_leaves_no_trace() {
    for fault in [Fault::error_event_after(0), Fault::reset_after(0), Fault::close_after(0)] {
        let answer = send(&over(fault.clone().calls(1..=1)).0, chat().stream()).await;
        assert!(answer.is_ok() && answer.number() == 2);
        assert_eq!(answer.body.matches("assistant").count(), 1);

        let answer = send(&over(fault.calls(1..=1)).0, chat()).await;
        assert_eq!(answer.json()["id"], "chatcmpl-2");
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_after_content_reaches_the_caller() {
    use BodyErrorKind::{Transport, Truncated};
    let faults = [
        (Fault::reset_after(2), Some(Transport)),
        (Fault::close_after(2), Some(Truncated)),
        (Fault::error_event_after(2), None),
    ];
    for (fault, error) in faults {
        let (client, sim) = over(fault);
        let answer = send(&client, chat().stream()).await;
        assert_eq!((answer.error, sim.stats().calls), (error, 1));
        assert_eq!(answer.report().outcome().await.verdict(), Verdict::Failed);
    }
}

#[tokio::test(start_paused = true)]
async fn an_opening_is_held_until_its_first_content_and_no_longer_than_its_bounds() {
    let sim = Sim::builder().latency(secs(0), secs(8)).build();
    let layer = JitterRetryLayer::new;
    let holds = [
        (layer(), 5),
        (layer().hold_opening(secs(60)), 8),
        (layer().hold_opening(secs(0)), 0),
        (layer().max_opening_bytes(10), 0),
    ];
    for (layer, first_frame) in holds {
        let answer = send(&layer.layer(sim.clone()), chat().stream()).await;
        assert_eq!((answer.frames[0], answer.events().len()), (secs(first_frame), 13));
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_with_side_effects_is_retried_only_if_it_was_surely_not_processed() {
    let faults = [
        (Fault::status(429), 5),
        (Fault::status(529), 5),
        (Fault::status(503), 1),
        (Fault::disconnect(), 1),
    ];
    for (fault, calls) in faults {
        let (client, sim) = over(fault);
        _ = try_send(&client, stateful()).await;
        assert_eq!(sim.stats().calls, calls);
    }

    let dials = Arc::new(AtomicU64::new(0));
    let count = dials.clone();
    let unreachable = service_fn(move |_: Request<Body>| {
        count.fetch_add(1, Relaxed);
        async { Err::<Response<Body>, _>("connection refused") }
    });
    try_send(&JitterRetryLayer::new().layer(unreachable), stateful()).await.unwrap_err();
    assert_eq!(dials.load(Relaxed), 5);
}

#[tokio::test(start_paused = true)]
async fn a_body_that_is_not_in_memory_is_sent_once() {
    let (client, sim) = over(Fault::status(429));
    assert_eq!(send(&client, upload(paced(ms(1), [data("file")]))).await.status, 429);
    assert_eq!(sim.stats().calls, 1);
}

#[tokio::test(start_paused = true)]
async fn a_refusal_is_not_retried_and_does_not_hide_the_providers_failure() {
    let (_, sim) = over(Fault::status(500));
    let client = (JitterRetryLayer::new(), CircuitBreakerLayer::new().min_calls(1)).layer(sim);
    let first = send(&client, chat()).await;
    assert_eq!((first.status, first.number()), (500, 1));
    let second = send(&client, chat()).await;
    assert_eq!((second.refusal(), second.took), (Some(RefusalKind::CircuitOpen), secs(0)));
}

#[tokio::test(start_paused = true)]
async fn calls_that_wait_are_bounded_in_bytes_and_a_dropped_one_frees_its_place() {
    let (_, sim) = over(throttle("10"));
    let client = JitterRetryLayer::new().max_queue_bytes(3000).layer(sim.clone());
    let (_, second) = tokio::join!(abandon(secs(5), send(&client, chat())), send(&client, chat()));
    assert_eq!((second.status, second.took), (429, secs(0)));
    assert_eq!(after(secs(60), send(&client, chat())).await.report().attempts(), 5);
    assert_eq!(sim.stats().calls, 7);
}

#[tokio::test(start_paused = true)]
async fn the_last_attempts_opening_is_not_held() {
    let sim = Sim::builder().instant().fault(Fault::status(503).calls(1..=1));
    let sim = sim.fault(Fault::stall_after(0).calls(2..)).build();
    let client = JitterRetryLayer::new().attempts(2).base_delay(ms(1)).layer(sim);
    let opened = tokio::time::timeout(secs(1), open(&client, chat().stream())).await;
    assert_eq!(opened.unwrap().status(), 200);
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_spends_all_retries_leaves_another_its_own() {
    let (client, sim) = over(Fault::status(500));
    let from = |key| chat().header("authorization", key);
    send_all(&client, (0..200).map(|_| from("failing"))).await;
    assert_eq!(send(&client, from("failing")).await.report().attempts(), 1);

    let next = sim.stats().calls + 1;
    sim.heal();
    sim.inject(Fault::status(500).calls(next..=next + 1));
    let answer = send(&client, from("other")).await;
    assert_eq!((answer.status, answer.report().attempts()), (200, 3));
}
