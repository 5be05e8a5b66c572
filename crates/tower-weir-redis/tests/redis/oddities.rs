//! What must not shut a fleet's lane for long, or pass for a failure of Redis.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use tokio::time::sleep;
use tower::Layer;
use tower_weir::__fleet::{FleetStore, Phase};
use tower_weir::{Algorithm, CacheLayer, Quota, Refusal, RefusalKind};
use tower_weir_redis::RedisStore;
use weir_local_redis::Redis;
use weir_sim::{Chat, Fault, Limit, Sim};

use crate::support::*;

/// The URL of a way to `redis` on which replies come at 200 kB a second at most.
fn narrow_link(redis: &Redis) -> String {
    let (listener, port) = (TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap(), redis.port());
    let url = format!("redis://{}", listener.local_addr().unwrap());
    let pass = |from: &TcpStream, to: &TcpStream, each_byte: Duration| {
        let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
        thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(len @ 1..) = from.read(&mut bytes)
                && to.write_all(&bytes[..len]).is_ok()
            {
                thread::sleep(each_byte * len as u32);
            }
            to.shutdown(Shutdown::Both)
        });
    };
    thread::spawn(move || {
        for near in listener.incoming().flatten() {
            let Ok(far) = TcpStream::connect((Ipv4Addr::LOCALHOST, port)) else { return };
            pass(&near, &far, Duration::ZERO);
            pass(&far, &near, Duration::from_micros(5));
        }
    });
    url
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_answer_that_takes_longer_to_read_than_the_deadline_is_a_hit_and_no_outage() {
    let (redis, sim) = (Redis::start(), instant());
    sim.inject(Fault::status(200).body(format!(r#"{{"text":"{}"}}"#, "x".repeat(400_000))));
    let cache = CacheLayer::new(secs(60)).store_timeout(secs(30));
    send(&cache.clone().store(store(&redis).await).layer(sim.clone()), &chat()).await.unwrap();
    until(|| !keys(&redis, "*answer*").is_empty()).await;
    let far = RedisStore::builder().timeout(secs(1)).connect(narrow_link(&redis)).await.unwrap();
    send(&cache.store(far.clone()).layer(sim.clone()), &chat()).await.unwrap();
    assert_eq!((arrivals(&sim).len(), far.health().outages), (1, 0));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_buckets_record_lasts_as_long_as_processes_would_tell_it_again() {
    let redis = Redis::start();
    let layer = strict().rpm(6000).algorithm(Algorithm::TokenBucket);
    send(&over(&instant(), &store(&redis).await, layer), &chat()).await.unwrap();
    let left: u64 = redis.ask(&["pttl", &keys(&redis, "*lane*")[0]]).parse().unwrap();
    assert!(left > 45_000, "{left}");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn one_huge_usage_is_a_debt_of_ten_windows_at_most() {
    // A usage of over ten million tokens would not be believed at all.
    for (input, output) in [(9_000_000, 10), (100, 9_000_000)] {
        let (redis, sim) = (Redis::start(), instant());
        let usage = format!(r#"{{"prompt_tokens":{input},"completion_tokens":{output}}}"#);
        sim.inject(Fault::status(200).body(format!(r#"{{"usage":{usage}}}"#)).calls(1..=1));
        let layer = || strict().tpm(60_000).algorithm(Algorithm::TokenBucket);
        send(&over(&sim, &store(&redis).await, layer()), &chat()).await.unwrap();
        reported(&redis).await;
        let refused = open(&over(&sim, &store(&redis).await, layer()), &chat()).await;
        let wait = refused.extensions().get::<Refusal>().and_then(Refusal::retry_after).unwrap();
        assert!(secs(480) < wait && wait < secs(600), "{wait:?}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_stream_that_stays_open_does_not_keep_a_large_call_waiting_for_good() {
    let redis = Redis::start();
    let layer = || strict().quota(Quota::tokens(16_000, ms(500)));
    let holder = over(&instant(), &store(&redis).await, layer());
    let _open = open(&holder, &chat().max_tokens(1000).stream()).await;
    sleep(secs(1)).await;
    let large = async || {
        let call = Chat::sized(15_500, 1).max_tokens(1);
        send(&over(&instant(), &store(&redis).await, layer()), &call).await.map(drop)
    };
    assert_eq!(large().await, Err(RefusalKind::RateLimited));
    edit(&redis, "head", "it.booked = it.born - 3600000");
    assert_eq!(large().await, Ok(()));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_learned_daily_quota_opens_again_when_the_providers_does() {
    let (redis, daily) = (Redis::start(), Limit::requests(48).per(secs(86_400)));
    let sim = Sim::builder().limit(daily).algorithm(weir_sim::Algorithm::TokenBucket);
    let (sim, stores) = (sim.instant().build(), [store(&redis).await]);
    let client = [over(&sim, &stores[0], strict())];
    assert_eq!(series(&client, &chat(), 60).await, 48);
    tokio::time::pause();
    tokio::time::advance(secs(6 * 3600 + 60)).await;
    tokio::time::resume();
    // The store's clock is put right by its next heartbeat.
    sleep(secs(2)).await;
    reach(Phase::Sharing, &stores).await;
    assert_eq!(series(&client, &chat(), 60).await, 12);
}
