//! What an idle process has spent outlasts the store's loss of it.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokio::time::sleep;
use tower::Layer;
use tower_weir::__fleet::MemoryServer;

use super::{budget, budgets, burst, instant, limiters, paid, server, strict};
use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_budget_survives_a_flush_however_long_its_spender_has_been_idle() {
    for idle in [ms(10), ms(700), secs(2), secs(600)] {
        let server = server();
        let clients = budgets::<2>(&server, &instant(), &budget(100));
        assert_eq!(burst(&clients[..1], &paid(), 80).await, 80);
        sleep(idle).await;
        server.flush();
        assert_eq!(burst(&clients[1..], &paid(), 100).await, 20, "after {idle:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_budget_survives_a_restart_and_then_another() {
    let server = server();
    let clients = budgets::<2>(&server, &instant(), &budget(100));
    assert_eq!(burst(&clients[..1], &paid(), 80).await, 80);
    for _ in 0..2 {
        after(secs(600), async { server.stop() }).await;
        sleep(secs(30)).await;
        server.flush();
        server.resume();
        assert_eq!(burst(&clients[1..], &paid(), 10).await, 10);
    }
    assert_eq!(burst(&clients, &paid(), 10).await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_budget_survives_the_silent_loss_of_its_record() {
    let server = server();
    let clients = budgets::<3>(&server, &instant(), &budget(100));
    assert_eq!(burst(&clients[..2], &paid(), 80).await, 80);
    after(ms(600_500), async { server.evict() }).await;
    // This process has seen the record, and so knows at once that it is gone.
    assert_eq!(burst(&clients[1..2], &paid(), 10).await, 10);
    after(ms(600_500), async { server.evict() }).await;
    // This one has not, and relies on the others' next look.
    assert_eq!(after(ms(1100), burst(&clients[2..], &paid(), 100)).await, 10);
}

#[tokio::test(start_paused = true)]
async fn a_daily_quota_survives_a_flush_too() {
    let server = server();
    let clients = limiters::<2>(&server, &instant(), &strict().rpd(100));
    assert_eq!(burst(&clients[..1], &chat(), 80).await, 80);
    after(secs(600), async { server.flush() }).await;
    assert_eq!(after(secs(2), burst(&clients[1..], &chat(), 100)).await, 20);
}

async fn exchanges_in_ten_seconds(server: &MemoryServer) -> u64 {
    let before = server.exchanges();
    after(secs(10), async { server.exchanges() - before }).await
}

#[tokio::test(start_paused = true)]
async fn many_idle_budgets_put_a_bounded_load_on_the_store_and_all_survive_a_flush() {
    const TENANTS: usize = 1000;
    let server = server();
    let clients = [(); 2].map(|()| {
        let calls = AtomicUsize::new(0);
        let layer = budget(1).key(move |_| (calls.fetch_add(1, Relaxed) % TENANTS).to_string());
        layer.store(server.connect()).layer(instant())
    });
    assert_eq!(burst(&clients[..1], &paid(), TENANTS).await, TENANTS);
    sleep(secs(5)).await;
    assert!((900..=1000).contains(&exchanges_in_ten_seconds(&server).await));

    server.flush();
    assert_eq!(burst(&clients[1..], &paid(), TENANTS).await, 0);

    drop(clients);
    assert_eq!(after(secs(5), exchanges_in_ten_seconds(&server)).await, 0);
}
