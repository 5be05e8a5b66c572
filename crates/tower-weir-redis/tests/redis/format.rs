//! The keys, and what is under them.

use tokio::time::sleep;
use tower::Layer;
use tower_weir::__fleet::FleetStore;
use tower_weir::{CacheLayer, Limits, Quota, RateLimitLayer, WeirLayer};
use weir_local_redis::Redis;
use weir_sim::Chat;

use crate::support::*;

fn everything() -> WeirLayer {
    let limits = strict().rpm(100).tpm(100_000).global(Limits::new().rpm(100));
    WeirLayer::new()
        .with_rate_limit(limits.per_credential(true))
        .with_cache(CacheLayer::new(secs(60)))
        .with_budget(budget(10))
}

/// Released versions share keys, so these names must never change.
#[tokio::test]
#[ignore = "needs redis-server"]
async fn keys_have_the_documented_names_and_all_expire() {
    let redis = Redis::start();
    let store = patient().prefix("app").connect(redis.url()).await.unwrap();
    let client = everything().with_store(store.clone()).layer(instant());
    let call = |prompt| Chat::new(prompt).to("https://api.example.com").max_tokens(100);
    send(&client, &call("a secret")).await.unwrap();
    let plain = over(&instant(), &store, strict());
    send(&plain, &call("a secret").model("{odd} name")).await.unwrap();
    until(|| keys(&redis, "*lease*").is_empty()).await;
    let _open = open(&client, &call("another").stream()).await;

    let digest = |name: &str| blake3::hash(name.as_bytes()).to_hex()[..32].to_owned();
    let (model, global) = (weir_sim::MODEL, digest("outbound"));
    let lane = digest(&format!("outbound api.example.com/{model}#{}", digest("Bearer sk-sim")));
    let hex = "[0-9a-f]".repeat(64);
    let patterns = [
        "app:v1:processes".into(),
        format!("app:v1:global:{{{global}}}"),
        format!("app:v1:lane:{{{global}}}:{lane}"),
        format!("app:v1:lane:{{{}}}", digest("outbound api.example.com/{odd} name")),
        format!("app:v1:budget:{{{}}}", digest("31622400000 (global)")),
        "app:v1:answers".into(),
        format!("app:v1:answer:{{{hex}}}"),
        format!("app:v1:lease:{{{hex}}}"),
    ];
    let all = keys(&redis, "*");
    assert_eq!(all.len(), patterns.len(), "{all:#?}");
    for pattern in patterns {
        let [key] = &keys(&redis, &pattern)[..] else { panic!("no {pattern} in {all:#?}") };
        assert!(redis.ask(&["pttl", key]).parse::<i64>().unwrap() > 0, "{key}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_idle_quota_leaves_no_key_and_is_whole_again() {
    let redis = Redis::start();
    let layer = || strict().quota(Quota::tokens(100_000, secs(2)));
    for _ in 0..2 {
        let client = over(&instant(), &store(&redis).await, layer());
        assert_eq!(series(&[client], &Chat::sized(10_000, 10).max_tokens(10), 8).await, 8);
        until(|| keys(&redis, "*lane*").is_empty()).await;
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_refund_for_a_lapsed_call_frees_nothing_more() {
    let redis = Redis::start();
    let layer = || RateLimitLayer::new().quota(Quota::input_tokens(10_000, secs(3)));
    let a = over(&instant(), &store(&redis).await, layer());
    let late = open(&a, &Chat::sized(8000, 10).input_tokens(500).stream_with_usage()).await;
    sleep(secs(3) + ms(500)).await;
    let b = over(&instant(), &store(&redis).await, layer().max_wait(ms(0)));
    assert!(send(&b, &chat().input_tokens(10_000)).await.is_ok());
    late.into_body().bytes().await.unwrap();
    sleep(ms(300)).await;
    let c = over(&instant(), &store(&redis).await, layer().max_wait(ms(0)));
    assert!(send(&c, &chat()).await.is_err());
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn damaged_keys_are_misses_and_are_written_anew() {
    let (redis, sim) = (Redis::start(), instant());
    let store = store(&redis).await;
    let client = everything().with_store(store.clone()).layer(sim.clone());
    let damages: [&[&str]; 4] = [
        &["set", "junk"],
        &["set", "\u{3}of a later version"],
        &["lpush", "x"],
        &["hset", "head", "x"],
    ];
    send(&client, &paid()).await.unwrap();
    for (calls, damage) in (2..).zip(damages) {
        until(|| keys(&redis, "*lease*").is_empty()).await;
        for key in keys(&redis, "*") {
            redis.ask(&["del", &key]);
            redis.ask(&[&[damage[0], &key], &damage[1..]].concat());
        }
        assert_eq!(series(std::slice::from_ref(&client), &paid(), 2).await, 2);
        assert_eq!(arrivals(&sim).len(), calls);
    }
    assert_eq!(store.health().outages, 0);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn what_a_later_release_adds_to_a_record_is_kept() {
    let (redis, fields) = (Redis::start(), ["head", "c:requests:sliding:60000"]);
    let client = [over(&instant(), &store(&redis).await, strict().rpm(3))];
    assert_eq!(series(&client, &chat(), 1).await, 1);
    let key = &keys(&redis, "*lane*")[0];
    redis.ask(&["hset", key, "later", "kept"]);
    fields.iter().for_each(|field| _ = edit(&redis, field, "it.later = 'kept'"));
    edit(&redis, "head", "it.swept = 0");
    assert_eq!(series(&client, &chat(), 5).await, 2);
    assert_eq!(fields.map(|field| edit(&redis, field, "return it.later")), ["kept"; 2]);
    assert_eq!(redis.ask(&["hget", key, "later"]), "kept");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_counter_that_nobody_uses_any_more_leaves_a_busy_record() {
    let redis = Redis::start();
    let old = strict().quota(Quota::requests(10, ms(100)));
    send(&over(&instant(), &store(&redis).await, old), &chat()).await.unwrap();
    let new = over(&instant(), &store(&redis).await, strict().rpm(10));
    send(&new, &chat()).await.unwrap();
    sleep(secs(2)).await;
    send(&new, &chat()).await.unwrap();
    let fields = redis.ask(&["hkeys", &keys(&redis, "*lane*")[0]]);
    let counters: Vec<_> = fields.lines().filter(|field| field.starts_with("c:")).collect();
    assert_eq!(counters, ["c:requests:sliding:60000"]);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn fleets_with_different_prefixes_share_nothing() {
    let redis = Redis::start();
    for prefix in ["a", "b"] {
        let store = patient().prefix(prefix).connect(redis.url()).await.unwrap();
        assert_eq!(burst(&[over(&instant(), &store, strict().rpm(3))], &chat(), 5).await, 3);
    }
}
