//! Three processes on Redis behave as three clones of one layer do in memory.

use futures_util::future::join_all;
use tokio::time::sleep;
use tower::{Layer, Service};
use tower_weir::{
    Algorithm, BudgetLayer, CacheLayer, Charge, Limits, Priority, Quota, RateLimitLayer, Refusal,
    RefusalKind, SingleFlightLayer, WeirLayer,
};
use tower_weir_redis::RedisStore;
use weir_local_redis::Redis;
use weir_sim::{Chat, Fault, Limit, Sim};

use crate::support::*;

/// With no servers, the memory.
struct Place(Vec<Redis>);

impl Place {
    async fn fleet<L>(&self, sim: &Sim, layer: L, share: fn(L, RedisStore) -> L) -> [Client; 3]
    where
        L: Layer<Sim, Service = Client> + Clone,
    {
        let mut clients = [(); 3].map(|()| layer.layer(sim.clone()));
        for (client, redis) in clients.iter_mut().zip(self.0.iter().cycle()) {
            *client = share(layer.clone(), store(redis).await).layer(sim.clone());
        }
        clients
    }

    async fn limiters(&self, sim: &Sim, layer: RateLimitLayer) -> [Client; 3] {
        self.fleet(sim, layer, RateLimitLayer::store).await
    }
}

macro_rules! cases {
    ($(async fn $name:ident($place:ident) $body:block)*) => {$(
        mod $name {
            use super::*;

            async fn case($place: Place) $body

            #[tokio::test(start_paused = true)]
            async fn in_memory() {
                case(Place(Vec::new())).await;
            }

            #[tokio::test]
            #[ignore = "needs redis-server"]
            async fn on_redis() {
                case(Place(vec![Redis::start()])).await;
            }

            #[tokio::test]
            #[ignore = "needs redis-server"]
            async fn on_a_cluster() {
                case(Place(Redis::cluster(3))).await;
            }
        }
    )*};
}

/// Time for a report to reach Redis, on which no caller waits.
async fn settled() {
    sleep(ms(300)).await;
}

