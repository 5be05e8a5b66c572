use std::time::Duration;

use futures_util::future::join;
use tokio::time::sleep;
use tower::Layer;
use tower_weir::{BudgetLayer, Price, Prices};
use weir_sim::{Chat, Fault, Sim};

use crate::capture::Capture;
use crate::stack;
use crate::support::*;

/// Gives the simulator's model and lane their labels, before any test can use up the places.
async fn start() -> Capture {
    let (_discarded, client) = (Capture::start(), stack("").layer(Sim::new()));
    send(&client, chat()).await;
    drop((client, _discarded));
    Capture::start()
}

#[tokio::test(start_paused = true)]
async fn calls_are_counted_and_timed_as_their_callers_saw_them() {
    let capture = start().await;
    let throttle = Fault::status(429).header("retry-after", "2").calls(1..=1);
    let client = stack("cache = {}\nsingle_flight = {}\nbudget.limit = 5")
        .layer(Sim::builder().fault(throttle).build());
    let chat = Chat::sized(1000, 500).stream_with_usage();
    let mut answers = send_all(&client, [&chat, &chat]).await;
    answers.push(send(&client, &chat).await);
    send(&client, chat.model("unpriced")).await;

    for (name, labels, value) in [
        ("weir_calls_total", &["model=sim", "verdict=success", "source=provider"][..], 1.0),
        ("weir_calls_total", &["source=flight"], 1.0),
        ("weir_calls_total", &["source=cache"], 1.0),
        ("weir_calls_total", &["verdict=refused"], 1.0),
        ("weir_refusals_total", &["code=unpriced"], 1.0),
        ("weir_tokens_total", &["kind=input", "basis=reported"], 1000.0),
        ("weir_tokens_total", &["kind=output", "basis=reported"], 500.0),
        ("weir_cost_nanos_total", &["model=sim"], 6e6),
        ("weir_saved_nanos_total", &["source=flight"], 6e6),
        ("weir_saved_nanos_total", &["source=cache"], 6e6),
        ("weir_retries_total", &["cause=throttled"], 1.0),
        ("weir_throttled_total", &["lane=sim.invalid/sim"], 1.0),
        ("weir_queue_wait_seconds_count", &[], 2.0),
        ("weir_first_chunk_seconds_count", &[], 3.0),
    ] {
        assert_eq!(capture.sum(name, labels), value, "{name} {labels:?}");
    }
    let seen = |time: fn(&Answer) -> Duration| answers.iter().map(time).sum::<Duration>();
    for (name, seen) in [
        ("weir_call_duration_seconds_sum", seen(|answer| answer.took)),
        ("weir_first_chunk_seconds_sum", seen(|answer| answer.frames[0])),
    ] {
        assert!((capture.sum(name, &[]) - seen.as_secs_f64()).abs() < 1e-6, "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_limiters_gauges_follow_its_queue_and_fall_with_no_further_call() {
    let capture = start().await;
    let client = stack("limit.rpm = 2").layer(Sim::new());
    let read = || ["weir_queue_depth", "weir_quota_used_ratio"].map(|name| capture.sum(name, &[]));
    let (_, busy) =
        join(send_all(&client, vec![chat(); 5]), after(secs(5), async { read() })).await;
    assert_eq!(busy, [3.0, 1.0]);
    assert_eq!(after(secs(5), async { read() }).await, [0.0, 0.5]);
    assert_eq!(after(secs(60), async { read() }).await, [0.0, 0.0]);
    assert_eq!(tokio::runtime::Handle::current().metrics().num_alive_tasks(), 0);
}

#[tokio::test(start_paused = true)]
async fn the_circuits_gauge_follows_its_state_and_is_cleared_with_its_layer() {
    let capture = start().await;
    let weir = stack("retry.attempts = 1\ncircuit_breaker.min_calls = 1");
    let client = weir.layer(Sim::builder().fault(Fault::status(503)).build());
    let read = || ["state=open", "state=half_open"].map(|it| capture.sum("weir_circuits", &[it]));
    send(&client, chat()).await;
    assert_eq!(after(secs(1), async { read() }).await, [1.0, 0.0]);
    assert_eq!(after(secs(31), async { read() }).await, [0.0, 1.0]);
    drop((weir, client));
    assert_eq!(read(), [0.0, 0.0]);
}

#[tokio::test(start_paused = true)]
async fn budgets_of_different_periods_have_a_gauge_each_that_falls_when_its_period_ends() {
    let capture = start().await;
    let prices = Prices::new().model("sim", Price::new(2.0, 8.0));
    let daily = BudgetLayer::new(0.024, secs(86_400), prices.clone());
    let client = BudgetLayer::monthly(0.048, prices).layer(daily.layer(Sim::new()));
    let read = || ["per=1day", "per=month"].map(|it| capture.sum("weir_budget_used_ratio", &[it]));
    for expected in [[0.25, 0.125], [0.5, 0.25]] {
        send(&client, Chat::sized(1000, 500)).await;
        sleep(secs(5)).await;
        assert_eq!(read(), expected);
    }
    sleep(secs(31 * 86_400)).await;
    assert_eq!(read(), [0.0, 0.0]);
}

#[tokio::test(start_paused = true)]
async fn invented_models_make_a_bounded_number_of_labels_and_leave_room_for_real_ones() {
    let capture = start().await;
    let sim = Sim::builder().instant().fault(Fault::status(404).calls(..=1000)).build();
    let client = stack("").layer(sim);
    send_all(&client, (0..1000).map(|number| chat().model(&format!("fake-{number}")))).await;
    send_all(&client, ["real", "a\\b", "a\\\\b"].map(|name| chat().model(name))).await;
    sleep(secs(2)).await;

    let page = capture.page();
    let labels = page.split('"').filter(|value| value.contains("fake-"));
    assert!(std::collections::HashSet::<_>::from_iter(labels).len() <= 64);
    assert_eq!(capture.sum("weir_calls_total", &[]), 1003.0);
    assert_eq!(capture.sum("weir_calls_total", &["model=real"]), 1.0);
    assert_eq!(capture.sum("weir_calls_total", &["model=other", "verdict=success"]), 2.0);
}

#[tokio::test(start_paused = true)]
async fn a_recorder_that_comes_after_the_first_calls_gets_the_help_texts() {
    let capture = start().await;
    send(&stack("").layer(Sim::new()), chat()).await;
    let page = capture.page();
    assert!(page.contains("# HELP weir_calls_total "), "{page}");
    assert_eq!(page.matches("# HELP").count(), page.matches("# TYPE").count(), "{page}");
}

#[test]
fn gauges_are_published_although_an_earlier_runtime_stands_idle_or_has_ended() {
    let runtime = || {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        builder.enable_time().start_paused(true).build().unwrap()
    };
    for has_ended in [false, true] {
        let first = runtime();
        let capture = first.block_on(start());
        let client = first.block_on(async {
            let client = stack("limit.rpm = 10").layer(Sim::builder().instant().build());
            send(&client, chat()).await;
            client
        });
        let _idle = Some(first).filter(|_| !has_ended);
        runtime().block_on(async {
            send(&client, chat()).await;
            sleep(secs(2)).await;
            assert_eq!(capture.sum("weir_quota_used_ratio", &["unit=requests"]), 0.2);
        });
    }
}
