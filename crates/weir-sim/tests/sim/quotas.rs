use tokio::time::{sleep, timeout};
use weir_sim::{Algorithm, Charge, Chat, Limit, Tokens, Unit};

use super::*;

async fn remaining_before(sim: &Sim) -> u64 {
    let probe = send(sim, Chat::sized(0, 0).request()).await;
    probe.headers()["x-ratelimit-remaining-tokens"].to_str().unwrap().parse().unwrap()
}

#[tokio::test(start_paused = true)]
async fn each_rule_charges_at_its_own_time() {
    for (charge, midway, after) in [
        (Charge::OutputAtEnd, 100, 260),
        (Charge::OutputAsGenerated, 180, 260),
        (Charge::InputOnly, 100, 100),
        (Charge::InputPlusCap, 600, 600),
    ] {
        let sim = Sim::builder().tpm(1000).charge(charge).build();
        let call =
            tokio::spawn(sim.clone().oneshot(Chat::sized(100, 160).max_tokens(500).request()));
        sleep(ms(300 + 80 * 20)).await;
        assert_eq!(1000 - remaining_before(&sim).await, midway, "{charge:?}");
        call.await.unwrap().unwrap();
        assert_eq!(1000 - remaining_before(&sim).await, after, "{charge:?}");
        assert_eq!(sim.stats().charged.total(), after);
        assert_eq!(sim.timeline().used(Unit::Tokens, secs(0)..secs(2)), midway);
        assert_eq!(sim.timeline().used(Unit::Tokens, secs(2)..secs(9)), after - midway);
    }
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_hangs_up_pays_for_what_was_generated() {
    for charge in [Charge::OutputAtEnd, Charge::OutputAsGenerated] {
        let sim = Sim::builder().tpm(1000).charge(charge).build();
        timeout(ms(300 + 21 * 20), send(&sim, Chat::sized(100, 500).request())).await.unwrap_err();
        sleep(secs(30)).await;
        assert_eq!(sim.stats().charged, Tokens { input: 100, output: 21 });
        assert_eq!(remaining_before(&sim).await, 879);
        assert_eq!(sim.timeline().used(Unit::Tokens, secs(0)..secs(30)), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_costs_nothing_and_its_hint_is_enough() {
    for algorithm in [Algorithm::TokenBucket, Algorithm::SlidingWindow, Algorithm::FixedWindow] {
        let sim = Sim::builder().instant().rpm(10).tpm(1000).algorithm(algorithm).build();
        send(&sim, Chat::sized(900, 300).request()).await;
        let refused = send(&sim, Chat::sized(100, 0).request()).await;
        assert_eq!(refused.headers()["x-ratelimit-remaining-requests"], "9");
        assert_eq!(refused.headers()["x-ratelimit-remaining-tokens"], "0");
        let hint: u64 = refused.headers()["retry-after"].to_str().unwrap().parse().unwrap();
        assert_eq!(json(refused).await["error"]["code"], "rate_limit_exceeded");
        sleep(secs(hint - 1)).await;
        assert_eq!(send(&sim, Chat::sized(100, 0).request()).await.status(), 429);
        sleep(secs(1)).await;
        assert_eq!(send(&sim, Chat::sized(100, 0).request()).await.status(), 200);
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_beyond_the_whole_limit_is_told_so() {
    let sim = Sim::builder().tpm(1000).build();
    let refused = send(&sim, Chat::sized(1001, 1).request()).await;
    assert!(!refused.headers().contains_key("retry-after"));
    assert!(
        json(refused).await["error"]["message"].as_str().unwrap().starts_with("Request too large")
    );
}

#[tokio::test(start_paused = true)]
async fn a_silent_provider_gives_no_figures() {
    let sim = Sim::builder().rpm(1).quota_headers(false).retry_after(false).build();
    send(&sim, Chat::new("Hi").request()).await;
    let refused = send(&sim, Chat::new("Hi").request()).await;
    assert_eq!(refused.headers().keys().collect::<Vec<_>>(), ["content-type", "x-request-id"]);
    assert_eq!(json(refused).await["error"]["message"], "Rate limit reached for sim.");
}

#[tokio::test(start_paused = true)]
async fn each_model_has_its_own_account() {
    let sim = Sim::builder().rpm(1).limit(Limit::requests(2).model("big")).build();
    let mut statuses = Vec::new();
    for model in ["a", "b", "big", "big", "a", "big"] {
        statuses.push(send(&sim, Chat::new("Hi").model(model).request()).await.status().as_u16());
    }
    assert_eq!(statuses, [200, 200, 200, 200, 429, 429]);
}

#[tokio::test(start_paused = true)]
async fn a_limit_enforced_by_the_second_still_shows_the_minute() {
    let sim = Sim::builder().instant().rpm(600).rpm_by_the_second(true).build();
    for _ in 0..10 {
        assert_eq!(send(&sim, Chat::new("Hi").request()).await.status(), 200);
    }
    let refused = send(&sim, Chat::new("Hi").request()).await;
    assert_eq!(refused.status(), 429);
    assert_eq!(refused.headers()["x-ratelimit-remaining-requests"], "590");
}

#[tokio::test(start_paused = true)]
async fn an_output_quota_refuses_once_it_is_used_up() {
    let sim =
        Sim::builder().limit(Limit::input_tokens(50_000)).limit(Limit::output_tokens(100)).build();
    let first = send(&sim, Chat::sized(1400, 100).request()).await;
    let header = |name: &str| first.headers()[name].to_str().unwrap();
    assert_eq!(header("anthropic-ratelimit-input-tokens-remaining"), "49000");
    assert_eq!(header("anthropic-ratelimit-output-tokens-remaining"), "100");
    let reset = humantime::parse_rfc3339(header("anthropic-ratelimit-input-tokens-reset")).unwrap();
    assert_eq!(reset, httpdate::parse_http_date(header("date")).unwrap() + secs(58));
    assert_eq!(send(&sim, Chat::sized(1, 1).request()).await.status(), 429);
}

#[tokio::test(start_paused = true)]
async fn the_unseen_client_takes_its_share() {
    let sim = Sim::builder().tpm(200_000).unseen_client(0.4).build();
    sleep(secs(6 * 3600)).await;
    let remaining = remaining_before(&sim).await;
    let (timeline, now) = (sim.timeline(), secs(6 * 3600));
    assert_eq!(remaining, 200_000 - timeline.unseen(Unit::Tokens, now - secs(60)..now));
    let share = timeline.unseen(Unit::Tokens, secs(0)..now) as f64 / (200_000.0 * 360.0);
    assert!((share - 0.4).abs() < 0.01, "{share}");
}

#[tokio::test(start_paused = true)]
async fn network_delays_stay_in_range_and_follow_the_seed() {
    let arrivals = async |seed| {
        let sim = Sim::builder().seed(seed).network_delay(ms(20)..=ms(200)).build();
        let calls = (0..50).map(|_| sim.clone().oneshot(Chat::new("Hi").request()));
        calls.collect::<tokio::task::JoinSet<_>>().join_all().await;
        sim.timeline().calls.iter().map(|call| call.arrived).collect::<Vec<_>>()
    };
    let first = arrivals(1).await;
    assert!(first.iter().all(|at| (ms(20)..=ms(200)).contains(at)));
    assert_eq!(first, arrivals(1).await);
    assert_ne!(first, arrivals(2).await);
}

#[tokio::test(start_paused = true)]
async fn headers_can_give_only_what_remains() {
    let sim = Sim::builder().tpm(1000).remaining_only(true).build();
    let response = send(&sim, Chat::sized(600, 0).request()).await;
    let names = response.headers().keys().filter(|name| name.as_str().contains("ratelimit"));
    assert_eq!(names.collect::<Vec<_>>(), ["x-ratelimit-remaining-tokens"]);
    assert_eq!(response.headers()["x-ratelimit-remaining-tokens"], "400");
    let refusal = json(send(&sim, Chat::sized(600, 0).request()).await).await;
    assert!(!refusal.to_string().contains("1000"), "{refusal}");
}

#[tokio::test(start_paused = true)]
async fn a_burndown_reserves_the_cap_and_settles_at_a_multiple_of_the_output() {
    for algorithm in [Algorithm::TokenBucket, Algorithm::SlidingWindow, Algorithm::FixedWindow] {
        let sim = Sim::builder().instant().tpm(10_000).algorithm(algorithm).burndown(5).build();
        let remaining = async |chat: Chat| {
            send(&sim, chat.request()).await.headers()["x-ratelimit-remaining-tokens"].clone()
        };
        // The first settles at 100 + 5 × 20, under its reservation, and the second at 100 + 5 × 400.
        assert_eq!(remaining(Chat::sized(100, 20).max_tokens(4000)).await, "5900");
        assert_eq!(remaining(Chat::sized(100, 400).max_tokens(500)).await, "9200");
        assert_eq!(remaining(Chat::sized(0, 0).max_tokens(0)).await, "7700");
        assert_eq!(sim.stats().charged.total(), 2300);
        assert_eq!(sim.timeline().used(Unit::Tokens, secs(0)..secs(1)), 2300);
        assert_eq!(send(&sim, Chat::new("No cap").request()).await.status(), 429);
    }
}
