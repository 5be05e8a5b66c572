//! How soon a call moves on, and what its caller gets if no target answers.

use tower::Layer;
use tower_weir::{JitterRetryLayer, Target, TimeoutLayer};
use weir_sim::{Fault, Sim};

use crate::members::*;
use crate::mock::foreign;
use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_hung_target_is_left_after_its_own_timeout_and_attempts() {
    for (fault, call) in [(Fault::hang(), smart()), (Fault::stall_after(0), smart().stream())] {
        let sims = sims::<2>();
        sims[0].inject(fault);
        let first = lone(0).attempts(1).response_timeout(secs(20));
        let answer = send(&weir([first, lone(1)]).layer(provider(&sims)), call).await;
        assert_eq!((target_of(&answer), answer.took.as_secs()), ("b", 20));
        assert_eq!(sims[0].stats().open, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn the_timeout_ends_with_the_first_content_and_does_not_count_the_queue() {
    let sims = sims::<1>();
    let client = weir([with_rpm(0, 1).response_timeout(secs(1))]).layer(provider(&sims));
    let long = smart().output_tokens(500).stream();
    assert!(send_all(&client, [&long, &long]).await.iter().all(Answer::is_ok));
}

#[tokio::test(start_paused = true)]
async fn a_targets_timeout_can_be_longer_than_the_general_one() {
    let sim = Sim::builder().fault(Fault::slow(secs(50))).build();
    let stack = weir([lone(0).response_timeout(secs(60))]);
    let client = stack.with_timeout(TimeoutLayer::new().response(secs(10))).layer(sim);
    assert!(send(&client, smart()).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn the_timeout_and_the_attempts_reach_layers_below_a_foreign_one() {
    let sim = Sim::builder().fault(Fault::hang().calls(1..=1)).build();
    let below = foreign(JitterRetryLayer::new().attempts(1).layer(sim));
    let client = routes([lone(0).attempts(2).response_timeout(secs(5))]).layer(below);
    let answer = send(&client, smart()).await;
    assert!(answer.is_ok() && (5..=6).contains(&answer.took.as_secs()), "{answer:?}");
}

#[tokio::test(start_paused = true)]
async fn each_target_gets_its_own_number_of_attempts() {
    let sims = sims::<4>();
    sims.iter().for_each(|sim| sim.inject(Fault::status(500)));
    let targets = [member(0).attempts(1), member(1).attempts(2), lone(2).attempts(7), lone(3)];
    send(&weir(targets).layer(provider(&sims)), smart()).await;
    assert_eq!(calls_to(&sims), [1, 2, 7, 5]);
}

#[tokio::test(start_paused = true)]
async fn a_group_is_tried_before_the_target_that_follows_it() {
    let sims = sims::<3>();
    let client = weir([with_rpm(0, 1), with_rpm(1, 1), lone(2)]).layer(provider(&sims));
    let answers = send_all(&client, vec![smart(); 4]).await;
    assert_eq!(Vec::from_iter(answers.iter().map(target_of)), ["a", "b", "c", "c"]);
}

#[tokio::test(start_paused = true)]
async fn the_caller_gets_the_failure_that_may_pass_and_not_a_fallbacks_404_or_401() {
    for (first, status) in [(Fault::status(503), 503), (Fault::hang(), 504)] {
        let sims = sims::<3>();
        sims[0].inject(first);
        sims[1].inject(Fault::status(404));
        sims[2].inject(Fault::status(401));
        let elsewhere = lone(1).base_url("https://other.invalid/v1");
        let targets = [lone(0).attempts(1).response_timeout(secs(5)), elsewhere, lone(2)];
        let answer = send(&weir(targets).layer(provider(&sims)), smart()).await;
        assert_eq!((answer.status, target_of(&answer), calls_to(&sims)), (status, "a", [1; 3]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_prompt_that_is_too_long_moves_on_to_another_model() {
    let errors = [
        r#"{"error":{"code":"context_length_exceeded","message":"Too long."}}"#,
        r#"{"error":{"code":400,"message":"This model's maximum context length is 8192 tokens."}}"#,
        r#"{"type":"error","error":{"type":"invalid_request_error","message":"prompt is too long: 210000 tokens > 200000 maximum"}}"#,
        r#"{"error":{"code":400,"status":"INVALID_ARGUMENT","message":"The input token count (9) exceeds the maximum number of tokens allowed (8)."}}"#,
    ];
    for error in errors {
        let sims = sims::<4>();
        sims[..3].iter().for_each(|sim| sim.inject(Fault::status(400).body(error)));
        let small = [member(0), member(1), lone(2)];
        let large = Target::new("large").api_key("3");
        let client = weir(small.clone().into_iter().chain([large])).layer(provider(&sims));
        assert_eq!(target_of(&send(&client, smart()).await), "large", "{error}");
        assert_eq!(calls_to(&sims), [1, 0, 0, 1]);

        let with_no_other_model = send(&weir(small).layer(provider(&sims)), smart()).await;
        assert_eq!((with_no_other_model.status, with_no_other_model.report().attempts()), (400, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_with_effects_moves_on_only_if_it_was_surely_not_processed() {
    for (fault, status) in
        [(Fault::status(401), 200), (Fault::status(429), 200), (Fault::status(500), 500)]
    {
        let sims = sims::<2>();
        sims[0].inject(fault);
        let call = smart().responses_api().field("background", true);
        assert_eq!(send(&group_over(&sims), call).await.status, status);
        assert_eq!(calls_to(&sims), [1, u64::from(status == 200)]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_manuals_base_urls_lead_to_each_providers_chat_completions() {
    let bases = [
        ("https://east.openai.azure.com/openai/v1", "api-key", "0"),
        ("https://api.anthropic.com/v1", "authorization", "Bearer 0"),
        ("https://generativelanguage.googleapis.com/v1beta/openai", "authorization", "Bearer 0"),
    ];
    for (base_url, header, key) in bases {
        let sim = Sim::new();
        let call = smart().to("https://api.openai.com");
        assert!(send(&weir([member(0).base_url(base_url)]).layer(sim.clone()), call).await.is_ok());
        let [sent] = &sim.requests()[..] else { panic!("one call") };
        assert_eq!(sent.uri().to_string(), format!("{base_url}/chat/completions"));
        assert_eq!(sent.headers()[header], key, "{base_url}");
    }
}

#[tokio::test(start_paused = true)]
async fn members_can_have_any_number_of_attempts() {
    let client = weir([0, 1].map(|it| member(it).attempts(u64::MAX))).layer(provider(&sims::<2>()));
    assert!(send(&client, smart()).await.is_ok());
}
