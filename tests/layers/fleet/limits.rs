//! One quota for all processes.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};
use tower_weir::{Algorithm, Limits, Priority, Quota, RateLimitLayer, RefusalKind};
use weir_sim::{Chat, Fault, Sim, Unit};

use super::{burst, instant, limiters, server, strict};
use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_burst_gets_exactly_the_quota_of_each_kind() {
    let layers = [
        strict().rpm(10),
        strict().rpd(10).daily_reset("00:00 UTC"),
        strict().rpd(5).algorithm(Algorithm::TokenBucket).burst_factor(2.0),
        strict().rpm(100).global(Limits::new().rpm(10)),
    ];
    for layer in layers {
        let clients = limiters::<3>(&server(), &instant(), &layer);
        assert_eq!(burst(&clients, &chat(), 45).await, 10, "{layer:?}");
    }
}

/// Keeps `callers` calls outstanding, and counts those that succeed.
fn flood(client: &Client, callers: u64) -> Arc<AtomicU64> {
    let served = Arc::new(AtomicU64::new(0));
    for seed in 0..callers {
        let (client, served) = (client.clone(), served.clone());
        tokio::spawn(async move {
            let mut random = fastrand::Rng::with_seed(seed);
            loop {
                let call = Chat::sized(random.u64(500..1500), random.u64(50..350)).max_tokens(2000);
                served.fetch_add(send(&client, call).await.is_ok().into(), Relaxed);
            }
        });
    }
    served
}

#[tokio::test(start_paused = true)]
async fn processes_under_a_flood_use_the_whole_quota_in_equal_parts_and_are_not_refused() {
    let (sim, tpm) = (Sim::builder().tpm(200_000).build(), 200_000);
    let [a, b, c] = limiters(&server(), &sim, &RateLimitLayer::new().tpm(tpm));
    let served = [flood(&a, 200), flood(&b, 50), flood(&c, 20)];
    sleep(secs(60)).await;
    served.iter().for_each(|served| served.store(0, Relaxed));
    sleep(secs(300)).await;

    let used = sim.timeline().used(Unit::Tokens, secs(60)..secs(360)) as f64 / (5 * tpm) as f64;
    assert!(used > 0.97, "{used}");
    assert_eq!(sim.stats().refused, 0);
    let served = served.map(|served| served.load(Relaxed));
    let fair = served.iter().sum::<u64>() / 3;
    assert!(served.iter().all(|&calls| calls * 10 >= fair * 7), "{served:?}");
}

#[tokio::test(start_paused = true)]
async fn a_pause_reaches_every_process() {
    let sim = instant();
    sim.inject(Fault::status(429).header("retry-after", "40").calls(1..=1));
    let [a, b] = limiters(&server(), &sim, &RateLimitLayer::new().rpm(100));
    assert_eq!(send(&a, chat()).await.status, 429);
    assert!(after(secs(1), send(&b, chat())).await.is_ok());
    assert_eq!(arrivals(&sim)[1].as_secs(), 40);
}

#[tokio::test(start_paused = true)]
async fn one_keys_long_pause_stays_out_of_the_lanes_record() {
    let sim = instant();
    sim.inject(Fault::status(429).header("retry-after", "80000").calls(1..=1));
    let [a, b] = limiters(&server(), &sim, &RateLimitLayer::new().rpm(100));
    assert_eq!(send(&a, chat().header("authorization", "paused")).await.status, 429);
    let other = after(secs(1), send(&b, chat().header("authorization", "other"))).await;
    assert!(other.is_ok() && other.took < secs(1), "{other:?}");
}

#[tokio::test(start_paused = true)]
async fn a_higher_priority_goes_before_another_processs_backlog() {
    let sim = instant();
    let layer = RateLimitLayer::new().quota(Quota::requests(1, secs(1)));
    let [a, b] = limiters(&server(), &sim, &layer);
    tokio::spawn(async move { burst(&[a], &chat(), 50).await });
    sleep(ms(100)).await;
    let urgent = send_all(&b, [(); 3].map(|()| chat().with(Priority::MAX))).await;
    assert_eq!(Vec::from_iter(urgent.iter().map(Answer::number)), [2, 3, 4]);
}

#[tokio::test(start_paused = true)]
async fn a_slot_is_kept_for_as_long_as_its_call_lasts_and_then_goes_to_another_process() {
    let [a, b] = limiters(&server(), &instant(), &RateLimitLayer::new().max_concurrent(1));
    let held = open(&a, chat().stream()).await;
    let (answer, ()) = tokio::join!(send(&b, chat()), after(secs(100), async { drop(held) }));
    assert_eq!(answer.took.as_secs(), 100);
}

#[tokio::test(start_paused = true)]
async fn holds_that_are_long_overdue_do_not_shut_the_fleets_lane() {
    let [a, b] = limiters(&server(), &instant(), &RateLimitLayer::new().output_tpm(16_000));
    let call = chat().max_tokens(1000).stream_with_usage();
    let _never_read = join_all([(); 16].map(|()| open(&a, &call))).await;
    let answer = timeout(secs(600), send(&b, &call)).await.expect("it waits for ever");
    assert_eq!(answer.took.as_secs(), 60);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_leaves_while_the_store_is_asked_gives_its_quota_back() {
    let server = server();
    server.set_round_trip(ms(40));
    let [a, b] = limiters(&server, &instant(), &strict().rpm(1));
    abandon(ms(30), send(&a, chat())).await;
    assert!(after(secs(1), send(&b, chat())).await.is_ok());
    assert_eq!(send(&a, chat()).await.refusal(), Some(RefusalKind::RateLimited));
}

#[tokio::test(start_paused = true)]
async fn a_long_queue_takes_few_exchanges() {
    let server = server();
    let clients = limiters::<1>(&server, &instant(), &RateLimitLayer::new().rpm(10_000));
    assert_eq!(burst(&clients, &chat(), 1000).await, 1000);
    assert!(server.exchanges() < 30, "{}", server.exchanges());
}
