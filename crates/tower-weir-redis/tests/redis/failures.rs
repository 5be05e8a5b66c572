//! Redis refuses, freezes, restarts or forgets.

use std::cell::RefCell;
use std::io;

use tokio::time::{sleep, timeout};
use tower::Layer;
use tower_weir::__fleet::{FleetStore, Phase};
use tower_weir::{CacheLayer, Limits, RateLimitLayer, RefusalKind, WeirLayer};
use tower_weir_redis::{RedisStore, RedisStoreBuilder, WhenDown};
use weir_local_redis::Redis;

use crate::support::*;

fn brisk() -> RedisStoreBuilder {
    RedisStore::builder().timeout(ms(500))
}

thread_local! {
    /// What each test has logged, since each has one thread.
    static LOG: RefCell<Vec<u8>> = RefCell::default();
}

struct Log;

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LOG.with_borrow_mut(|log| log.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_frozen_redis_costs_one_wait_and_one_warning_and_sharing_resumes() {
    tracing_subscriber::fmt().with_writer(|| Log).init();
    let (redis, sim) = (Redis::start(), instant());
    let stores = stores::<1>(brisk(), &redis).await;
    let weir = WeirLayer::new()
        .with_rate_limit(strict().rpm(60))
        .with_cache(CacheLayer::new(secs(60)))
        .with_budget(budget(1000));
    let client = [weir.with_store(stores[0].clone()).layer(sim.clone())];
    redis.freeze();
    // With a wait for each, they would take 25 s.
    assert_eq!(timeout(secs(5), series(&client, &paid(), 50)).await, Ok(50));
    redis.thaw();
    reach(Phase::Sharing, &stores).await;
    let other = over(&sim, &store(&redis).await, strict().rpm(60));
    let passed = burst(&[other], &chat(), 70).await;
    assert_eq!((arrivals(&sim).len(), passed > 0), (60, true));
    let log = String::from_utf8(LOG.take()).unwrap();
    assert_eq!(log.matches("WARN").count(), 1, "{log}");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn without_redis_each_process_takes_its_share_of_what_is_left() {
    for layer in [strict().rpm(40), strict().global(Limits::new().rpm(40))] {
        let (mut redis, sim) = (Redis::start(), instant());
        let stores = stores::<2>(brisk(), &redis).await;
        let [a, b] = stores.each_ref().map(|store| [over(&sim, store, layer.clone())]);
        assert_eq!(series(&a, &chat(), 27).await + series(&b, &chat(), 1).await, 28);
        assert_eq!(series(&a, &chat(), 1).await + series(&b, &chat(), 1).await, 2);
        redis.kill();
        assert_eq!((burst(&a, &chat(), 20).await, burst(&b, &chat(), 20).await), (5, 5));
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn without_redis_the_cap_on_calls_and_a_budget_are_divided_too() {
    let (mut redis, sim) = (Redis::start(), weir_sim::Sim::new());
    let [store, _other] = stores(brisk(), &redis).await;
    let capped = [over(&sim, &store, strict().max_concurrent(6))];
    let paying = [budget(10).max_wait(ms(0)).store(store).layer(instant())];
    assert_eq!(series(&paying, &paid(), 4).await, 4);
    sleep(ms(300)).await;
    redis.kill();
    assert_eq!(burst(&capped, &chat(), 10).await, 3);
    assert_eq!(series(&paying, &paid(), 10).await, 3);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn calls_that_wait_when_redis_dies_go_on() {
    let (mut redis, sim) = (Redis::start(), instant());
    let stores = stores::<2>(brisk(), &redis).await;
    let layer = RateLimitLayer::new().max_concurrent(2);
    let [a, b] = stores.each_ref().map(|store| over(&sim, store, layer.clone()));
    let _held = [open(&a, &chat().stream()).await, open(&a, &chat().stream()).await];
    let waiting = tokio::spawn(async move { burst(&[b], &chat(), 5).await });
    sleep(ms(300)).await;
    assert_eq!(arrivals(&sim).len(), 2);
    redis.kill();
    assert_eq!(waiting.await.unwrap(), 5);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn calls_are_refused_without_redis_if_the_user_chose_so() {
    let mut redis = Redis::start();
    let stores = stores::<1>(brisk().when_down(WhenDown::Refuse), &redis).await;
    let limited = over(&instant(), &stores[0], RateLimitLayer::new());
    let clients = [limited, budget(10).store(stores[0].clone()).layer(instant())];
    redis.kill();
    for client in &clients {
        assert_eq!(send(client, &paid()).await, Err(RefusalKind::StoreUnavailable));
    }
    redis.restart();
    reach(Phase::Sharing, &stores).await;
    assert_eq!(series(&clients, &paid(), 2).await, 2);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn lost_scripts_are_loaded_again_and_each_call_counts_once() {
    let redis = Redis::start();
    let stores = stores::<2>(patient(), &redis).await;
    let clients = stores.each_ref().map(|store| over(&instant(), store, strict().rpm(12)));
    assert_eq!(series(&clients, &chat(), 5).await, 5);
    redis.ask(&["script", "flush"]);
    assert_eq!(series(&clients, &chat(), 10).await, 7);
    assert_eq!(stores[0].health().outages, 0);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_restarted_redis_is_told_again_what_was_spent() {
    let mut redis = Redis::start();
    let stores = stores::<2>(brisk(), &redis).await;
    let limited = stores.each_ref().map(|store| over(&instant(), store, strict().rpm(12)));
    let paying = stores.each_ref().map(|store| budget(12).store(store.clone()).layer(instant()));
    assert_eq!(series(&limited, &chat(), 5).await + series(&paying, &paid(), 5).await, 10);
    redis.restart();
    reach(Phase::Resuming, &stores).await;
    assert_eq!(series(&limited, &chat(), 2).await + series(&paying, &paid(), 2).await, 4);
    reach(Phase::Sharing, &stores).await;
    let new = store(&redis).await;
    assert_eq!(series(&[over(&instant(), &new, strict().rpm(12))], &chat(), 12).await, 5);
    assert_eq!(series(&[budget(12).store(new).layer(instant())], &paid(), 12).await, 5);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_process_that_alone_lost_its_connection_adds_nothing_to_what_the_others_spend() {
    let redis = Redis::start();
    let stores = stores::<1>(patient(), &redis).await;
    redis.ask(&["client", "kill", "type", "normal"]);
    reach(Phase::Resuming, &stores).await;
    let other = over(&instant(), &store(&redis).await, strict().rpm(10));
    assert_eq!(burst(&[other], &chat(), 8).await, 8);
    assert_eq!(burst(&[over(&instant(), &stores[0], strict().rpm(10))], &chat(), 8).await, 2);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_process_that_is_just_back_spends_nothing_of_a_budget_that_others_have_spent() {
    let redis = Redis::start();
    let stores = stores::<1>(patient(), &redis).await;
    let other = [budget(3).store(store(&redis).await).layer(instant())];
    assert_eq!(series(&other, &paid(), 4).await, 3);
    redis.ask(&["client", "kill", "type", "normal"]);
    reach(Phase::Resuming, &stores).await;
    assert_eq!(burst(&[budget(3).store(stores[0].clone()).layer(instant())], &paid(), 3).await, 0);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_process_that_stands_still_does_not_take_redis_for_down() {
    let redis = Redis::start();
    let [store] = stores(RedisStore::builder().timeout(secs(2)), &redis).await;
    let client = over(&instant(), &store, strict().rpm(10));
    send(&client, &chat()).await.unwrap();
    redis.freeze();
    let call = tokio::spawn(send(&client, &chat()));
    sleep(ms(50)).await;
    redis.thaw();
    std::thread::sleep(secs(3));
    assert!(call.await.unwrap().is_ok());
    assert_eq!(store.health().outages, 0);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_report_that_timed_out_and_still_arrived_counts_once() {
    let redis = Redis::start();
    let stores = stores::<1>(brisk(), &redis).await;
    let call = open(&budget(3).store(stores[0].clone()).layer(instant()), &paid().stream()).await;
    redis.freeze();
    call.into_body().bytes().await.unwrap();
    reach(Phase::Down, &stores).await;
    redis.thaw();
    reach(Phase::Sharing, &stores).await;
    assert_eq!(
        series(&[budget(3).store(store(&redis).await).layer(instant())], &paid(), 5).await,
        2
    );
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_redis_that_is_out_of_memory_fails_no_call() {
    let redis = Redis::start();
    let stores = stores::<1>(brisk(), &redis).await;
    let weir = WeirLayer::new().with_rate_limit(strict().rpm(5)).with_store(stores[0].clone());
    redis.ask(&["config", "set", "maxmemory", "1"]);
    assert_eq!(series(&[weir.layer(instant())], &chat(), 8).await, 5);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_cluster_with_a_frozen_primary_is_down_until_that_thaws() {
    let nodes = Redis::cluster(3);
    let stores = stores::<1>(brisk(), &nodes[0]).await;
    let client = over(&instant(), &stores[0], strict().rpm(5));
    nodes[1].freeze();
    for model in 0..10 {
        assert!(send(&client, &chat().model(&model.to_string())).await.is_ok());
    }
    reach(Phase::Down, &stores).await;
    for _ in 0..60 {
        sleep(ms(100)).await;
        assert_eq!(stores[0].health().phase, Phase::Down);
    }
    nodes[1].thaw();
    reach(Phase::Sharing, &stores).await;
    assert_eq!(stores[0].health().outages, 1);
}
