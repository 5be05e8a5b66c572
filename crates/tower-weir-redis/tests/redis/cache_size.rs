//! The bound on what cached answers take of the server's memory.

use bytes::Bytes;
use tower_weir::__fleet::FleetStore;
use tower_weir::{CacheStore, Identity};
use tower_weir_redis::RedisStore;
use weir_local_redis::Redis;

use crate::support::*;

fn identity(number: u8) -> Identity {
    Identity::from([number; 32])
}

/// Stores 200 answers of 100 kB, and returns the numbers of those that are still there.
async fn fill(store: &RedisStore) -> Vec<u8> {
    for number in 0..200 {
        store.put(identity(number), Bytes::from(vec![number; 100_000]), secs(600)).await;
    }
    let mut kept = Vec::new();
    for number in 0..200 {
        kept.extend(store.get(identity(number)).await.map(|_| number));
    }
    kept
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_oldest_answers_make_room_within_the_bound() {
    for servers in [vec![Redis::start()], Redis::cluster(3).into_iter().collect()] {
        let [store] = stores(patient().max_cache_bytes(1_000_000), &servers[0]).await;
        assert_eq!(fill(&store).await, Vec::from_iter(193..200));
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_cache_that_would_fill_the_server_leaves_the_limits_shared() {
    for policy in ["noeviction", "allkeys-lru", "volatile-ttl"] {
        let redis = Redis::start();
        redis.ask(&["config", "set", "maxmemory", "6mb"]);
        redis.ask(&["config", "set", "maxmemory-policy", policy]);
        let [first, second] = stores(patient(), &redis).await;
        let client = |store| [over(&instant(), store, strict().rpm(5))];
        assert_eq!(series(&client(&first), &chat(), 3).await, 3);
        assert!(fill(&first).await.contains(&199), "{policy}");
        assert_eq!(series(&client(&second), &chat(), 5).await, 2, "{policy}");
        assert_eq!(first.health().outages + second.health().outages, 0);
    }
}
