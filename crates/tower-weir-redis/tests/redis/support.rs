//! Processes, as layers that have nothing in common but Redis, and their calls.

use std::io;
use std::time::Duration;

use futures_util::future::join_all;
use http::Response;
use tokio::time::{Instant, sleep};
use tower::{Layer, Service};
use tower_weir::__fleet::{FleetStore, Phase};
use tower_weir::{Body, BudgetLayer, Price, Prices, RateLimitLayer, Refusal, RefusalKind, Weir};
use tower_weir_redis::{RedisStore, RedisStoreBuilder};
use weir_local_redis::Redis;
use weir_sim::{Chat, MODEL, Sim};

pub type Client = Weir<io::Error>;

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// A busy machine must not pass for a failure of Redis.
pub fn patient() -> RedisStoreBuilder {
    RedisStore::builder().timeout(secs(5))
}

pub async fn store(redis: &Redis) -> RedisStore {
    patient().connect(redis.url()).await.unwrap()
}

/// Stores that have seen each other.
pub async fn stores<const N: usize>(builder: RedisStoreBuilder, redis: &Redis) -> [RedisStore; N] {
    let stores = join_all([(); N].map(|()| builder.clone().connect(redis.url()))).await;
    let stores: Vec<_> = stores.into_iter().map(Result::unwrap).collect();
    until(|| stores.iter().all(|store| store.health().processes == N as u64)).await;
    reach(Phase::Sharing, &stores).await;
    stores.try_into().unwrap()
}

pub async fn reach(phase: Phase, stores: &[RedisStore]) {
    until(|| stores.iter().all(|store| store.health().phase == phase)).await;
}

pub async fn until(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < secs(30), "it has not come about");
        sleep(ms(10)).await;
    }
}

/// A limiter that refuses what it cannot let out at once.
pub fn strict() -> RateLimitLayer {
    RateLimitLayer::new().max_wait(Duration::ZERO)
}

pub fn over(sim: &Sim, store: &RedisStore, layer: RateLimitLayer) -> Client {
    layer.store(store.clone()).layer(sim.clone())
}

/// A provider that answers at once, and tells nothing of its limits.
pub fn instant() -> Sim {
    Sim::builder().instant().quota_headers(false).build()
}

pub fn chat() -> Chat {
    Chat::new("Hello")
}

/// A budget for this many [`paid`] calls, in a period that will not end during a test.
pub fn budget(calls: u32) -> BudgetLayer {
    budget_per(calls, secs(366 * 86_400))
}

pub fn budget_per(calls: u32, period: Duration) -> BudgetLayer {
    let prices = Prices::new().model(MODEL, Price::new(0.0, 10_000.0));
    BudgetLayer::new(calls.into(), period, prices)
}

/// A call that costs 1, as is foreseen.
pub fn paid() -> Chat {
    Chat::sized(10, 100).max_tokens(100)
}

/// Makes a call and leaves its body unread.
pub fn open(client: &Client, chat: &Chat) -> impl Future<Output = Response<Body>> + use<> {
    let call = client.clone().call(chat.request());
    async { call.await.unwrap() }
}

/// Makes a call and reads its body.
pub fn send(
    client: &Client,
    chat: &Chat,
) -> impl Future<Output = Result<bytes::Bytes, RefusalKind>> + use<> {
    let call = open(client, chat);
    async {
        let response = call.await;
        if let Some(refusal) = response.extensions().get::<Refusal>() {
            return Err(refusal.kind());
        }
        assert_eq!(response.status(), 200);
        Ok(response.into_body().bytes().await.unwrap())
    }
}

/// Makes this many calls at once, spread over the clients. Returns how many got through.
pub async fn burst(clients: &[Client], chat: &Chat, calls: usize) -> usize {
    let calls = clients.iter().cycle().take(calls).map(|client| send(client, chat));
    join_all(calls).await.into_iter().flatten().count()
}

/// The same, one after another.
pub async fn series(clients: &[Client], chat: &Chat, calls: usize) -> usize {
    let mut passed = 0;
    for client in clients.iter().cycle().take(calls) {
        passed += usize::from(send(client, chat).await.is_ok());
    }
    passed
}

/// When each call reached the simulator.
pub fn arrivals(sim: &Sim) -> Vec<Duration> {
    sim.timeline().calls.iter().map(|call| call.arrived).collect()
}

pub fn keys(redis: &Redis, pattern: &str) -> Vec<String> {
    redis.ask(&["keys", pattern]).lines().map(String::from).collect()
}

/// Runs `life` on a runtime of its own, which then stops dead: nothing is released or reported.
pub async fn crash<T, F>(life: impl FnOnce() -> F + Send + 'static)
where
    F: Future<Output = T>,
{
    let process = tokio::task::spawn_blocking(|| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        std::mem::forget(runtime.block_on(life()));
    });
    process.await.unwrap();
}

/// Runs Lua on `it`, a field of the only lane's record, and returns what that returns.
pub fn edit(redis: &Redis, field: &str, lua: &str) -> String {
    let script = format!(
        "local it = cmsgpack.unpack(redis.call('HGET', KEYS[1], ARGV[1]))
        local result = (function() {lua} end)()
        redis.call('HSET', KEYS[1], ARGV[1], cmsgpack.pack(it))
        return result"
    );
    redis.ask(&["eval", &script, "1", &keys(redis, "*lane*")[0], field])
}

/// Waits until the only lane's record has no calls in flight.
pub async fn reported(redis: &Redis) {
    until(|| edit(redis, "head", "return it.calls") == "0").await;
}
