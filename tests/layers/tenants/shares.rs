//! Fair shares, wherever calls wait.

use std::time::Duration;

use tokio::time::sleep;
use tower::Layer;
use tower_weir::{
    CircuitBreakerLayer, Limits, Priority, RateLimitLayer, Tokens, WeirLayer, WhenOpen,
};
use weir_sim::{Chat, Fault, Sim};

use crate::load::*;
use crate::support::*;

fn small() -> Chat {
    Chat::sized(180, 20)
}

fn large() -> Chat {
    Chat::sized(1980, 20)
}

#[tokio::test(start_paused = true)]
async fn where_tokens_are_scarce_tenants_get_as_many_tokens() {
    let client = RateLimitLayer::new().rpm(10_000).tpm(40_000).layer(instant());
    let (a, b) = (Load::flood(&client, "a", &large(), 50), Load::flood(&client, "b", &small(), 5));
    sleep(secs(360)).await;
    assert_about(a.served(60..360) * 2000.0, 100_000.0);
    assert_about(b.served(60..360) * 200.0, 100_000.0);
}

#[tokio::test(start_paused = true)]
async fn where_requests_are_scarce_tenants_get_as_many_requests() {
    let client = RateLimitLayer::new().rpm(40).tpm(1_000_000).layer(instant());
    let (a, b) = (Load::flood(&client, "a", &large(), 50), Load::flood(&client, "b", &small(), 5));
    sleep(secs(360)).await;
    assert_about(a.served(60..360), 100.0);
    assert_about(b.served(60..360), 100.0);
}

#[tokio::test(start_paused = true)]
async fn where_slots_are_scarce_tenants_get_as_much_time() {
    let sim = Sim::builder().latency(Duration::ZERO, ms(100)).quota_headers(false).build();
    let client = RateLimitLayer::new().max_concurrent(4).layer(sim);
    let slow = Load::flood(&client, "slow", &Chat::sized(10, 100), 100);
    let quick = Load::flood(&client, "quick", &Chat::sized(10, 10), 10);
    sleep(secs(360)).await;
    assert_about(slow.served(60..360) * 10.0, quick.served(60..360));
}

#[tokio::test(start_paused = true)]
async fn a_share_is_corrected_by_real_usage() {
    // The two requests look alike, and only their answers differ.
    let client = RateLimitLayer::new().tpm(60_000).layer(instant());
    let wordy = Load::flood(&client, "wordy", &Chat::sized(50, 1950), 50);
    let terse = Load::flood(&client, "terse", &Chat::sized(50, 150), 50);
    sleep(secs(360)).await;
    assert_about(wordy.served(60..360) * 2000.0, terse.served(60..360) * 200.0);
}

#[tokio::test(start_paused = true)]
async fn one_call_does_not_wait_behind_another_tenants_backlog() {
    let client = RateLimitLayer::new().tpm(100_000).layer(instant());
    Load::flood(&client, "a", &large(), 500);
    let single = after(secs(1), send(&client, by("b", &large()))).await;
    assert!(single.is_ok() && single.took < secs(61), "{:?}", single.took);
}

#[tokio::test(start_paused = true)]
async fn a_backlog_leaves_room_for_a_quiet_tenant_and_still_uses_the_quota() {
    let client = RateLimitLayer::new().tpm(100_000).layer(instant());
    let quiet = Load::every(secs(7), &client, "quiet", &small());
    sleep(secs(1)).await;
    let busy = Load::flood(&client, "busy", &large(), 100);
    sleep(secs(300)).await;
    assert!(quiet.slowest(0..300) < secs(5), "{:?}", quiet.slowest(0..300));
    let tokens = busy.served(0..300) * 2000.0 + quiet.served(0..300) * 200.0;
    assert!(tokens > 485_000.0, "{tokens}");
}

#[tokio::test(start_paused = true)]
async fn an_even_flow_uses_the_quota_although_calls_are_smaller_than_stated() {
    let client = RateLimitLayer::new().tpm(20_000).layer(instant());
    let calls = ["a", "b"].repeat(100).into_iter();
    let calls = calls.map(|name| by(name, &Chat::sized(480, 20)).with(Tokens::new(480, 1500)));
    let answers = send_all(&client, calls).await;
    let last = answers.iter().map(|answer| answer.took).max().unwrap();
    // The calls take five windows, and each leaves room for one stated size.
    assert!(last < secs(340), "{last:?}");
}

#[tokio::test(start_paused = true)]
async fn one_tenant_alone_gets_what_it_would_with_no_name() {
    let mut arrived = Vec::new();
    for name in ["", "alone"] {
        let sim = instant();
        let client = RateLimitLayer::new().tpm(40_000).layer(sim.clone());
        send_all(&client, (0..60).map(|_| by(name, &large()))).await;
        arrived.push(arrivals(&sim));
    }
    assert_eq!(arrived[0], arrived[1]);
    assert!(arrived[1][17] < secs(1));
}

