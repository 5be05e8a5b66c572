use tower::Layer;
use tracing::Level;
use weir_sim::{Chat, Fault, Sim};

use crate::capture::Capture;
use crate::stack;
use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_call_has_one_span_with_the_standard_names_until_its_body_ends() {
    let capture = Capture::start();
    let chat = Chat::sized(1000, 500).max_tokens(600).stream_with_usage();
    let client = stack("single_flight = {}").layer(Sim::new());
    let response = open(&client, chat.to("https://api.openai.com")).await;
    assert!(capture.spans().is_empty());
    Answer::read(response).await;

    let [span] = &capture.spans()[..] else { panic!("{:?}", capture.spans()) };
    assert_eq!(span.lasted, ms(10_300));
    for (field, value) in [
        ("otel.name", "chat sim"),
        ("otel.kind", "client"),
        ("server.address", "api.openai.com"),
        ("server.port", "443"),
        ("gen_ai.operation.name", "chat"),
        ("gen_ai.provider.name", "openai"),
        ("gen_ai.request.model", "sim"),
        ("gen_ai.request.max_tokens", "600"),
        ("gen_ai.request.stream", "true"),
        ("gen_ai.response.model", "sim"),
        ("gen_ai.response.time_to_first_chunk", "0.32"),
        ("gen_ai.usage.input_tokens", "1000"),
        ("gen_ai.usage.output_tokens", "500"),
        ("error.type", ""),
        ("weir.source", "provider"),
        ("weir.attempts", "1"),
        ("weir.cost", "0.006"),
    ] {
        assert_eq!(span.get(field), value, "{field}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_span_tells_how_its_call_went_wrong() {
    let capture = Capture::start();
    let faults = [Fault::status(400), Fault::disconnect(), Fault::reset_after(3), Fault::hang()];
    for fault in faults {
        let client = stack("retry.attempts = 1").layer(Sim::builder().fault(fault).build());
        _ = tokio::time::timeout(secs(5), try_send(&client, chat().stream())).await;
    }
    let spans = capture.spans();
    let causes = Vec::from_iter(spans.iter().map(|span| span.get("error.type")));
    assert_eq!(causes, ["caller_error", "failed", "failed", "cancelled"]);
    assert!(spans.iter().all(|span| span.get("otel.status_code") == "error"));
    assert_eq!(spans[0].get("gen_ai.response.time_to_first_chunk"), "");
}

#[tokio::test(start_paused = true)]
async fn healthy_calls_log_nothing_above_debug_even_when_they_wait() {
    let capture = Capture::start();
    let weir = stack("cache = {}\nsingle_flight = {}\nlimit.rpm = 1\nbudget.limit = 5");
    let client = weir.layer(Sim::new());
    send_all(&client, [chat(), chat(), chat().stream_with_usage()]).await;
    send(&client, chat()).await;
    let events = capture.events();
    assert!(events.iter().all(|event| event.level() >= Level::DEBUG), "{events:?}");
    assert!(events.iter().any(|event| event.get("message") == "waiting for quota"));
    let spans = capture.spans();
    let slowest = spans.iter().max_by_key(|span| span.lasted).unwrap();
    assert!(slowest.get("weir.queued_seconds").parse::<f64>().unwrap() >= 60.0, "{slowest:?}");
}

#[tokio::test(start_paused = true)]
async fn events_in_the_span_mark_retries_circuit_changes_refusals_and_thresholds() {
    let capture = Capture::start();
    let weir = stack(
        "single_flight = {}\nretry.attempts = 2\ncircuit_breaker = { min_calls = 2, probes = 1 }\n\
         budget = { limit = 0.01, per = 'month', alert_at = [0.5] }",
    );
    // The first call fails twice, the second fails once and opens the circuit, and the third is refused.
    let last = Fault::status(503).header("x-should-retry", "false").calls(3..=3);
    let client =
        weir.layer(Sim::builder().fault(Fault::status(503).calls(1..=2)).fault(last).build());
    for _ in 0..3 {
        send(&client, chat()).await;
    }
    after(secs(31), send(&client, Chat::sized(1000, 500).stream_with_usage())).await;

    let events = capture.events();
    let marks = events
        .iter()
        .map(|it| (it.level(), ["cause", "state", "code", "unit"].map(|f| it.get(f)).concat()));
    let expected = [
        (Level::INFO, "failed"),
        (Level::WARN, "open"),
        (Level::INFO, "circuit_open"),
        (Level::INFO, "half_open"),
        (Level::INFO, "closed"),
        (Level::WARN, "cost"),
    ];
    assert_eq!(Vec::from_iter(marks), expected.map(|(level, mark)| (level, mark.to_owned())));
    // The rest come with the passing of time, or while the caller reads the body.
    assert!(events[..3].iter().all(|event| event.is_in_span), "{events:?}");
}

#[tokio::test(start_paused = true)]
async fn two_limiters_that_share_a_count_with_different_limits_are_warned_of_once() {
    let limiter = |rpm| tower_weir::RateLimitLayer::inbound(|_| "acme".into()).rpm(rpm);
    for (other, warnings) in [(limiter(5), 1), (limiter(5).name("exports"), 0), (limiter(600), 0)] {
        let (capture, server) = (Capture::start(), tower_weir::__fleet::MemoryServer::new());
        let clients = [limiter(600), other].map(|it| it.store(server.connect()).layer(Sim::new()));
        for client in clients.iter().chain(&clients) {
            send(client, chat()).await;
        }
        let is_clash =
            |event: &&crate::capture::Entry| event.get("message").contains("need a name");
        assert_eq!(capture.events().iter().filter(is_clash).count(), warnings);
    }
}

#[tokio::test(start_paused = true)]
async fn an_estimate_under_a_budget_and_a_part_with_no_price_are_each_warned_of_once() {
    let capture = Capture::start();
    let client = stack("budget.limit = 5").layer(Sim::builder().prompt_cache(true).build());
    for _ in 0..3 {
        send(&client, chat().stream()).await;
        send(&client, Chat::sized(5000, 5)).await;
    }
    let events = capture.events();
    let warnings = events.iter().filter(|event| event.level() == Level::WARN);
    let warnings = Vec::from_iter(warnings.map(|it| (it.get("message"), it.get("part"))));
    let expected = [
        ("an answer reported no usage, so the budget relies on estimates; see ask_for_usage", ""),
        ("a part of a call has no price, so its cost is approximate", "cached_input"),
    ];
    assert_eq!(warnings, expected);
}

#[tokio::test(start_paused = true)]
async fn an_absurd_usage_and_a_long_pause_are_each_warned_of() {
    let usage = r#"{"prompt_tokens":5,"completion_tokens":4294967295}"#;
    let absurd =
        Fault::status(200).body(format!(r#"{{"choices":[{{"text":"A"}}],"usage":{usage}}}"#));
    let pause = Fault::status(429).header("retry-after", "80000");
    for (fault, field, figure) in [(absurd, "tokens", "4294967300"), (pause, "seconds", "80000")] {
        let capture = Capture::start();
        send(&stack("").layer(Sim::builder().fault(fault).build()), chat()).await;
        let warnings = capture.events().into_iter().filter(|event| event.level() == Level::WARN);
        let [warning] = &Vec::from_iter(warnings)[..] else { panic!("{:?}", capture.events()) };
        assert_eq!(warning.get(field), figure);
    }
}
