//! The budgets of plans, and reading and changing what a tenant has spent.

use std::sync::Arc;

use futures_util::future::join;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::sleep;
use tower::Layer;
use tower_weir::{
    Limits, MeterLayer, Plan, RateLimitLayer, RefusalKind, RouteLayer, Target, TenantLayer,
    WeirLayer,
};
use weir_sim::{Chat, MODEL};

use crate::load::*;
use crate::money::*;
use crate::support::*;

fn yearly(limit: f64) -> Plan {
    Plan::new().budget(limit, YEAR)
}

#[tokio::test(start_paused = true)]
async fn each_tenant_has_its_plans_budget_for_itself_in_each_period() {
    let pro = Plan::new().monthly_budget(5.0).members(["pro"]);
    let client = stack(&all_on(Plan::new().monthly_budget(2.0)).plan("pro", pro));
    new_month().await;
    for _ in 0..2 {
        for (name, calls) in [("a", 2), ("b", 2), ("", 2), ("pro", 5)] {
            assert_eq!(pay(&client, name, 9).await, calls, "{name}");
        }
        sleep(31 * DAY).await;
    }
}

#[tokio::test(start_paused = true)]
async fn spending_has_all_that_a_usage_page_shows() {
    let tenants = all_on(Plan::new().budget(5.0, DAY).monthly_budget(50.0));
    let client = stack(&tenants);
    new_month().await;
    pay(&client, "a", 2).await;
    let _stream = open(&client, by("a", &paid().stream())).await;

    let page = serde_json::to_value(tenants.spending("a").await.unwrap()).unwrap();
    let figures = ["plan", "spent", "held", "left"].map(|key| page[key].clone());
    assert_eq!(figures, [json!("free"), json!(2.0), json!(1.0), json!(2.0)]);
    assert!((86_390.0..86_400.0).contains(&page["resets_in_seconds"].as_f64().unwrap()));
    let budgets = page["budgets"].as_array().unwrap().iter();
    let budgets = Vec::from_iter(budgets.map(|it| json!([it["per"], it["limit"], it["left"]])));
    assert_eq!(budgets, [json!(["month", 50.0, 47.0]), json!(["1day", 5.0, 2.0])]);

    let stranger = tenants.spending("never seen").await.unwrap();
    assert_eq!((stranger.spent().as_f64(), stranger.left().unwrap().as_f64()), (0.0, 5.0));
    let too_long = tenants.spending(&"n".repeat(257)).await.unwrap_err();
    assert_eq!(too_long.kind(), RefusalKind::UnreadableRequest);
}

#[tokio::test(start_paused = true)]
async fn with_no_budget_the_month_is_counted_at_the_meters_prices_and_nothing_is_refused() {
    let tenants = TenantLayer::new();
    let weir = WeirLayer::new().with_tenants(tenants.clone()).with_meter(MeterLayer::new(prices()));
    let client = weir.layer(instant());
    new_month().await;
    assert_eq!(pay(&client, "a", 3).await, 3);
    assert!(send(&client, by("a", &paid().model("unpriced"))).await.is_ok());
    let spending = tenants.spending("a").await.unwrap();
    assert_eq!((spending.spent().as_f64(), spending.left(), spending.plan()), (3.0, None, None));
    assert!(tenants.top_up("a", 1.0).await.unwrap_err().to_string().contains("has no budget"));
}

