//! A budget outlasts a Redis that is flushed, restarted or full, while a process that spent lives.

use tokio::time::sleep;
use tower::Layer;
use tower_weir::__fleet::{FleetStore, Phase};
use tower_weir::{CacheLayer, WeirLayer};
use tower_weir_redis::RedisStore;
use weir_local_redis::Redis;
use weir_sim::Chat;

use crate::support::*;

/// Two processes that share a budget for 100 calls.
struct Fleet {
    redis: Redis,
    stores: [RedisStore; 2],
    clients: [Client; 2],
}

impl Fleet {
    async fn new() -> Self {
        let redis = Redis::start();
        let stores = stores::<2>(patient(), &redis).await;
        let clients = stores.clone().map(|store| budget(100).store(store).layer(instant()));
        Self { redis, stores, clients }
    }

    /// The first process spends, and is then idle for long enough that its task has stopped.
    async fn spend(&self, calls: usize) {
        assert_eq!(series(&self.clients[..1], &paid(), calls).await, calls);
        sleep(ms(1500)).await;
    }

    /// How many calls the second process can make.
    async fn left(&self) -> usize {
        series(&self.clients[1..], &paid(), 100).await
    }

    async fn restart(&mut self) {
        self.redis.kill();
        reach(Phase::Down, &self.stores).await;
        self.redis.restart();
        reach(Phase::Sharing, &self.stores).await;
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_flush_is_noticed_by_a_process_that_has_never_called() {
    let fleet = Fleet::new().await;
    fleet.spend(80).await;
    fleet.redis.ask(&["flushall"]);
    assert_eq!(fleet.left().await, 20);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_redis_that_comes_back_empty_is_told_again() {
    let mut fleet = Fleet::new().await;
    fleet.spend(80).await;
    fleet.restart().await;
    assert_eq!(fleet.left().await, 20);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_redis_that_comes_back_from_an_older_snapshot_is_told_the_rest() {
    let mut fleet = Fleet::new().await;
    fleet.spend(30).await;
    fleet.redis.ask(&["save"]);
    fleet.spend(50).await;
    fleet.restart().await;
    assert_eq!(fleet.left().await, 20);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_record_that_is_evicted_is_written_again() {
    let fleet = Fleet::new().await;
    fleet.spend(80).await;
    fleet.redis.ask(&["del", &keys(&fleet.redis, "*budget*")[0]]);
    until(|| !keys(&fleet.redis, "*budget*").concat().is_empty()).await;
    assert_eq!(fleet.left().await, 20);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_full_redis_takes_no_answers_and_still_counts() {
    let fleet = Fleet::new().await;
    fleet.spend(40).await;
    fleet.redis.ask(&["config", "set", "maxmemory", "1"]);
    let cache = WeirLayer::new().with_cache(CacheLayer::new(secs(60)));
    let cached = cache.with_store(fleet.stores[1].clone()).layer(instant());
    let mut request = Chat::new("Hello").request();
    request.headers_mut().insert("authorization", "Bearer key".parse().unwrap());
    let response = tower::ServiceExt::oneshot(cached, request).await.unwrap();
    response.into_body().bytes().await.unwrap();

    fleet.spend(40).await;
    assert_eq!(fleet.left().await, 20);
    assert!(fleet.stores.iter().all(|store| store.health().upsets() == 0));
    assert_eq!(keys(&fleet.redis, "*answer*").concat(), "");
}
