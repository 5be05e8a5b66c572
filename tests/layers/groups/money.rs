//! A budget above a group, whose members have different prices.

use tower::Layer;
use tower_weir::{BudgetLayer, Limits, MeterLayer, Price, Prices, RefusalKind, Target, WeirLayer};
use weir_sim::{Chat, Fault, Sim};

use crate::members::*;
use crate::support::*;

/// A call of [`sized`] costs 1 with the first and 10 with the second, and holds a little more.
fn prices() -> Prices {
    Prices::new().model("cheap", Price::new(1000.0, 0.0)).model("dear", Price::new(10_000.0, 0.0))
}

fn sized() -> Chat {
    Chat::sized(1000, 10).model("smart")
}

fn with_model(index: usize, model: &str) -> Target {
    Target::new(model).name(model).api_key(index.to_string()).group("main")
}

fn under(limit: f64, targets: impl IntoIterator<Item = Target>) -> WeirLayer {
    weir(targets).with_budget(BudgetLayer::monthly(limit, prices()))
}

fn spent(stack: &WeirLayer) -> f64 {
    stack.snapshot().budgets()[0].spent().as_f64()
}

#[tokio::test(start_paused = true)]
async fn under_a_budget_calls_still_go_where_there_is_room_and_pay_that_members_price() {
    let sims = sims::<2>();
    let scarce = with_model(1, "dear").limit(Limits::new().rpm(1));
    let stack = under(1000.0, [with_model(0, "cheap").limit(Limits::new().rpm(9)), scarce]);
    let answers = send_all(&stack.layer(provider(&sims)), vec![sized(); 10]).await;
    assert!(answers.iter().all(|answer| answer.is_ok() && answer.took < secs(5)));
    assert_eq!((calls_to(&sims), spent(&stack)), ([9, 1], 19.0));
}

#[tokio::test(start_paused = true)]
async fn a_call_holds_what_the_dearest_member_would_cost() {
    let sims = sims::<2>();
    let stack = under(1000.0, [with_model(0, "cheap"), with_model(1, "dear")]);
    let client = stack.layer(provider(&sims));
    let held = after(ms(10), async { stack.snapshot().budgets()[0].held().as_f64() });
    let (answer, held) = tokio::join!(send(&client, sized()), held);
    assert_eq!((target_of(&answer), spent(&stack)), ("cheap", 1.0));
    assert!((9.0..15.0).contains(&held), "{held}");
}

#[tokio::test(start_paused = true)]
async fn a_member_with_no_price_gets_no_calls() {
    let sims = sims::<2>();
    let client = under(1000.0, [with_model(0, "unknown"), with_model(1, "cheap")]);
    let answers = send_all(&client.layer(provider(&sims)), vec![sized(); 4]).await;
    assert!(answers.iter().all(Answer::is_ok));
    assert_eq!(calls_to(&sims), [0, 4]);

    let client = under(1000.0, [with_model(0, "unknown"), with_model(1, "other")]);
    let answer = send(&client.layer(provider(&sims)), sized()).await;
    assert_eq!(answer.refusal(), Some(RefusalKind::Unpriced));
}

/// The cheap member is asked first, and takes 30 s.
fn hedged(limit: f64) -> (WeirLayer, [Sim; 2]) {
    let targets = [with_model(0, "cheap"), with_model(1, "dear")];
    let stack = under(limit, targets.map(|target| target.hedge_after(secs(3))));
    let sims = [Sim::builder().fault(Fault::slow(secs(30))).build(), Sim::new()];
    (stack.with_meter(MeterLayer::new(prices())), sims)
}

#[tokio::test(start_paused = true)]
async fn both_attempts_of_a_hedged_call_are_paid_for() {
    let (stack, sims) = hedged(1000.0);
    let answer = send(&stack.layer(provider(&sims)), sized()).await;
    let cost = answer.report().outcome().await.cost().unwrap().as_f64();
    assert_eq!(target_of(&answer), "dear");
    // The loser reported no usage, so it pays for its estimated input.
    assert!((10.8..11.3).contains(&cost), "{cost}");
    assert_eq!(spent(&stack), cost);
}

#[tokio::test(start_paused = true)]
async fn a_hedge_does_not_wait_for_money() {
    let (stack, sims) = hedged(5.0);
    let answer = send(&stack.layer(provider(&sims)), sized()).await;
    assert_eq!((target_of(&answer), calls_to(&sims), spent(&stack)), ("cheap", [1, 0], 1.0));
}
