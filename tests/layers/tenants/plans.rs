//! What a plan gives its tenants: a weight, limits and a highest priority.

use std::time::Duration;

use futures_util::future::join;
use tokio::time::sleep;
use tower::{Layer, ServiceBuilder};
use tower_weir::{
    BudgetLayer, CacheLayer, Config, Limits, Plan, Priority, RateLimitLayer, Refusal, RefusalKind,
    TenantLayer, WeirLayer,
};
use weir_sim::{Chat, Fault, Sim};

use crate::load::*;
use crate::money::*;
use crate::support::*;

fn rpm(requests: u64) -> Plan {
    Plan::new().limit(Limits::new().rpm(requests))
}

fn strict(plan: Plan) -> Plan {
    plan.max_wait(Duration::ZERO)
}

fn seconds(answers: &[Answer]) -> Vec<u64> {
    answers.iter().map(|answer| answer.took.as_secs()).collect()
}

#[tokio::test(start_paused = true)]
async fn a_file_gives_each_tenant_the_limits_of_its_plan_across_all_models() {
    let weir = from_file(
        r#"
        prices."*" = { input = 2.0, output = 8.0 }
        [tenants]
        header = "x-tenant"
        default_plan = "free"
        [tenants.plans.free]
        limit = { rpm = 2, tpm = 40_000 }
        budget = { limit = 5.0, per = "month" }
        [tenants.plans.pro]
        weight = 4
        max_priority = 8
        members = ["acme", "globex"]
        "#,
    );
    let client = weir.layer(instant());
    for (name, last) in [("initech", 60), ("hooli", 60), ("", 60), ("acme", 0)] {
        let calls = ["x", "y", "z"].map(|model| chat().model(model).header("x-tenant", name));
        assert_eq!(seconds(&send_all(&client, calls).await), [0, 0, last], "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn with_no_default_plan_a_tenant_has_no_limit_of_its_own() {
    let client = stack(&TenantLayer::new().plan("small", strict(rpm(1)).members(["a"])));
    assert_eq!([pay(&client, "a", 5).await, pay(&client, "b", 5).await], [1, 5]);
}

#[tokio::test(start_paused = true)]
async fn shares_go_by_weight() {
    let tenants = TenantLayer::new().plan("pro", Plan::new().weight(4.0).members(["pro"]));
    let weir = WeirLayer::new().with_rate_limit(RateLimitLayer::new().rpm(100));
    let client = weir.with_tenants(tenants).layer(instant());
    let [pro, free] = ["pro", "free"].map(|name| Load::flood(&client, name, &chat(), 100));
    sleep(secs(360)).await;
    assert_about(pro.served(60..360), 400.0);
    assert_about(free.served(60..360), 100.0);
}

#[tokio::test(start_paused = true)]
async fn a_tenant_of_little_weight_does_not_push_newcomers_back() {
    for weight in [0.01, f64::MIN_POSITIVE] {
        let tenants = TenantLayer::new().plan("bulk", Plan::new().weight(weight).members(["bulk"]));
        let weir = WeirLayer::new().with_rate_limit(RateLimitLayer::new().rpm(60));
        let client = weir.with_tenants(tenants).layer(instant());
        let quiet = Load::every(secs(7), &client, "quiet", &chat());
        Load::flood(&client, "bulk", &chat(), 100);
        Load::flood(&client, "busy", &chat(), 100);
        sleep(secs(600)).await;
        assert!(quiet.slowest(120..600) < secs(5), "{weight}: {:?}", quiet.slowest(120..600));
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_gets_no_higher_priority_than_its_plan_allows() {
    let pro = Plan::new().max_priority(Priority::new(8)).members(["pro"]);
    let weir = WeirLayer::new().with_rate_limit(RateLimitLayer::new().rpm(1));
    let client = weir.with_tenants(all_on(Plan::new()).plan("pro", pro)).layer(instant());
    let calls = [("first", 5), ("low", 4), ("free", 10), ("pro", 8), ("pro", 10)];
    let calls = calls.map(|(name, level)| by(name, &chat()).with(Priority::new(level)));
    let order: Vec<_> = send_all(&client, calls).await.iter().map(Answer::number).collect();
    assert_eq!(order, [1, 5, 4, 2, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_refusal_says_whether_the_plan_or_something_shared_is_the_cause() {
    let weir = |plan| WeirLayer::new().with_tenants(all_on(strict(plan)));
    let limiter = RateLimitLayer::new().rpm(1).max_wait(Duration::ZERO);
    let budget = BudgetLayer::new(1.0, YEAR, prices());
    for (weir, kind, is_by_plan) in [
        (weir(rpm(1)), RefusalKind::RateLimited, true),
        (weir(rpm(9)).with_rate_limit(limiter), RefusalKind::RateLimited, false),
        (weir(Plan::new().budget(1.0, YEAR)), RefusalKind::BudgetExceeded, true),
        (
            weir(Plan::new().budget(9.0, YEAR)).with_budget(budget),
            RefusalKind::BudgetExceeded,
            false,
        ),
    ] {
        let client = weir.layer(instant());
        assert_eq!(pay(&client, "a", 1).await, 1);
        let answer = send(&client, by("a", &paid())).await;
        let refusal = answer.head.extensions.get::<Refusal>().unwrap();
        assert_eq!((refusal.kind(), refusal.is_by_plan()), (kind, is_by_plan));
        assert_eq!(answer.json()["error"]["scope"] == "plan", is_by_plan);
        assert_eq!(answer.body.contains("the tenant's plan"), is_by_plan);
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_counts_once_however_often_it_is_tried_and_a_hit_does_not_count() {
    let sim = Sim::builder().instant().fault(Fault::status(503).calls(1..=2)).build();
    let weir = WeirLayer::new().with_cache(CacheLayer::new(secs(60)));
    let client = weir.with_tenants(all_on(strict(rpm(2)))).layer(sim);
    for (prompt, status) in [("x", 200), ("x", 200), ("y", 200), ("z", 429), ("x", 200)] {
        assert_eq!(send(&client, by("a", &Chat::new(prompt))).await.status, status, "{prompt}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_plan_counts_real_tokens_and_open_streams() {
    let client = stack(&all_on(strict(Plan::new().limit(Limits::new().tpm(1000)))));
    assert!(send(&client, by("a", &Chat::sized(10, 2000))).await.is_ok());
    assert_eq!(send(&client, by("a", &chat())).await.refusal(), Some(RefusalKind::RateLimited));

    let client = stack(&all_on(strict(Plan::new().limit(Limits::new().max_concurrent(1)))));
    let stream = open(&client, by("a", &chat().stream())).await;
    assert_eq!([pay(&client, "a", 1).await, pay(&client, "b", 1).await], [0, 1]);
    drop(stream);
    assert_eq!(pay(&client, "a", 1).await, 1);
}

#[tokio::test(start_paused = true)]
async fn rejected_calls_still_count_toward_a_daily_limit_minutes_later() {
    for status in [400, 401] {
        let sim = Sim::builder().instant().fault(Fault::status(status).calls(1..=2)).build();
        let client = all_on(Plan::new().limit(Limits::new().rpd(2))).layer(sim);
        assert_eq!(pay(&client, "a", 2).await, 0);
        let later = after(secs(600), send(&client, by("a", &chat()))).await;
        assert_eq!(later.refusal(), Some(RefusalKind::RateLimited), "{status}");
    }
}

#[tokio::test(start_paused = true)]
async fn calls_that_wait_for_their_plan_hold_none_of_a_shared_budget() {
    let budget = BudgetLayer::new(10.0, YEAR, prices());
    let weir = WeirLayer::new().with_tenants(all_on(rpm(1))).with_budget(budget.clone());
    let client = weir.layer(instant());
    Load::flood(&client, "a", &paid(), 50);
    sleep(secs(1)).await;
    assert_eq!(budget.spending(None).await.unwrap().held().as_f64(), 0.0);
    assert_eq!(send(&client, by("b", &paid())).await.took, Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn calls_that_wait_go_by_a_changed_plan_and_what_was_used_still_counts() {
    let changes: [fn(&TenantLayer); 2] =
        [|it| it.set_plan("free", rpm(3)), |it| it.set_member("a", "pro").unwrap()];
    for change in changes {
        let tenants = all_on(rpm(2)).plan("pro", rpm(3));
        let client = stack(&tenants);
        let calls = send_all(&client, [(); 4].map(|()| by("a", &chat())));
        let (answers, ()) = join(calls, after(secs(10), async { change(&tenants) })).await;
        assert_eq!(seconds(&answers), [0, 0, 10, 60]);
    }
}

#[test]
fn a_tenant_cannot_be_moved_to_a_plan_that_does_not_exist() {
    let error = all_on(Plan::new()).set_member("a", "gold").unwrap_err();
    assert!(error.to_string().contains(r#"has no plan "gold""#), "{error}");
}

#[tokio::test(start_paused = true)]
async fn alone_above_a_foreign_layer_it_still_gives_weights_to_the_limiter_below() {
    let below = RateLimitLayer::new().rpm(100).layer(instant());
    let client = ServiceBuilder::new()
        .layer(TenantLayer::new().plan("pro", Plan::new().weight(4.0).members(["pro"])))
        .map_request(std::convert::identity)
        .service(below);
    let [pro, free] = ["pro", "free"].map(|name| Load::flood(&client, name, &chat(), 100));
    sleep(secs(360)).await;
    assert_about(pro.served(60..360), 4.0 * free.served(60..360));
}

#[test]
fn plans_that_make_no_sense_are_errors_that_name_the_key() {
    let two_for_a_day = "budget.limit = 1\nbudgets = [{ limit = 2, per = '24h' }]";
    for (text, cause) in [
        ("tenants.default_plan = 'gold'", "`tenants.default_plan` must be one of"),
        ("[tenants.plans]\na.members = ['x']\nb.members = ['x']", r#"also in the plan "a""#),
        ("tenants.plans.a.budget.limit = 1", "`tenants.plans` needs a `[prices.MODEL]`"),
        (&format!("{PRICES}\n[tenants.plans.a]\n{two_for_a_day}"), "two budgets for one period"),
        ("tenants.plans.a.limit = { rpm = 1, burst_factor = 2 }", "burst_factor"),
        ("tenants.plans.a.weight = 0", "above 0"),
        ("tenants.plans.a.rpm = 5", "unknown field `rpm`"),
        ("tenants.header = 'x tenant'", "header"),
    ] {
        let error = match toml::from_str::<Config>(text) {
            Ok(config) => WeirLayer::from_config(config).unwrap_err().to_string(),
            Err(error) => error.message().to_owned(),
        };
        assert!(error.contains(cause), "{error}");
    }
}