#[tokio::test(start_paused = true)]
async fn tenants_that_cannot_wait_are_not_refused_while_there_is_room() {
    let client = RateLimitLayer::new().rpm(10).max_wait(Duration::ZERO).layer(instant());
    let calls = ["a", "b"].repeat(6).into_iter().map(|name| by(name, &chat()));
    let answers = send_all(&client, calls).await;
    assert_eq!(answers.iter().filter(|answer| answer.is_ok()).count(), 10);
}

#[tokio::test(start_paused = true)]
async fn an_idle_tenant_saves_nothing_up() {
    let client = RateLimitLayer::new().rpm(60).layer(instant());
    send(&client, by("late", &chat())).await;
    let early = Load::flood(&client, "early", &chat(), 100);
    let other = Load::flood(&client, "other", &chat(), 100);
    sleep(secs(600)).await;
    let late = Load::flood(&client, "late", &chat(), 100);
    sleep(secs(120)).await;
    assert_about(late.served(0..120), 40.0);
    assert_about(early.served(600..720), 40.0);
    assert_about(other.served(600..720), 40.0);
}

#[tokio::test(start_paused = true)]
async fn priority_comes_before_shares() {
    let sim = instant();
    let client = RateLimitLayer::new().rpm(1).layer(sim);
    let calls = [("a", 5), ("b", 5), ("a", 6), ("a", 6)];
    let calls = calls.map(|(name, level)| by(name, &chat()).with(Priority::new(level)));
    let order: Vec<_> = send_all(&client, calls).await.iter().map(Answer::number).collect();
    assert_eq!(order, [1, 4, 2, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_large_call_is_not_starved_by_ever_new_tenants() {
    let client = RateLimitLayer::new().tpm(6000).layer(instant());
    let newcomers = client.clone();
    tokio::spawn(async move {
        for name in 0.. {
            tokio::spawn(send(&newcomers, by(&name.to_string(), &Chat::sized(80, 10))));
            sleep(secs(1)).await;
        }
    });
    sleep(secs(120)).await;
    let calls = send_all(&client, [(); 2].map(|()| by("large", &Chat::sized(3000, 10))));
    let answers = tokio::time::timeout(secs(900), calls).await.expect("both are served");
    assert!(answers.iter().all(Answer::is_ok));
}

#[tokio::test(start_paused = true)]
async fn a_tenant_gains_nothing_of_the_global_limits_by_calling_many_models() {
    let client = RateLimitLayer::new().global(Limits::new().tpm(40_000)).layer(instant());
    let spread = ["w", "x", "y", "z"].map(|it| Load::flood(&client, "a", &large().model(it), 30));
    let beside = Load::flood(&client, "b", &small().model("z"), 30);
    let apart = Load::flood(&client, "c", &small().model("own"), 30);
    sleep(secs(360)).await;
    assert_about(spread.iter().map(|it| it.served(60..360)).sum::<f64>() * 2000.0, 66_667.0);
    assert_about(beside.served(60..360) * 200.0, 66_667.0);
    assert_about(apart.served(60..360) * 200.0, 66_667.0);
}

#[tokio::test(start_paused = true)]
async fn use_of_one_lane_is_not_held_against_a_tenant_in_another() {
    let limiter = RateLimitLayer::new().rpm(30).model("wide", Limits::new().rpm(300));
    let client = limiter.global(Limits::new().rpm(10_000)).layer(instant());
    Load::flood(&client, "a", &chat().model("wide"), 50);
    let (a, b) = (Load::flood(&client, "a", &chat(), 50), Load::flood(&client, "b", &chat(), 50));
    sleep(secs(360)).await;
    assert_about(a.served(60..360), 75.0);
    assert_about(b.served(60..360), 75.0);
}

#[tokio::test(start_paused = true)]
async fn tenants_get_as_many_tokens_of_a_group() {
    let config = r#"routes.smart = [
        { model = "m", name = "large", group = "all", limit = { tpm = 30_000 } },
        { model = "m", name = "small", group = "all", limit = { tpm = 10_000 } },
    ]"#;
    let client = WeirLayer::from_config(toml::from_str(config).unwrap()).unwrap().layer(instant());
    let a = Load::flood(&client, "a", &large().model("smart"), 100);
    let b = Load::flood(&client, "b", &small().model("smart"), 20);
    sleep(secs(360)).await;
    assert_about(a.served(60..360) * 2000.0, b.served(60..360) * 200.0);
}

#[tokio::test(start_paused = true)]
async fn tenants_take_turns_at_a_circuit_that_closes() {
    let sim = instant();
    let breaker = CircuitBreakerLayer::new().min_calls(1).probes(1).when_open(WhenOpen::Wait);
    let client = breaker.layer(sim.clone());
    sim.inject(Fault::status(500));
    let failed = send(&client, chat()).await.number();
    sim.heal();
    for _ in 0..20 {
        tokio::spawn(send(&client, by("a", &chat())));
    }
    let single = tokio::spawn(after(secs(1), send(&client, by("b", &chat())))).await.unwrap();
    assert!(single.number() <= failed + 3, "{}", single.number());
}
