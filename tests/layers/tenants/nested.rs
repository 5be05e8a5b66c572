//! Budgets within budgets, and a budget that tenants share.

use std::time::Duration;

use tokio::time::sleep;
use tower::Layer;
use tower_weir::{BudgetLayer, Plan, RateLimitLayer, RefusalKind, Tenant, WeirLayer};
use weir_sim::{Chat, Sim};

use crate::load::*;
use crate::money::*;
use crate::support::*;

fn yearly(limit: f64) -> BudgetLayer {
    BudgetLayer::new(limit, YEAR, prices())
}

fn by_tenant(budget: BudgetLayer) -> BudgetLayer {
    budget.key(|head| head.extensions.get::<Tenant>().unwrap().name().into())
}

/// What each of the stack's budgets has spent, and what it holds.
fn balances(weir: &WeirLayer) -> Vec<[f64; 2]> {
    let now = weir.snapshot();
    now.budgets().iter().map(|it| [it.spent().as_f64(), it.held().as_f64()]).collect()
}

#[tokio::test(start_paused = true)]
async fn a_call_pays_both_its_tenants_budget_and_the_companys_or_neither() {
    let tenants = all_on(Plan::new().budget(3.0, YEAR));
    let weir = WeirLayer::new().with_tenants(tenants.clone()).with_budget(yearly(5.0));
    let client = weir.layer(Sim::new());
    assert_eq!(pay(&client, "a", 9).await, 3);
    assert_eq!(balances(&weir), [[3.0, 0.0]]);
    assert_eq!(pay(&client, "b", 9).await, 2);
    let b = tenants.spending("b").await.unwrap();
    assert_eq!([b.spent().as_f64(), b.held().as_f64()], [2.0, 0.0]);
}

#[tokio::test(start_paused = true)]
async fn a_day_stands_within_a_month_and_a_refusal_names_the_later_end() {
    let (day, month) =
        (|| BudgetLayer::new(2.0, DAY, prices()), || BudgetLayer::monthly(4.0, prices()));
    let of_plan = |plan| WeirLayer::new().with_tenants(all_on(plan));
    let stacks = [
        WeirLayer::new().with_budget(day()).and_budget(month()),
        WeirLayer::new().with_budget(month()).and_budget(day()),
        from_file(&format!(
            "{PRICES}\nbudgets = [{{ limit = 4, per = 'month' }}, {{ limit = 2 }}]"
        )),
        of_plan(Plan::new().budget(2.0, DAY).monthly_budget(4.0)),
        of_plan(Plan::new().monthly_budget(4.0).budget(2.0, DAY)),
    ];
    let clients = stacks.map(|weir| weir.layer(instant()));
    new_month().await;
    for (calls, days) in [(2, 1..=1), (2, 27..=30), (0, 26..=29)] {
        for (index, client) in clients.iter().enumerate() {
            assert_eq!(pay(client, "a", 9).await, calls, "stack {index}");
            let wait = days_to_wait(&send(client, by("a", &paid())).await);
            assert!(days.contains(&wait), "stack {index}: {wait}");
        }
        sleep(DAY).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_second_with_budget_replaces_the_first() {
    let weir = WeirLayer::new().with_budget(yearly(1.0)).with_budget(yearly(3.0));
    assert_eq!(pay(&weir.layer(instant()), "", 9).await, 3);
    assert_eq!(weir.budgets().count(), 1);
}

#[test]
fn a_file_cannot_have_two_budgets_that_a_store_would_take_for_one() {
    let text = |name| format!("{PRICES}\nbudget.limit = 1\nbudgets = [{{ limit = 2 {name} }}]");
    let error = WeirLayer::from_config(toml::from_str(&text("")).unwrap()).unwrap_err();
    assert!(error.to_string().contains("one period and one name"), "{error}");
    assert_eq!(from_file(&text(", name = 'other'")).budgets().count(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_budget_can_be_raised_topped_up_and_reset_while_it_runs() {
    for (budget, key) in [(yearly(2.0), None), (by_tenant(yearly(2.0)), Some("a"))] {
        let client = budget.layer(instant());
        assert_eq!(pay(&client, "a", 9).await, 2);
        budget.set_limit(3.0);
        assert_eq!(pay(&client, "a", 9).await, 1);
        budget.top_up(key, 4.0).await.unwrap();
        assert_eq!(pay(&client, "a", 9).await, 4);
        let now = budget.spending(key).await.unwrap();
        assert_eq!([now.limit(), now.spent(), now.left()].map(|it| it.as_f64()), [7.0, 7.0, 0.0]);
        budget.reset(key).await.unwrap();
        assert_eq!(pay(&client, "a", 9).await, 3);

        let unsuitable = key.xor(Some("a"));
        assert!(budget.top_up(unsuitable, 1.0).await.unwrap_err().to_string().contains("key"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_backlog_that_waits_for_quota_leaves_a_shared_budget_for_other_tenants() {
    for flooder in ["a", ""] {
        let limiter = RateLimitLayer::new().rpm(1);
        let weir = WeirLayer::new().with_rate_limit(limiter).with_budget(yearly(20.0));
        let client = weir.layer(instant());
        send(&client, by("first", &paid())).await;
        Load::flood(&client, flooder, &paid(), 100);
        sleep(secs(1)).await;
        let [spent, held] = balances(&weir)[0];
        assert_eq!([spent, held], [1.0, 9.0], "{flooder:?}");
        let single = send(&client, by("b", &paid())).await;
        assert!(single.is_ok() && single.took < secs(121), "{:?}", single.took);
    }
}

#[tokio::test(start_paused = true)]
async fn one_tenant_alone_can_have_all_of_a_shared_budget_in_flight() {
    let sim = Sim::new();
    let client = yearly(20.0).layer(sim.clone());
    assert_eq!(pay(&client, "a", 50).await, 20);
    assert_eq!(sim.stats().peak_open, 20);
}

#[tokio::test(start_paused = true)]
async fn tenants_that_wait_for_held_money_get_as_much_of_it() {
    // Each call holds all that is left, and costs a millionth of that or a hundred-thousandth.
    let call = |output| Chat::sized(10, output).max_tokens(10_000_000);
    let sim = Sim::builder().latency(ms(100), Duration::ZERO).quota_headers(false).build();
    let client = yearly(100_000.0).layer(sim);
    let dear = Load::flood(&client, "dear", &call(100), 50);
    let cheap = Load::flood(&client, "cheap", &call(10), 5);
    sleep(secs(60)).await;
    assert_about(dear.served(5..60) * 10.0, cheap.served(5..60));
}

#[tokio::test(start_paused = true)]
async fn a_tenants_calls_all_give_up_after_five_minutes_in_which_nothing_is_spent() {
    let client = yearly(1.0).layer(instant());
    let _stream = open(&client, by("a", &paid().stream())).await;
    for answer in send_all(&client, [(); 4].map(|()| by("a", &paid()))).await {
        assert_eq!(
            (answer.refusal(), answer.took.as_secs()),
            (Some(RefusalKind::BudgetExceeded), 300)
        );
    }
}
