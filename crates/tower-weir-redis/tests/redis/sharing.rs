//! What only a fleet can do.

use std::sync::Arc;

use futures_util::future::{join, join_all};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use tower::Layer;
use tower_weir::__fleet::LEASE;
use tower_weir::{Alert, CacheLayer, Limits, Quota, RateLimitLayer, RefusalKind, WeirLayer};
use weir_local_redis::Redis;
use weir_sim::{Chat, Limit, Sim};

use crate::support::*;

/// The scripts that Redis has run, but for heartbeats.
fn exchanges(redis: &Redis) -> f64 {
    redis.figure("cmdstat_hmget:calls=")
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_store_reaches_layers_that_are_set_before_it_and_after_it() {
    let (redis, sim) = (Redis::start(), instant());
    let layers = |weir: WeirLayer| {
        weir.with_rate_limit(strict().rpm(2))
            .with_cache(CacheLayer::new(secs(60)))
            .with_budget(budget(10))
    };
    let a = layers(WeirLayer::new().with_store(store(&redis).await));
    let b = layers(WeirLayer::new()).with_store(store(&redis).await);
    let clients = [a.layer(sim.clone()), b.layer(sim.clone())];
    assert_eq!(series(&clients, &paid(), 2).await, 2);
    assert_eq!(arrivals(&sim).len(), 1);
    assert!(send(&clients[1], &paid().field("seed", 1)).await.is_ok());
    assert_eq!(send(&clients[0], &paid().field("seed", 2)).await, Err(RefusalKind::RateLimited));
    until(|| a.snapshot().budgets()[0].spent().as_f64() == 2.0).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_uncontended_admission_is_one_round_trip() {
    let redis = Redis::start();
    let client = over(&instant(), &store(&redis).await, strict().rpm(1000));
    assert_eq!(series(&[client], &chat(), 50).await, 50);
    assert_eq!(exchanges(&redis), 50.0);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_queue_that_waits_does_not_spin_on_redis() {
    let redis = Redis::start();
    for (model, layer, most) in [
        ("quota", RateLimitLayer::new().rpm(1), 6.0),
        ("slot", RateLimitLayer::new().max_concurrent(1), 35.0),
    ] {
        let call = chat().model(model).stream();
        let holder = over(&instant(), &store(&redis).await, layer.clone());
        let (_held, before) = (open(&holder, &call).await, exchanges(&redis));
        let waiter = [over(&instant(), &store(&redis).await, layer)];
        assert!(timeout(secs(2), burst(&waiter, &call, 500)).await.is_err());
        let made = exchanges(&redis) - before;
        assert!(made <= most, "{model}: {made}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn of_many_lanes_that_wait_for_a_global_limit_only_one_asks_and_all_get_through() {
    let (redis, sim) = (Redis::start(), instant());
    let layer = RateLimitLayer::new().global(Limits::new().max_concurrent(1));
    let held = open(&over(&sim, &store(&redis).await, layer.clone()), &chat().stream()).await;
    let client = over(&sim, &store(&redis).await, layer);
    let calls = (0..100).map(|model| send(&client, &chat().model(&model.to_string())));
    let calls = tokio::spawn(join_all(calls));
    sleep(secs(2)).await;
    let before = exchanges(&redis);
    sleep(secs(2)).await;
    // An exchange reads the lane's record and the global one.
    let made = (exchanges(&redis) - before) / 2.0;
    assert!(made <= 20.0, "{made}");
    drop(held);
    assert!(calls.await.unwrap().iter().all(Result::is_ok));
    assert_eq!(sim.stats().peak_open, 1);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn processes_take_turns_however_long_their_queues_are() {
    let (redis, sims) = (Redis::start(), [instant(), instant(), instant()]);
    let layer = RateLimitLayer::new().quota(Quota::requests(30, secs(1)));
    let mut tasks = Vec::new();
    for (sim, calls) in sims.iter().zip([2000, 100, 100]) {
        let client = [over(sim, &store(&redis).await, layer.clone())];
        tasks.push(tokio::spawn(async move { burst(&client, &chat(), calls).await }));
    }
    until(|| sims.iter().map(|sim| arrivals(sim).len()).sum::<usize>() >= 150).await;
    let passed = sims.map(|sim| arrivals(&sim).len());
    assert!(passed.iter().all(|&calls| calls >= 30), "{passed:?}");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_learned_limit_is_shared_with_a_process_that_joins_later() {
    let redis = Redis::start();
    let sim = Sim::builder().limit(Limit::requests(40)).instant().build();
    let mut clients = vec![over(&sim, &store(&redis).await, strict())];
    assert_eq!(series(&clients, &chat(), 20).await, 20);
    clients.push(over(&sim, &store(&redis).await, strict()));
    assert_eq!(series(&clients[1..], &chat(), 1).await, 1);
    sleep(ms(300)).await;
    assert_eq!(series(&clients, &chat(), 40).await, 19);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_dead_processs_slot_comes_free_while_a_long_stream_keeps_its_own() {
    let (redis, layer) = (Redis::start(), || strict().max_concurrent(2));
    let live = over(&instant(), &store(&redis).await, layer());
    let _stream = open(&live, &chat().stream()).await;
    let url = redis.url();
    crash(async move || {
        let client = over(&instant(), &patient().connect(url).await.unwrap(), layer());
        open(&client, &chat().stream()).await
    })
    .await;
    let other = over(&instant(), &store(&redis).await, layer());
    assert_eq!(send(&other, &chat()).await, Err(RefusalKind::RateLimited));
    sleep(LEASE + secs(2)).await;
    let freed = open(&other, &chat().stream()).await;
    assert_eq!(freed.status(), 200);
    assert_eq!(send(&other, &chat()).await, Err(RefusalKind::RateLimited));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_lease_outlasts_a_slow_answer_and_ends_with_its_holder() {
    let (redis, cache) = (Redis::start(), CacheLayer::new(secs(60)));
    let (url, layer) = (redis.url(), cache.clone());
    crash(async move || {
        let client = layer.store(patient().connect(url).await.unwrap()).layer(instant());
        open(&client, &chat().stream()).await
    })
    .await;
    let sim = Sim::builder().latency(LEASE + secs(1), ms(0)).build();
    let stores = [store(&redis).await, store(&redis).await];
    let clients = stores.map(|store| cache.clone().store(store).layer(sim.clone()));
    assert_eq!(burst(&clients, &chat().stream(), 2).await, 2);
    assert_eq!(arrivals(&sim).len(), 1);
    assert!(arrivals(&sim)[0] > LEASE / 2);
    until(|| keys(&redis, "*lease*").is_empty()).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_budget_survives_a_restart_with_the_calls_that_were_cut_off() {
    let redis = Redis::start();
    let url = redis.url();
    crash(async move || {
        let client = [budget(10).store(patient().connect(url).await.unwrap()).layer(instant())];
        assert_eq!(series(&client, &paid(), 3).await, 3);
        open(&client[0], &paid().stream()).await
    })
    .await;
    sleep(LEASE + secs(1)).await;
    let layer = budget(10).store(store(&redis).await);
    assert_eq!(series(&[layer.layer(instant())], &paid(), 10).await, 6);
    let budget = &layer.snapshot()[0];
    assert_eq!((budget.spent().as_f64(), budget.held().as_f64()), (10.0, 0.0));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_budget_starts_again_with_its_period() {
    let redis = Redis::start();
    let layer = budget_per(2, secs(2)).store(store(&redis).await);
    let client = [layer.layer(instant())];
    series(&client, &paid(), 1).await;
    for _ in 0..2 {
        sleep(ms(50) + secs(1).mul_f64(layer.snapshot()[0].resets_in_seconds())).await;
        assert_eq!(series(&client, &paid(), 4).await, 2);
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_threshold_of_the_fleets_count_is_raised_once() {
    let (redis, alerts) = (Redis::start(), Arc::new(Mutex::new(Vec::new())));
    let note = || {
        let alerts = alerts.clone();
        move |alert: &Alert| alerts.lock().push((alert.unit().to_owned(), alert.threshold()))
    };
    let weir = WeirLayer::new()
        .with_rate_limit(strict().rpm(10).alert_at([0.5]).on_alert(note()))
        .with_budget(budget(10).alert_at([0.8]).on_alert(note()));
    let stores = join_all([store(&redis), store(&redis), store(&redis)]).await;
    let client = |store| weir.clone().with_store(store).layer(instant());
    let clients: Vec<_> = stores.into_iter().map(client).collect();
    assert_eq!(series(&clients, &paid(), 9).await, 9);
    join(until(|| alerts.lock().len() >= 2), sleep(ms(300))).await;
    assert_eq!(*alerts.lock(), [("requests".into(), 0.5), ("cost".into(), 0.8)]);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_threshold_that_other_lanes_pass_again_within_the_window_is_not_raised_again() {
    let (redis, alerts) = (Redis::start(), Arc::new(Mutex::new(0)));
    let count = alerts.clone();
    let layer = strict().global(Limits::new().input_tpm(10_000)).alert_at([0.5]);
    let layer = layer.on_alert(move |_| *count.lock() += 1);
    let client = over(&instant(), &store(&redis).await, layer.max_wait(secs(30)));
    // Each is booked above the threshold, and then corrected to below it.
    for model in ["a", "b", "c"] {
        send(&client, &Chat::sized(6000, 1).input_tokens(10).model(model)).await.unwrap();
    }
    until(|| *alerts.lock() > 0).await;
    sleep(ms(100)).await;
    assert_eq!(*alerts.lock(), 1);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_processs_own_clock_cannot_refill_a_quota() {
    let (redis, layer) = (Redis::start(), || strict().rpm(10));
    let [a, b] =
        [store(&redis).await, store(&redis).await].map(|it| over(&instant(), &it, layer()));
    assert_eq!(series(&[a, b.clone()], &chat(), 10).await, 10);
    sleep(ms(100)).await;
    tokio::time::pause();
    tokio::time::advance(secs(120)).await;
    tokio::time::resume();
    assert_eq!(series(&[b], &chat(), 10).await, 0);
}
