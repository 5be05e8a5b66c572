use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use weir_sim::Chat;

use super::*;

/// Starts calls that each take a second when alone.
async fn start(sim: &Sim, chat: &Chat, calls: u64) -> JoinSet<()> {
    let mut tasks = JoinSet::new();
    for _ in 0..calls {
        let (sim, request) = (sim.clone(), chat.request());
        tasks.spawn(async move { drop(send(&sim, request).await.collect().await.unwrap()) });
    }
    tokio::task::yield_now().await;
    tasks
}

fn server(slots: u64) -> weir_sim::Builder {
    Sim::builder().slots(slots).latency(Duration::ZERO, ms(100)).output_tokens(10)
}

fn starts(sim: &Sim) -> Vec<u64> {
    sim.timeline().calls.iter().filter_map(|call| call.started).map(|at| at.as_secs()).collect()
}

#[tokio::test(start_paused = true)]
async fn calls_beyond_the_slots_wait_in_order_and_none_is_refused() {
    let sim = server(2).build();
    let calls = start(&sim, &Chat::new("Hi").stream(), 5).await;
    assert_eq!((sim.stats().open, sim.stats().queued), (2, 3));
    calls.join_all().await;
    assert_eq!(starts(&sim), [0, 0, 1, 1, 2]);
    let stats = sim.stats();
    assert_eq!((stats.succeeded, stats.peak_open, stats.peak_queued), (5, 2, 3));
    assert_eq!(sim.timeline().busy(ms(500)..secs(9)), secs(4));
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_leaves_the_queue_frees_its_place() {
    let (sim, chat) = (server(1).build(), Chat::new("Hi"));
    let first = start(&sim, &chat, 1).await;
    timeout(ms(500), send(&sim, chat.request())).await.unwrap_err();
    send(&sim, chat.request()).await;
    first.join_all().await;
    assert_eq!((starts(&sim), sim.stats().abandoned), (vec![0, 1], 1));
}

#[tokio::test(start_paused = true)]
async fn the_number_of_slots_changes_while_running() {
    let sim = server(1).build();
    let calls = start(&sim, &Chat::new("Hi"), 6).await;
    sleep(ms(100)).await;
    sim.set_slots(3);
    sleep(ms(100)).await;
    sim.set_slots(1);
    calls.join_all().await;
    assert_eq!(starts(&sim), [0, 0, 0, 1, 2, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_larger_batch_runs_slower_plain_or_streamed() {
    for chat in [Chat::new("Hi"), Chat::new("Hi").stream()] {
        let sim = server(8).latency(ms(1), ms(100)).batch_slowdown(0.5).build();
        start(&sim, &chat, 1).await.join_all().await;
        assert_eq!(sim.elapsed(), ms(1001));
        start(&sim, &chat, 3).await.join_all().await;
        assert_eq!(sim.elapsed(), ms(1001 + 2002));
    }
}
