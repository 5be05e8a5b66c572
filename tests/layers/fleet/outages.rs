//! What a fleet does while its store is down, and when that comes back.

use tokio::time::sleep;
use tower::Layer;
use tower_weir::{RateLimitLayer, RefusalKind};

use super::{budget, budgets, burst, instant, limiters, paid, server, strict};
use crate::support::*;

#[tokio::test(start_paused = true)]
async fn each_process_keeps_to_its_share_of_what_was_left() {
    let server = server();
    let clients = limiters::<2>(&server, &instant(), &strict().rpm(100));
    assert_eq!(burst(&clients[..1], &chat(), 39).await, 39);
    assert_eq!(burst(&clients[1..], &chat(), 1).await, 1);
    server.stop();
    assert_eq!(burst(&clients[1..], &chat(), 100).await, 30);
    assert_eq!(burst(&clients[..1], &chat(), 100).await, 30);
}

#[tokio::test(start_paused = true)]
async fn what_was_spent_during_an_outage_counts_once_the_store_is_back() {
    let server = server();
    let clients = limiters::<2>(&server, &instant(), &strict().rpm(100));
    server.stop();
    assert_eq!(burst(&clients[..1], &chat(), 30).await, 30);
    server.resume();
    sleep(secs(3)).await;
    assert_eq!(burst(&clients[1..], &chat(), 100).await, 70);
}

#[tokio::test(start_paused = true)]
async fn a_store_that_comes_back_empty_is_told_everything_again() {
    let server = server();
    let limited = limiters::<2>(&server, &instant(), &strict().rpm(100));
    let paying = budgets::<2>(&server, &instant(), &budget(100));
    assert_eq!(burst(&limited[..1], &chat(), 80).await, 80);
    assert_eq!(burst(&paying[..1], &paid(), 80).await, 80);
    sleep(secs(1)).await;
    server.stop();
    server.flush();
    after(secs(5), async { server.resume() }).await;
    sleep(secs(3)).await;
    assert_eq!(burst(&limited[1..], &chat(), 100).await, 20);
    assert_eq!(burst(&paying[1..], &paid(), 100).await, 20);
}

#[tokio::test(start_paused = true)]
async fn a_report_whose_answer_was_lost_counts_once() {
    let server = server();
    server.set_round_trip(ms(40));
    let clients = budgets::<2>(&server, &instant(), &budget(10));
    assert!(send(&clients[0], paid()).await.is_ok());
    // The report has reached the store, and the answer is on its way back.
    after(ms(30), async { server.stop() }).await;
    after(secs(1), async { server.resume() }).await;
    sleep(secs(3)).await;
    assert_eq!(burst(&clients[1..], &paid(), 20).await, 9);
}

#[tokio::test(start_paused = true)]
async fn a_budget_is_divided_among_the_processes_while_the_store_is_down() {
    let server = server();
    let clients = budgets::<4>(&server, &instant(), &budget(100).max_wait(secs(1)));
    server.stop();
    assert_eq!(burst(&clients, &paid(), 400).await, 100);
}

#[tokio::test(start_paused = true)]
async fn calls_that_wait_go_on_when_the_store_fails_under_them() {
    let (server, sim) = (server(), instant());
    let clients = limiters::<1>(&server, &sim, &RateLimitLayer::new().rpm(2));
    let call = chat();
    let (served, ()) =
        tokio::join!(burst(&clients, &call, 4), after(secs(10), async { server.stop() }));
    assert_eq!(served, 4);
    assert!((60..=72).contains(&arrivals(&sim)[3].as_secs()), "{:?}", arrivals(&sim));
}

#[tokio::test(start_paused = true)]
async fn a_store_that_is_set_to_refuse_lets_nothing_out_while_it_is_down() {
    let server = server();
    let store = || server.connect().refusing_when_down();
    let limited = RateLimitLayer::new().rpm(10).store(store()).layer(instant());
    let paying = budget(10).store(store()).layer(instant());
    server.stop();
    for client in [&limited, &paying] {
        assert_eq!(send(client, paid()).await.refusal(), Some(RefusalKind::StoreUnavailable));
    }
    server.resume();
    for client in [&limited, &paying] {
        assert!(send(client, paid()).await.is_ok());
    }
}
