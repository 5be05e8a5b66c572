//! Batches among the limiter, the meter and the budget.

use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::time::Instant;
use tower_weir::{
    Config, Cost, MeterLayer, Price, Prices, Priority, RateLimitLayer, RefusalKind,
    SingleFlightLayer, WeirLayer,
};

use super::*;

fn limited(limit: RateLimitLayer, sim: &Sim) -> Client {
    WeirLayer::new().with_batch(BatchLayer::new()).with_rate_limit(limit).layer(sim.clone())
}

/// The time that 10,000 calls take at 500 RPM, if one starts every `gap`.
async fn time_for_all(table: &str, gap: Duration) -> Duration {
    let sim = Sim::builder().rpm(500).build();
    let config: Config = toml::from_str(&format!("limit.rpm = 500\n{table}")).unwrap();
    let (client, start) =
        (WeirLayer::from_config(config).unwrap().layer(sim.clone()), Instant::now());
    let calls = singles(10_000).zip(0..).map(|(call, n)| {
        let client = client.clone();
        tokio::spawn(after(gap * n, async move { send(&client, call).await }))
    });
    assert_singles(&try_join_all(calls).await.unwrap());
    assert_eq!(sim.stats().refused, 0);
    println!("{table:?}, gap {gap:?}: {:?} and {} calls", start.elapsed(), sim.stats().calls);
    start.elapsed()
}

#[tokio::test(start_paused = true)]
async fn ten_thousand_calls_finish_fifty_times_sooner() {
    assert!(time_for_all("[batch]", ms(0)).await * 50 <= time_for_all("", ms(0)).await);
}

#[tokio::test(start_paused = true)]
async fn calls_too_far_apart_to_meet_are_merged_once_they_must_wait_for_quota() {
    let (gap, window) = (ms(10), secs(60));
    assert!(time_for_all("[batch]", gap).await <= gap * 10_000 + window);
}

#[tokio::test(start_paused = true)]
async fn a_batch_larger_than_a_whole_quota_is_halved() {
    let sim = Sim::builder().tpm(3000).build();
    let calls = vec![Embed::new(weir_sim::prose(1000)); 4];
    let answers = send_all(&limited(RateLimitLayer::new().tpm(3000), &sim), calls).await;
    assert!(answers.iter().all(Answer::is_ok));
    assert_eq!(sizes(&sim), [2, 2]);
    assert!(answers.iter().any(|answer| answer.report().queued() >= secs(60)));
}

#[tokio::test(start_paused = true)]
async fn waiting_in_a_batch_counts_towards_the_limiters_longest_wait() {
    let sim = Sim::builder().fault(Fault::hang()).build();
    let client = limited(RateLimitLayer::new().max_concurrent(1).max_wait(secs(10)), &sim);
    let _holder = tokio::spawn(send(&client, Embed::new("holder")));
    let calls = singles(4).zip(1..).map(|(call, n)| after(secs(n), send(&client, call)));
    for answer in futures_util::future::join_all(calls).await {
        assert_eq!((answer.refusal(), answer.took), (Some(RefusalKind::RateLimited), ms(10_005)));
    }
}

#[tokio::test(start_paused = true)]
async fn calls_in_different_lanes_stay_apart() {
    let sim = Sim::new();
    let limit =
        RateLimitLayer::new().key(|head| head.extensions.get::<&str>().unwrap().to_string());
    let calls = singles(4).zip(["x", "y", "x", "y"]).map(|(call, lane)| call.with(lane));
    assert_singles(&send_all(&limited(limit, &sim), calls).await);
    assert_eq!(sizes(&sim), [2, 2]);
}

#[tokio::test(start_paused = true)]
async fn an_urgent_caller_does_not_wait_with_the_batch_of_a_call_that_it_shares() {
    let sim = Sim::new();
    let client = SingleFlightLayer::new().layer(limited(RateLimitLayer::new().rpm(1), &sim));
    send(&client, Embed::new("spends the quota")).await;
    let urgent = after(secs(1), send(&client, Embed::new("text 1").with(Priority::MAX)));
    tokio::join!(send_all(&client, singles(2)), urgent);
    assert_eq!(inputs(&sim)[1], "text 1");
}

#[tokio::test(start_paused = true)]
async fn each_caller_pays_for_its_own_share() {
    let sim = Sim::new();
    let meter = MeterLayer::new(Prices::new().model("sim", Price::new(1e6, 0.0)));
    let client =
        WeirLayer::new().with_meter(meter).with_batch(BatchLayer::new()).layer(sim.clone());
    let calls = [10, 300, 45].map(|length| Embed::new(weir_sim::prose(length)));
    let mut total = Cost::ZERO;
    for answer in send_all(&client, calls).await {
        let cost = answer.report().outcome().await.cost().unwrap();
        assert_eq!(cost.to_string(), tokens(&answer).to_string());
        total += cost;
    }
    assert_eq!((total.to_string().as_str(), sim.stats().calls), ("355", 1));
}
