//! Finding how many calls a server runs at once, when it queues the rest.

use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::sleep;
use tower_weir::{DeadlineLayer, Priority};

use super::*;

fn server(slots: u64) -> Sim {
    Sim::builder().slots(slots).latency(ms(100), ms(20)).build()
}

/// Callers that each make one call after another, for as long as the set is kept.
fn callers(client: &Client, count: u64) -> JoinSet<()> {
    let caller = |number: u64| {
        let client = client.clone();
        async move {
            for call in number.. {
                send(&client, Chat::sized(20, 50 + call * 37 % 200)).await;
            }
        }
    };
    (0..count).map(caller).collect()
}

/// The mean of the lane's limit over two minutes, after it has had `settling` to find it.
async fn mean_limit(layer: &RateLimitLayer, settling: Duration) -> u64 {
    sleep(settling).await;
    let mut sum = 0;
    for _ in 0..12 {
        sleep(secs(10)).await;
        sum += layer.snapshot()[0].max_concurrent().unwrap();
    }
    sum / 12
}

#[tokio::test(start_paused = true)]
async fn the_limit_follows_the_servers_slots_and_urgent_calls_pass_the_rest() {
    let (layer, sim) = (limiter().adaptive_concurrency(true), server(16));
    let client = layer.layer(sim.clone());
    let _bulk = callers(&client, 100);
    for slots in [16, 8, 24] {
        sim.set_slots(slots);
        let limit = mean_limit(&layer, secs(150)).await;
        assert!(limit * 10 >= slots * 9 && limit * 10 <= slots * 14, "{limit} for {slots}");
        let urgent = send(&client, Chat::sized(20, 5).with(Priority::MAX)).await;
        assert!(urgent.took < secs(3), "{:?}", urgent.took);
    }
}

#[tokio::test(start_paused = true)]
async fn max_concurrent_is_its_ceiling() {
    let (layer, sim) = (limiter().adaptive_concurrency(true).max_concurrent(6), server(16));
    let _bulk = callers(&layer.layer(sim.clone()), 50);
    assert!((5..=6).contains(&mean_limit(&layer, secs(30)).await));
    assert_eq!(sim.stats().peak_open, 6);
}

#[tokio::test(start_paused = true)]
async fn a_call_is_not_sent_when_its_deadline_leaves_it_no_time_to_finish() {
    let (layer, sim) = (limiter().adaptive_concurrency(true), server(4));
    // Four slots take 78 s to serve every caller once.
    let _bulk = callers(&DeadlineLayer::new(secs(30)).layer(layer.layer(sim.clone())), 100);
    sleep(secs(300)).await;
    let possible = 4 * 300_000 / 3100;
    assert!(sim.stats().succeeded * 10 >= possible * 9, "{:?} of {possible}", sim.stats());
}
