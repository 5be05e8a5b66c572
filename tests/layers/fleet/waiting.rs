//! A store that lags, a caller that is slow to wake, and runtimes that stop.

use futures_util::FutureExt;
use tokio::runtime::{Builder, Runtime};
use tokio::time::{sleep, timeout};
use tower_weir::__fleet::MemoryServer;
use tower_weir::RateLimitLayer;

use super::{budget, budgets, burst, instant, limiters, paid, server};
use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_store_that_lags_grants_each_call_once() {
    let (server, sim) = (server(), instant());
    server.set_round_trip(secs(1));
    let clients = limiters::<1>(&server, &sim, &RateLimitLayer::new().rpm(7));
    assert_eq!(burst(&clients, &chat(), 7).await, 7);
    // The batches are of one, two and four calls.
    assert_eq!((server.exchanges(), sim.elapsed().as_secs()), (3, 3));
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_is_always_slow_to_wake_is_not_refunded_and_requeued_for_ever() {
    let sim = instant();
    let [client] = limiters(&server(), &sim, &RateLimitLayer::new().rpm(100));
    let mut call = Box::pin(send(&client, chat()));
    for _ in 0..3 {
        _ = (&mut call).now_or_never();
        sleep(ms(400)).await;
    }
    assert_eq!(arrivals(&sim).len(), 1);
}

/// A process's limiter and its budget. Each has had a call on a runtime that then stopped running,
/// after `ran_for` milliseconds. An exchange takes 20.
fn left_behind(ran_for: u64) -> (Runtime, [Client; 2]) {
    let first = runtime();
    let clients = first.block_on(async {
        let (server, sim) = (MemoryServer::new(), instant());
        server.set_round_trip(ms(20));
        let [limited] = limiters(&server, &sim, &RateLimitLayer::new().tpm(100_000));
        let [paying] = budgets(&server, &sim, &budget(10));
        let calls = async { tokio::join!(send(&limited, paid()), send(&paying, paid())) };
        _ = timeout(ms(ran_for), calls).await;
        [limited, paying]
    });
    (first, clients)
}

/// Runtimes that share a layer must share a clock too, so this one is not paused.
fn runtime() -> Runtime {
    Builder::new_current_thread().enable_time().build().unwrap()
}

fn assert_served_on_a_new_runtime(clients: &[Client]) {
    runtime().block_on(async {
        for client in clients {
            let answer = timeout(secs(30), send(client, paid())).await;
            assert!(answer.expect("it was left waiting for the store").is_ok());
        }
    });
}

#[test]
fn a_runtime_that_stands_idle_does_not_strand_the_exchanges_of_another() {
    for ran_for in [5, 1000] {
        let (_idle, clients) = left_behind(ran_for);
        assert_served_on_a_new_runtime(&clients);
    }
}

#[test]
fn exchanges_go_on_after_the_runtime_that_made_them_has_ended() {
    for ran_for in [5, 1000] {
        let (ended, clients) = left_behind(ran_for);
        drop(ended);
        assert_served_on_a_new_runtime(&clients);
    }
}
