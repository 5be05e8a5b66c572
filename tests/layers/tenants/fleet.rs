//! Tenants whose calls come through several processes, which share the store in memory.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::sleep;
use tower::Layer;
use tower_weir::__fleet::MemoryServer;
use tower_weir::{BudgetLayer, Limits, Plan, RefusalKind, TenantLayer, WeirLayer};
use weir_sim::Sim;

use crate::load::*;
use crate::money::*;
use crate::support::*;

fn server() -> MemoryServer {
    let server = MemoryServer::new();
    server.set_round_trip(ms(2));
    server
}

struct Process {
    tenants: TenantLayer,
    client: Client,
}

fn start(server: &MemoryServer, tenants: &TenantLayer) -> Process {
    let tenants = tenants.clone().store(server.connect());
    let sim = Sim::builder().latency(ms(100), Duration::ZERO).quota_headers(false).build();
    Process { client: WeirLayer::new().with_tenants(tenants.clone()).layer(sim), tenants }
}

fn fleet<const N: usize>(server: &MemoryServer, plan: Plan) -> [Process; N] {
    [(); N].map(|()| start(server, &all_on(plan.clone())))
}

/// Makes ten calls in each process at once. Returns how many got through.
async fn burst(fleet: &[Process], tenant: &str) -> usize {
    join_all(fleet.iter().map(|it| pay(&it.client, tenant, 10))).await.into_iter().sum()
}

fn yearly(limit: f64) -> Plan {
    Plan::new().budget(limit, YEAR)
}

#[tokio::test(start_paused = true)]
async fn a_plans_limits_and_budgets_are_exact() {
    let strict = |limits| Plan::new().limit(limits).max_wait(Duration::ZERO);
    for plan in [
        strict(Limits::new().rpm(7)),
        strict(Limits::new().max_concurrent(7)),
        yearly(7.0),
        yearly(20.0).budget(7.0, YEAR / 2),
        yearly(7.0).budget(20.0, YEAR / 2),
    ] {
        let fleet = fleet::<3>(&server(), plan.clone());
        assert_eq!([burst(&fleet, "a").await, burst(&fleet, "b").await], [7, 7], "{plan:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_process_that_has_just_started_reads_what_the_fleet_has_spent_and_holds() {
    for plan in [yearly(10.0), Plan::new()] {
        let server = server();
        let [a, b] = fleet(&server, plan.clone());
        new_month().await;
        assert_eq!(pay(&a.client, "acme", 2).await + pay(&b.client, "acme", 1).await, 3);
        let _stream = open(&b.client, by("acme", &paid().stream())).await;
        drop(a);

        let [new] = fleet(&server, plan);
        let spending = new.tenants.spending("acme").await.unwrap();
        assert_eq!([spending.spent().as_f64(), spending.held().as_f64()], [3.0, 1.0]);
        assert!(spending.left().is_none_or(|left| left.as_f64() == 6.0));
        assert_eq!(spent(&new.tenants, "globex").await, 0.0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_top_up_or_a_reset_in_one_process_reaches_all_within_a_second() {
    let server = server();
    let processes = fleet::<2>(&server, yearly(3.0));
    assert_eq!(burst(&processes, "a").await, 3);

    let [admin] = fleet(&server, yearly(3.0));
    admin.tenants.top_up("a", 4.0).await.unwrap();
    assert_eq!(after(ms(1010), burst(&processes, "a")).await, 4);
    admin.tenants.reset("a").await.unwrap();
    assert_eq!(after(ms(1010), burst(&processes, "a")).await, 3);
    assert_eq!(spent(&admin.tenants, "a").await, 3.0);
}

#[tokio::test(start_paused = true)]
async fn spending_and_top_ups_outlast_a_flush() {
    let server = server();
    let fleet = fleet::<2>(&server, yearly(3.0));
    fleet[1].tenants.top_up("a", 4.0).await.unwrap();
    assert_eq!(pay(&fleet[0].client, "a", 5).await, 5);
    after(secs(600), async { server.flush() }).await;
    assert_eq!(burst(&fleet, "a").await, 2);
}

#[tokio::test(start_paused = true)]
async fn a_flush_may_undo_a_reset_but_never_repeats_it() {
    for resetter in [0, 1] {
        let server = server();
        let fleet = fleet::<2>(&server, yearly(5.0));
        assert_eq!(pay(&fleet[1 - resetter].client, "a", 5).await, 5);
        after(secs(1), fleet[resetter].tenants.reset("a")).await.unwrap();
        assert_eq!(after(secs(2), pay(&fleet[1 - resetter].client, "a", 2)).await, 2);
        after(secs(600), async { server.flush() }).await;
        // It depends on whether the store hears of the reset before the spending that it took back.
        assert!([0, 3].contains(&burst(&fleet, "a").await));
    }
}

#[tokio::test(start_paused = true)]
async fn while_the_store_is_down_reading_and_changing_fail_and_change_nothing() {
    let server = server();
    let fleet = fleet::<1>(&server, yearly(3.0));
    let tenants = &fleet[0].tenants;
    assert_eq!(burst(&fleet, "a").await, 3);
    after(secs(1), async { server.stop() }).await;
    assert_eq!(tenants.spending("a").await.unwrap_err().kind(), RefusalKind::StoreUnavailable);
    assert!(tenants.top_up("a", 1.0).await.is_err() && tenants.reset("a").await.is_err());
    server.resume();
    assert_eq!(after(secs(10), burst(&fleet, "a")).await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_full_table_forgets_only_what_the_store_knows() {
    let process = start(&server(), &all_on(yearly(1.0)).max_tenants(2));
    for expected in [1, 0] {
        for name in ["a", "b", "c", "d", "e"] {
            let answer = after(secs(3), send(&process.client, by(name, &paid()))).await;
            assert_eq!(usize::from(answer.is_ok()), expected, "{name}: {}", answer.body);
            assert!(!answer.body.contains("max_tenants"), "{name}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_tenant_whose_limits_have_lapsed_leaves_no_task_and_makes_room_for_another() {
    let tenants = all_on(Plan::new().limit(Limits::new().rpm(1))).prices(Default::default());
    let process = start(&server(), &tenants.max_tenants(1));
    for name in ["a", "b"] {
        assert_eq!(pay(&process.client, name, 1).await, 1, "{name}");
        sleep(secs(300)).await;
        assert_eq!(tokio::runtime::Handle::current().metrics().num_alive_tasks(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn layers_with_different_names_count_apart() {
    let server = server();
    let plan = yearly(3.0).limit(Limits::new().rpd(20));
    for (name, calls) in [("chat", 3), ("export", 3), ("chat", 0)] {
        assert_eq!(burst(&[start(&server, &all_on(plan.clone()).name(name))], "a").await, calls);
    }
}

#[tokio::test(start_paused = true)]
async fn a_tenants_budget_stands_exactly_within_the_companys() {
    let server = server();
    let company = || BudgetLayer::new(5.0, YEAR, prices()).store(server.connect());
    let fleet = fleet::<3>(&server, yearly(3.0)).map(|Process { tenants, .. }| {
        let weir = WeirLayer::new().with_tenants(tenants.clone()).with_budget(company());
        Process { client: weir.layer(Sim::new()), tenants }
    });
    assert_eq!([burst(&fleet, "a").await, burst(&fleet, "b").await], [3, 2]);
    sleep(secs(1)).await;
    assert_eq!(spent(&fleet[0].tenants, "b").await, 2.0);
    assert_eq!(company().spending(None).await.unwrap().spent().as_f64(), 5.0);
}