cases! {
    async fn a_burst_gets_exactly_the_quota_of_each_shape(place) {
        let layers = [
            strict().rpm(10),
            strict().rpd(10).daily_reset("00:00 UTC"),
            strict().rpd(5).algorithm(Algorithm::TokenBucket).burst_factor(2.0),
            strict().rpd(20).utilization(0.5),
        ];
        for (model, layer) in layers.into_iter().enumerate() {
            let clients = place.limiters(&instant(), layer).await;
            assert_eq!(burst(&clients, &chat().model(&model.to_string()), 45).await, 10, "{model}");
        }
    }

    async fn a_lane_and_the_global_limits_are_taken_together_or_not_at_all(place) {
        let global = Limits::new().rpm(14).tpm(1_000_000);
        let clients = place.limiters(&instant(), strict().rpm(10).tpm(100_000).global(global)).await;
        assert_eq!(burst(&clients, &chat().model("a").max_tokens(10), 15).await, 10);
        settled().await;
        assert_eq!(burst(&clients, &chat().model("b").max_tokens(10), 15).await, 4);
    }

    async fn each_unit_is_counted_by_the_reported_usage(place) {
        let layers = [
            (strict().tpm(10_500), 3),
            (strict().input_tpm(10_500), 10),
            (strict().output_tpm(10_500), 4),
            (strict().tpm(10_500).charge(Charge::Input), 10),
        ];
        for (model, (layer, calls)) in layers.into_iter().enumerate() {
            let clients = place.limiters(&instant(), layer).await;
            let call = chat().input_tokens(1000).output_tokens(2500).model(&model.to_string());
            let mut passed = 0;
            for client in clients.iter().cycle().take(calls + 2) {
                passed += usize::from(send(client, &call).await.is_ok());
                settled().await;
            }
            assert_eq!(passed, calls, "{model}");
        }
    }

    async fn calls_in_flight_hold_their_output_until_they_end(place) {
        let clients = place.limiters(&instant(), strict().output_tpm(16_000)).await;
        let call = chat().max_tokens(1000).stream_with_usage();
        let held = join_all(clients.iter().cycle().take(30).map(|it| open(it, &call))).await;
        assert_eq!(held.iter().filter(|response| response.status() == 200).count(), 16);
        join_all(held.into_iter().map(|response| response.into_body().bytes())).await;
        settled().await;
        assert_eq!(burst(&clients, &call, 3).await, 3);
    }

    async fn waiting_calls_stay_within_a_providers_window(place) {
        let limit = Limit::requests(10).per(secs(1));
        let sim = Sim::builder().limit(limit).latency(ms(250), ms(0)).build();
        let layer = RateLimitLayer::new().quota(Quota::requests(10, secs(1)));
        assert_eq!(burst(&place.limiters(&sim, layer).await, &chat(), 30).await, 30);
    }

    async fn a_bucket_refills_evenly(place) {
        let layer = RateLimitLayer::new().quota(Quota::requests(10, secs(1)));
        let sim = instant();
        let clients = place.limiters(&sim, layer.algorithm(Algorithm::TokenBucket)).await;
        let start = sim.elapsed();
        assert_eq!(burst(&clients, &chat(), 30).await, 30);
        for (index, arrived) in arrivals(&sim).into_iter().enumerate().skip(10) {
            assert!(arrived - start >= ms(100) * (index as u32 - 9), "{index}");
        }
    }

    async fn a_leaky_bucket_lets_no_burst_out(place) {
        let layer = RateLimitLayer::new().rpm(600).algorithm(Algorithm::LeakyBucket);
        let sim = instant();
        let clients = place.limiters(&sim, layer).await;
        let start = sim.elapsed();
        assert_eq!(burst(&clients, &chat(), 12).await, 12);
        for (index, arrived) in arrivals(&sim).into_iter().enumerate() {
            assert!(arrived - start >= ms(99) * index as u32, "{index}");
        }
    }

    async fn a_slot_is_held_until_its_body_is_dropped(place) {
        let [a, b, c] = place.limiters(&instant(), strict().max_concurrent(2)).await;
        let held = [open(&a, &chat().stream()).await, open(&b, &chat().stream()).await];
        assert_eq!(send(&c, &chat()).await, Err(RefusalKind::RateLimited));
        drop(held);
        settled().await;
        assert!(send(&c, &chat()).await.is_ok());
    }

    async fn a_cancelled_wait_holds_nothing(place) {
        let [a, b, c] = place.limiters(&instant(), RateLimitLayer::new().max_concurrent(1)).await;
        let held = open(&a, &chat().stream()).await;
        assert!(tokio::time::timeout(ms(200), send(&b, &chat())).await.is_err());
        drop(held);
        assert!(tokio::time::timeout(secs(3), send(&c, &chat())).await.unwrap().is_ok());
    }

    async fn a_429_pauses_every_process(place) {
        let sim = instant();
        sim.inject(Fault::status(429).header("retry-after", "40").calls(1..=1));
        let [a, b, _] = place.limiters(&sim, strict()).await;
        assert_eq!(open(&a, &chat()).await.status(), 429);
        settled().await;
        let refused = open(&b, &chat()).await;
        let wait = refused.extensions().get::<Refusal>().and_then(Refusal::retry_after).unwrap();
        assert!(secs(30) < wait && wait <= secs(40), "{wait:?}");
        assert_eq!(arrivals(&sim).len(), 1);
    }

    async fn a_higher_priority_goes_before_another_processs_backlog(place) {
        let sim = instant();
        let layer = RateLimitLayer::new().quota(Quota::requests(1, ms(500)));
        let [a, mut b, _] = place.limiters(&sim, layer).await;
        let backlog = tokio::spawn(async move { burst(&[a], &chat(), 50).await });
        until(|| !arrivals(&sim).is_empty()).await;
        let mut urgent = [(); 3].map(|()| chat().request());
        urgent.iter_mut().for_each(|request| _ = request.extensions_mut().insert(Priority::MAX));
        join_all(urgent.map(|request| b.call(request))).await;
        assert_eq!(arrivals(&sim).len(), 4);
        backlog.abort();
    }

    async fn a_reserve_is_kept_for_its_priority(place) {
        let mut clients = place.limiters(&instant(), strict().rpm(10).reserve(0.3, Priority::MAX)).await;
        assert_eq!(burst(&clients, &chat(), 15).await, 7);
        let mut urgent = chat().request();
        urgent.extensions_mut().insert(Priority::MAX);
        assert_eq!(clients[0].call(urgent).await.unwrap().status(), 200);
    }

    async fn a_budget_counts_calls_in_flight_and_then_what_they_cost(place) {
        let clients = place.fleet(&Sim::new(), budget(10), BudgetLayer::store).await;
        assert_eq!(burst(&clients, &paid(), 30).await, 10);
        settled().await;
        for client in &clients {
            let refused = open(client, &paid()).await;
            let refusal = refused.extensions().get::<Refusal>().unwrap();
            assert!(refusal.to_string().ends_with("is spent"), "{refusal}");
        }
    }

    async fn an_answer_is_shared_until_its_time_is_up(place) {
        let sim = instant();
        let [a, b, c] = place.fleet(&sim, CacheLayer::new(secs(2)), CacheLayer::store).await;
        let first = send(&a, &chat().stream()).await;
        assert_eq!(send(&b, &chat().stream()).await, first);
        assert_ne!(send(&b, &chat().stream().header("authorization", "Bearer other")).await, first);
        sleep(secs(2) + ms(100)).await;
        assert_ne!(send(&c, &chat().stream()).await, first);
    }

    async fn a_stampede_makes_one_call(place) {
        let (sim, cache) = (Sim::new(), CacheLayer::new(secs(60)));
        let layer = WeirLayer::new().with_cache(cache);
        let share = |layer: WeirLayer, store| {
            layer.with_store(store).with_single_flight(SingleFlightLayer::new())
        };
        let layer = layer.with_single_flight(SingleFlightLayer::new());
        let clients = place.fleet(&sim, layer, share).await;
        assert_eq!(burst(&clients, &Chat::new("Why?"), 90).await, 90);
        assert_eq!(arrivals(&sim).len(), 1);
    }
}
