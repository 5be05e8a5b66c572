//! Tenants' plans in a fleet.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep};
use tower::Layer;
use tower_weir::{Limits, Plan, TenantLayer, WeirLayer};
use tower_weir_redis::RedisStore;
use weir_local_redis::Redis;
use weir_sim::Chat;

use crate::support::*;

const YEAR: Duration = secs(366 * 86_400);

/// A layer in which every tenant has this plan, and a [`paid`] call costs 1.
fn all_on(plan: Plan) -> TenantLayer {
    let tenants = TenantLayer::new().header("x-tenant".try_into().unwrap());
    tenants.prices(budget(1).prices().clone()).plan("all", plan).default_plan("all")
}

fn process(tenants: &TenantLayer, store: RedisStore) -> Client {
    WeirLayer::new().with_tenants(tenants.clone()).with_store(store).layer(instant())
}

fn by(tenant: &str) -> Chat {
    paid().header("x-tenant", tenant)
}

/// A process reports a call's cost just after the call has ended, so this waits for that.
async fn reach_spending(tenants: &TenantLayer, tenant: &str, spent: f64) {
    let start = Instant::now();
    while tenants.spending(tenant).await.unwrap().spent().as_f64() != spent {
        assert!(start.elapsed() < secs(30), "{:?}", tenants.spending(tenant).await);
        sleep(ms(10)).await;
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_plans_limits_and_budgets_are_exact_and_no_key_shows_a_name_or_lasts_for_ever() {
    let redis = Redis::start();
    let stores = stores::<3>(patient(), &redis).await;
    for (name, plan) in [
        ("limit", Plan::new().limit(Limits::new().rpd(7)).max_wait(Duration::ZERO)),
        ("budget", Plan::new().budget(7.0, YEAR)),
        ("nested", Plan::new().budget(20.0, YEAR).budget(7.0, YEAR / 2)),
    ] {
        let clients = stores.clone().map(|store| process(&all_on(plan.clone()).name(name), store));
        let calls = [by("acme"), by("globex")];
        let passed = join_all(calls.iter().map(|call| burst(&clients, call, 30))).await;
        assert_eq!(passed, [7, 7], "{name}");
    }
    for key in keys(&redis, "*") {
        assert!(!key.contains("acme") && redis.ask(&["pttl", &key]).trim() != "-1", "{key}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_process_that_has_just_started_reads_tops_up_and_resets_a_tenants_budget() {
    let redis = Redis::start();
    let tenants = || all_on(Plan::new().budget(3.0, YEAR));
    let worker = [process(&tenants(), store(&redis).await)];
    assert_eq!(burst(&worker, &by("acme"), 9).await, 3);

    let admin = tenants().store(store(&redis).await);
    reach_spending(&admin, "acme", 3.0).await;
    admin.top_up("acme", 2.0).await.unwrap();
    assert_eq!(admin.spending("acme").await.unwrap().left().unwrap().as_f64(), 2.0);
    sleep(ms(1100)).await;
    assert_eq!(burst(&worker, &by("acme"), 9).await, 2);

    admin.reset("acme").await.unwrap();
    sleep(ms(1100)).await;
    assert_eq!(burst(&worker, &by("acme"), 9).await, 3);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_clone_from_before_the_stack_had_its_store_reads_and_changes_the_shared_counts() {
    let redis = Redis::start();
    let (tenants, company) = (all_on(Plan::new().budget(2.0, YEAR)), budget(2));
    let weir = WeirLayer::new().with_tenants(tenants.clone()).with_budget(company.clone());
    let client = [weir.with_store(store(&redis).await).layer(instant())];
    assert_eq!(burst(&client, &by("acme"), 9).await, 2);
    reach_spending(&tenants, "acme", 2.0).await;
    tenants.top_up("acme", 5.0).await.unwrap();
    company.top_up(None, 1.0).await.unwrap();
    assert_eq!(burst(&client, &by("acme"), 9).await, 1);
}