#[tokio::test(start_paused = true)]
async fn a_plans_budget_refuses_a_model_with_no_price_unless_that_is_allowed() {
    for (allow, refusal) in [(false, Some(RefusalKind::Unpriced)), (true, None)] {
        let client = stack(&all_on(yearly(5.0)).allow_unpriced(allow));
        assert_eq!(send(&client, by("a", &paid().model("unpriced"))).await.refusal(), refusal);
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_pays_for_the_model_that_its_route_or_its_group_has_chosen() {
    let member = |name: &str| Target::new(MODEL).name(name).group("all");
    for targets in [vec![Target::new(MODEL)], vec![member("east"), member("west")]] {
        let tenants = all_on(yearly(3.0));
        let weir = WeirLayer::new().with_route(RouteLayer::new().route("smart", targets));
        let client = weir.with_tenants(tenants.clone()).layer(instant());
        let answers = send_all(&client, [(); 5].map(|()| by("a", &paid().model("smart")))).await;
        let refused = Vec::from_iter(answers.iter().filter(|answer| !answer.is_ok()));
        assert_eq!((refused.len(), spent(&tenants, "a").await), (2, 3.0));
        assert_eq!(refused[0].json()["error"]["scope"], "plan");
    }
}

#[tokio::test(start_paused = true)]
async fn a_changed_plan_keeps_what_was_spent_even_if_the_old_one_had_no_budget() {
    let tenants = all_on(Plan::new()).plan("capped", Plan::new().monthly_budget(5.0));
    let client = stack(&tenants);
    new_month().await;
    assert_eq!(pay(&client, "a", 3).await, 3);
    tenants.set_member("a", "capped").unwrap();
    assert_eq!(pay(&client, "a", 9).await, 2);
    tenants.set_plan("capped", Plan::new().monthly_budget(8.0));
    assert_eq!(pay(&client, "a", 9).await, 3);
    tenants.set_member("a", "free").unwrap();
    assert_eq!((pay(&client, "a", 9).await, spent(&tenants, "a").await), (9, 17.0));
}

#[tokio::test(start_paused = true)]
async fn a_backlog_pays_by_the_plan_that_is_in_force_when_it_goes() {
    let plan = |limit| yearly(limit).limit(Limits::new().rpm(1));
    for (old, new) in [(2.0, 4.0), (9.0, 3.0)] {
        let tenants = all_on(plan(old));
        let change = after(secs(10), async { tenants.set_plan("free", plan(new)) });
        let (passed, ()) = join(pay(&stack(&tenants), "a", 6), change).await;
        assert_eq!(passed as f64, new);
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_waits_for_held_money_goes_as_soon_as_there_is_more() {
    for is_top_up in [false, true] {
        let tenants = all_on(yearly(1.0));
        let client = stack(&tenants);
        let _stream = open(&client, by("a", &paid().stream())).await;
        let raise = async {
            match is_top_up {
                true => tenants.top_up("a", 1.0).await.unwrap(),
                false => tenants.set_plan("free", yearly(2.0)),
            }
        };
        let (answer, ()) = join(send(&client, by("a", &paid())), after(secs(10), raise)).await;
        assert_eq!((answer.status, answer.took.as_secs()), (200, 10));
    }
}

#[tokio::test(start_paused = true)]
async fn a_top_up_is_for_one_tenant_and_one_period() {
    let tenants = all_on(Plan::new().budget(2.0, DAY));
    let client = stack(&tenants);
    new_month().await;
    assert_eq!(pay(&client, "a", 9).await, 2);
    tenants.top_up("a", 3.0).await.unwrap();
    assert_eq!([pay(&client, "a", 9).await, pay(&client, "b", 9).await], [3, 2]);
    sleep(DAY).await;
    assert_eq!(pay(&client, "a", 9).await, 2);
}

#[tokio::test(start_paused = true)]
async fn a_reset_forgets_one_tenants_spending_and_top_ups_and_lets_it_be_warned_again() {
    let alerts = Arc::new(Mutex::new(Vec::new()));
    let seen = alerts.clone();
    let tenants = all_on(yearly(2.0)).alert_at([1.0]);
    let tenants = tenants.on_alert(move |alert| seen.lock().push(alert.key().to_owned()));
    let client = stack(&tenants);
    tenants.top_up("a", 1.0).await.unwrap();
    assert_eq!([pay(&client, "a", 9).await, pay(&client, "b", 9).await], [3, 2]);
    tenants.reset("a").await.unwrap();
    assert_eq!([pay(&client, "a", 9).await, pay(&client, "b", 9).await], [2, 0]);
    assert_eq!(*alerts.lock(), ["a", "b", "a"]);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_dropped_while_it_waits_for_quota_pays_and_holds_nothing() {
    let tenants = all_on(yearly(5.0));
    let weir = WeirLayer::new().with_rate_limit(RateLimitLayer::new().rpm(1));
    let client = weir.with_tenants(tenants.clone()).layer(instant());
    send(&client, by("b", &Chat::new("Hello"))).await;
    abandon(secs(5), pay(&client, "a", 9)).await;
    let spending = tenants.spending("a").await.unwrap();
    assert_eq!((spending.spent().as_f64(), spending.held().as_f64()), (0.0, 0.0));
}

#[tokio::test(start_paused = true)]
async fn a_plans_second_budget_for_one_period_replaces_the_first_and_no_other() {
    let plan = yearly(2.0).budget(4.0, YEAR - DAY);
    assert_eq!(pay(&stack(&all_on(plan.clone().budget(3.0, YEAR))), "a", 9).await, 3);
    assert_eq!(pay(&stack(&all_on(plan.budget(9.0, YEAR))), "a", 9).await, 4);
}
