//! One odd request or response must not shut a lane for long.

use serde_json::json;
use tower_weir::{Algorithm, Charge};
use weir_sim::Fault;

use super::*;

const ALGORITHMS: [Algorithm; 3] =
    [Algorithm::SlidingWindow, Algorithm::TokenBucket, Algorithm::LeakyBucket];

fn with_usage(input: u64, output: u64) -> Fault {
    let usage = json!({ "prompt_tokens": input, "completion_tokens": output });
    let choices = json!([{ "message": { "content": "A weir." }, "finish_reason": "stop" }]);
    Fault::status(200).body(json!({ "choices": choices, "usage": usage }).to_string())
}

fn announcing(limit: &str, remaining: &str, reset: &str) -> Fault {
    Fault::status(400)
        .header("x-ratelimit-limit-requests", limit)
        .header("x-ratelimit-remaining-requests", remaining)
        .header("x-ratelimit-reset-requests", reset)
}

#[tokio::test(start_paused = true)]
async fn one_absurd_usage_does_not_slow_the_calls_that_follow() {
    for algorithm in ALGORITHMS {
        for (input, output) in [(1_000_000_000, 10), (100, 1_000_000_000)] {
            let odd = with_usage(input, output).calls(20..=20);
            let client = limiter().tpm(60_000).algorithm(algorithm);
            let client = client.layer(Sim::builder().fault(odd).build());
            for _ in 0..20 {
                send(&client, Chat::sized(100, 10)).await;
            }
            let answers = after(secs(660), send_all(&client, vec![Chat::sized(100, 10); 50])).await;
            let is_prompt = |answer: &Answer| answer.is_ok() && answer.took < secs(30);
            assert!(answers.iter().all(is_prompt), "{algorithm:?} {input} {output}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_usage_of_zeros_is_no_refund() {
    let layer = limiter().input_tpm(1000);
    let sim = Sim::builder().fault(with_usage(0, 0)).build();
    send_all(&layer.layer(sim.clone()), vec![Chat::sized(600, 10); 2]).await;
    assert_eq!(seconds(&sim), [0, 60]);
}

#[tokio::test(start_paused = true)]
async fn an_absurd_cap_that_the_provider_rejects_does_not_shut_the_lane() {
    for algorithm in ALGORITHMS {
        let layer = limiter().tpm(10_000).tpd(1_000_000).charge(Charge::InputPlusCap);
        let sim = Sim::builder().fault(Fault::status(400).calls(1..=1)).build();
        let client = layer.algorithm(algorithm).layer(sim);
        assert_eq!(send(&client, chat().max_tokens(2_000_000_000)).await.status, 400);
        let next = after(secs(600), send(&client, chat().max_tokens(100))).await;
        assert!(next.is_ok() && next.took < secs(1), "{algorithm:?} {next:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn one_absurd_reset_does_not_stretch_a_window_for_good() {
    let provider = Sim::builder().rpm(10).algorithm(weir_sim::Algorithm::SlidingWindow).instant();
    let sim = provider.fault(announcing("10", "5", "40h").calls(2..=2)).build();
    let client = limiter().layer(sim.clone());
    for _ in 0..30 {
        assert_eq!(after(secs(10), send(&client, chat())).await.refusal(), None);
    }
    assert!(sim.elapsed() < secs(360), "{:?}", sim.elapsed());
}

#[tokio::test(start_paused = true)]
async fn headers_that_show_a_bucket_which_takes_ages_to_fill_are_not_believed() {
    for limit in [1_000_000, (1 << 48) - 1_u64] {
        let sim = Sim::builder().instant().build();
        for call in 1..=8 {
            let answer = with_usage(10, 10)
                .header("x-ratelimit-limit-tokens", &limit.to_string())
                .header("x-ratelimit-remaining-tokens", &(limit - 20 * call).to_string())
                .header("x-ratelimit-reset-tokens", &format!("{}d", 40 * call));
            sim.inject(answer.calls(call..=call));
        }
        let layer = limiter();
        let client = layer.layer(sim);
        for _ in 0..8 {
            assert!(send(&client, chat()).await.is_ok());
        }
        assert_eq!(layer.snapshot()[0].quotas()[0].window_seconds(), 60.0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_quota_that_is_no_longer_announced_is_forgotten() {
    for odd in [announcing("1", "0", "1m"), announcing("2", "1", "12h")] {
        let client = limiter().layer(Sim::builder().instant().fault(odd.calls(1..=1)).build());
        for _ in 0..30 {
            after(secs(60), send(&client, chat())).await;
        }
        let answers = send_all(&client, chats(10)).await;
        assert!(answers.iter().all(|answer| answer.is_ok() && answer.took.is_zero()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_bucket_takes_an_input_as_large_as_its_burst() {
    let bucket = limiter().tpm(1000).algorithm(tower_weir::Algorithm::TokenBucket);
    let (client, _) = over_instant(&bucket.burst_factor(2.0));
    let answers = send_all(&client, [stated(2001, 0), stated(2000, 0)]).await;
    assert_eq!([answers[0].status, answers[1].status], [413, 200]);
}

#[test]
fn a_queue_is_let_out_again_after_its_task_went_down_with_a_runtime() {
    let runtime = || {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        builder.enable_time().start_paused(true).build().unwrap()
    };
    let (client, _) = over_instant(&limiter().rpm(1));
    let mut waiting = Box::pin(send(&client, chat()));
    runtime().block_on(async {
        send(&client, chat()).await;
        abandon(secs(1), &mut waiting).await;
    });
    let answer = runtime().block_on(async { tokio::time::timeout(secs(600), &mut waiting).await });
    assert!(answer.unwrap().is_ok());
}
