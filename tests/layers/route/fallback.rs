//! When a call moves on to the next target, and what its caller then gets.

use tower_weir::{
    BodyErrorKind, CacheLayer, CircuitBreakerLayer, JitterRetryLayer, SingleFlightLayer,
    TimeoutLayer,
};

use super::*;

#[tokio::test(start_paused = true)]
async fn every_failure_of_the_provider_moves_on() {
    let no_credit = Fault::status(429).body(r#"{"error":{"code":"insufficient_quota"}}"#);
    let statuses = [402, 408, 429, 500, 503, 529].map(Fault::status);
    let others = [no_credit, Fault::disconnect(), Fault::hang(), Fault::error_event_after(0)];
    for fault in statuses.into_iter().chain(others) {
        let sim = with_a(fault.clone());
        let answer = send(&pair().layer(TimeoutLayer::new().layer(sim.clone())), smart()).await;
        assert!(answer.is_ok(), "{fault:?}");
        assert_eq!((answer.header("x-weir-target"), answer.report().attempts()), (Some("b"), 2));
    }
}

#[tokio::test(start_paused = true)]
async fn a_callers_own_error_is_returned_at_once() {
    for status in [400, 401, 403, 413, 422] {
        let sim = with_a(Fault::status(status));
        assert_eq!(send(&pair().layer(sim.clone()), smart()).await.status, status);
        assert_eq!(models(&sim), ["a"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_targets_own_bad_key_or_url_is_not_the_callers_error() {
    for (status, expected) in [(400, 400), (401, 200), (403, 200), (404, 200)] {
        let targets = [Target::new("a").base_url(ELSEWHERE).api_key("revoked"), Target::new("b")];
        let client = routes(targets).layer(with_a(Fault::status(status)));
        assert_eq!(send(&client, smart()).await.status, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_targets_key_that_gemini_rejects_with_a_400_is_not_the_callers_error() {
    let error = r#"{"error":{"code":400,"details":[{"reason":"API_KEY_INVALID"}]}}"#;
    for (first, expected) in [(Target::new("a").api_key("old"), 200), (Target::new("a"), 400)] {
        let client =
            routes([first, Target::new("b")]).layer(with_a(Fault::status(400).body(error)));
        assert_eq!(send(&client, smart()).await.status, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_404_moves_on_only_if_it_must_be_about_the_model_that_the_route_chose() {
    let route = pair().route("a", ["a", "b"].map(Target::new));
    let client = route.layer(with_a(Fault::status(404)));
    let calls = [smart(), chat().model("a"), smart().field("previous_response_id", "gone")];
    let statuses = send_all(&client, calls).await.into_iter().map(|answer| answer.status);
    assert_eq!(Vec::from_iter(statuses), [200, 404, 404]);
}

#[tokio::test(start_paused = true)]
async fn when_all_fail_the_caller_gets_the_last_real_response() {
    let cases = [
        (Fault::status(503), (503, "b")),
        (Fault::disconnect(), (500, "a")),
        (Fault::hang(), (500, "a")),
    ];
    for (second, expected) in cases {
        let sim = with_a(Fault::status(500));
        sim.inject(second.model("b"));
        let answer = send(&pair().layer(TimeoutLayer::new().layer(sim)), smart()).await;
        assert_eq!((answer.status, answer.header("x-weir-target").unwrap()), expected);
        assert_eq!(answer.refusal(), None);
    }
    let unreachable = Sim::builder().fault(Fault::disconnect()).build();
    assert!(try_send(&pair().layer(unreachable), smart()).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_target_whose_circuit_is_open_is_passed_over() {
    let sim = with_a(Fault::status(500));
    let client = pair().layer(CircuitBreakerLayer::new().min_calls(2).layer(sim.clone()));
    for _ in 0..4 {
        assert!(send(&client, smart()).await.is_ok());
    }
    assert_eq!(models(&sim), ["a", "b", "a", "b", "b", "b"]);
}

#[tokio::test(start_paused = true)]
async fn a_long_throttle_is_not_sat_out() {
    let sim = with_a(Fault::status(429).header("retry-after", "30"));
    let answer = send(&pair().layer(JitterRetryLayer::new().layer(sim.clone())), smart()).await;
    assert_eq!((answer.status, answer.took), (200, ms(500)));
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_fails_before_any_content_moves_on_unseen() {
    for fault in [Fault::reset_after(0), Fault::close_after(0), Fault::error_event_after(0)] {
        let sim = with_a(fault);
        let answer = send(&pair().layer(sim.clone()), smart().stream()).await;
        assert!(answer.is_ok());
        assert_eq!(answer.body.matches(r#""role""#).count(), 1);
        assert!(!answer.body.contains(r#""model":"a""#) && answer.body.contains(r#""model":"b""#));
        assert_eq!(sim.stats().open, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_has_begun_is_never_spliced() {
    let sim = with_a(Fault::reset_after(3));
    let answer = send(&pair().layer(sim.clone()), smart().stream()).await;
    assert_eq!(answer.error, Some(BodyErrorKind::Transport));
    assert_eq!(models(&sim), ["a"]);
}

#[tokio::test(start_paused = true)]
async fn a_silent_opening_is_held_once_for_all_layers() {
    let sim = Sim::builder().latency(ms(0), secs(60)).output_tokens(1).build();
    let answer = send(&pair().layer(JitterRetryLayer::new().layer(sim)), smart().stream()).await;
    assert_eq!(answer.frames[0], secs(5));
}

#[tokio::test(start_paused = true)]
async fn a_call_with_side_effects_is_sent_once_and_to_its_own_host() {
    let sim = Sim::builder().fault(Fault::status(503)).build();
    let targets = [Target::new("far").base_url(ELSEWHERE), Target::new("a"), Target::new("b")];
    let call = smart().field("conversation", "conv_1");
    assert_eq!(send(&routes(targets).layer(sim.clone()), call).await.status, 503);
    assert_eq!(models(&sim), ["a"]);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_refers_to_stored_input_stays_at_its_host() {
    let file = serde_json::json!([{ "role": "user", "content": [{ "file": { "file_id": "f" } }] }]);
    for call in [smart().field("previous_response_id", "resp_1"), smart().field("messages", file)] {
        let sim = with_a(Fault::status(503));
        let targets = [Target::new("a"), Target::new("far").base_url(ELSEWHERE), Target::new("b")];
        send(&routes(targets).layer(sim.clone()), call).await;
        assert_eq!(models(&sim), ["a", "b"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_fallbacks_answer_is_not_cached_as_the_first_choices() {
    let (cache, flight) = (|| CacheLayer::new(secs(300)), SingleFlightLayer::new);
    let stacks: [&dyn Fn(Sim) -> Client; 3] = [
        &|sim| cache().layer(pair().layer(sim)),
        &|sim| cache().layer(flight().layer(pair().layer(sim))),
        &|sim| cache().layer(pair().layer(flight().layer(sim))),
    ];
    for stack in stacks {
        let sim = with_a(Fault::status(503).calls(1..=1));
        let client = stack(sim.clone());
        for target in ["b", "a", "a"] {
            assert_eq!(send(&client, smart()).await.header("x-weir-target"), Some(target));
        }
        assert_eq!(models(&sim), ["a", "b", "a"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_leaves_takes_its_call_along() {
    let sim = with_a(Fault::hang());
    abandon(secs(1), send(&pair().layer(sim.clone()), smart())).await;
    assert_eq!((sim.stats().calls, sim.stats().open), (1, 0));
}
