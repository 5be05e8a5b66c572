use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join;
use http::request::Parts;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tower::Layer;
use tower_weir::{
    Alert, BudgetLayer, CacheLayer, Cost, Deadline, MeterLayer, Priority, RateLimitLayer,
    RefusalKind, SingleFlightLayer, TimeoutLayer, WeirLayer,
};
use weir_sim::{Chat, Fault, Sim};

use crate::meter::{prices, sized};
use crate::support::*;

const DAY: Duration = secs(86_400);

/// Periods follow the calendar, so this waits for a new one, lest it turn during a test.
async fn at_the_start_of_a_period(budget: BudgetLayer) -> BudgetLayer {
    // A call that fails teaches the budget nothing about sizes.
    send(&budget.layer(Sim::builder().fault(Fault::status(400)).build()), chat()).await;
    sleep(Duration::from_secs_f64(budget.snapshot()[0].resets_in_seconds()) + ms(1)).await;
    budget
}

async fn daily(limit: f64) -> BudgetLayer {
    at_the_start_of_a_period(BudgetLayer::new(limit, DAY, prices())).await
}

async fn statuses(client: &Client, chat: &Chat, calls: usize) -> Vec<u16> {
    let mut statuses = Vec::new();
    for _ in 0..calls {
        statuses.push(send(client, chat).await.status);
    }
    statuses
}

fn tenant(head: &Parts) -> String {
    head.headers.get("x-tenant").map_or("", |name| name.to_str().unwrap()).to_owned()
}

type Alerts = Arc<Mutex<Vec<(String, f64)>>>;

fn listener() -> (impl Fn(&Alert) + Send + Sync, Alerts) {
    let alerts = Alerts::default();
    let heard = alerts.clone();
    let listen = move |alert: &Alert| {
        heard.lock().push((format!("{} {}", alert.key(), alert.unit()), alert.threshold()));
    };
    (listen, alerts)
}

#[tokio::test(start_paused = true)]
async fn a_spent_budget_refuses_by_name_until_the_next_period() {
    let (budget, sim) = (daily(0.012).await, Sim::builder().instant().build());
    let client = budget.layer(sim.clone());
    assert_eq!(statuses(&client, &sized(), 2).await, [200, 200]);
    let refused = send(&client, sized()).await;
    assert_eq!((refused.status, refused.refusal()), (429, Some(RefusalKind::BudgetExceeded)));
    assert!(refused.body.contains("budget of 0.012 per 1day for (global) is spent"), "{refused:?}");
    assert_eq!(refused.header("retry-after"), Some("86400"));
    assert_eq!(refused.header("x-should-retry"), Some("false"));
    assert_eq!(sim.stats().calls, 2);

    assert_eq!(after(DAY - secs(1), send(&client, sized())).await.status, 429);
    assert_eq!(after(secs(1), send(&client, sized())).await.status, 200);
}

#[tokio::test(start_paused = true)]
async fn a_monthly_budget_follows_the_calendar() {
    let client = BudgetLayer::monthly(0.005, prices()).layer(Sim::builder().instant().build());
    let mut lengths = Vec::new();
    for _ in 0..13 {
        assert!(send(&client, sized()).await.is_ok());
        let refused = send(&client, sized()).await;
        let wait: u64 = refused.header("retry-after").unwrap().parse().unwrap();
        lengths.push((wait + 60) / DAY.as_secs());
        sleep(secs(wait)).await;
    }
    let months_of = |days| lengths[1..].iter().filter(|&&length| length == days).count();
    assert_eq!([months_of(31), months_of(30), months_of(28) + months_of(29)], [7, 4, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_burst_runs_past_the_limit_by_no_more_than_one_call() {
    let (capped, tiny) = (sized().max_tokens(500), Chat::sized(1000, 1));
    for (taught, chat) in [(0, &sized()), (0, &capped), (10, &sized()), (10, &capped)] {
        let budget = daily(0.3).await;
        let client = budget.layer(Sim::new());
        statuses(&client, &tiny, taught).await;
        let answers = send_all(&client, vec![chat; 200]).await;
        assert!(answers[199].body.contains("is spent"));
        let now = &budget.snapshot()[0];
        assert_eq!(now.held(), Cost::ZERO);
        assert!((0.3..=0.306).contains(&now.spent().as_f64()), "{now:?}");
    }
}

/// It holds over a tenth of a budget of 1, and costs next to nothing.
fn roomy() -> Chat {
    Chat::sized(100, 10).max_tokens(16_000)
}

#[tokio::test(start_paused = true)]
async fn calls_wait_by_priority_for_money_that_a_backlog_holds() {
    let limiter = RateLimitLayer::new().max_concurrent(1);
    let client = (daily(1.0).await, limiter).layer(Sim::new());
    let urgent = after(ms(1), send(&client, roomy().with(Priority::MAX)));
    let (backlog, urgent) = join(send_all(&client, vec![roomy(); 100]), urgent).await;
    assert!(backlog.iter().all(Answer::is_ok));
    assert!(urgent.number() <= 3 && backlog.is_sorted_by_key(Answer::number), "{urgent:?}");
    assert!(backlog[99].report().queued() > backlog[0].took * 98);
}

#[tokio::test(start_paused = true)]
async fn a_wait_for_held_money_is_bounded() {
    let budget = || BudgetLayer::new(0.1, DAY, prices());
    let cases = [
        (budget(), secs(300)),
        (budget().max_wait(secs(7)), secs(7)),
        (budget().max_wait(ms(0)), ms(0)),
        (budget().max_queue_bytes(1), ms(0)),
    ];
    for (budget, waited) in cases {
        let client = (SingleFlightLayer::new(), budget).layer(Sim::new());
        let _unread = open(&client, roomy().stream()).await;
        for refused in send_all(&client, [roomy(), roomy()]).await {
            assert!(refused.body.contains("held by calls in flight"), "{refused:?}");
            assert_eq!(refused.took, waited);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_wait_for_held_money_is_no_reason_to_try_the_next_target() {
    let targets = [weir_sim::MODEL, "other"].map(tower_weir::Target::new);
    let route = tower_weir::RouteLayer::new().route("*", targets);
    let client = (route, daily(0.1).await).layer(Sim::new());
    let unread = open(&client, roomy().stream()).await;
    let (waited, ()) = join(send(&client, roomy()), after(secs(60), async { drop(unread) })).await;
    assert_eq!((waited.status, waited.header("x-weir-target")), (200, Some(weir_sim::MODEL)));
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_leaves_the_line_or_is_not_polled_holds_nobody_up() {
    let budget = daily(0.1).await;
    let client = budget.layer(Sim::new());
    let unread = open(&client, roomy().stream()).await;
    let late = send(&client, roomy().with(Deadline::at(Instant::now() + secs(2)))).await;
    assert_eq!((late.refusal(), late.took), (Some(RefusalKind::Deadline), secs(2)));
    abandon(secs(1), send(&client, roomy())).await;
    let mut idle = Box::pin(send(&client, Chat::sized(1, 1).max_tokens(1)));
    abandon(secs(1), &mut idle).await;
    let (last, ()) = join(send(&client, roomy()), after(secs(1), async { drop(unread) })).await;
    assert!(last.is_ok() && last.report().queued() == secs(1));
    drop(idle);
    assert_eq!(budget.snapshot()[0].held(), Cost::ZERO);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_goes_on_in_the_background_pays_what_it_held() {
    let queued = || http::Response::new(r#"{"status":"queued","usage":null}"#.into());
    let budget = daily(1.0).await;
    send(&budget.layer(crate::mock::upstream(queued)), crate::mock::stateful()).await;
    // With no cap, that is 1,024 tokens of output.
    assert!((0.008192..0.0083).contains(&budget.snapshot()[0].spent().as_f64()));
}

#[tokio::test(start_paused = true)]
async fn hits_are_served_when_the_budget_is_spent_and_followers_do_not_spend_it() {
    let budget = daily(0.005).await;
    let weir = WeirLayer::new().with_budget(budget.clone()).with_cache(CacheLayer::new(DAY));
    let client = weir.with_single_flight(SingleFlightLayer::new()).layer(Sim::new());
    assert!(send_all(&client, vec![sized(); 5]).await.iter().all(Answer::is_ok));
    assert!(send(&client, sized()).await.is_ok());
    let miss = send(&client, chat()).await;
    assert_eq!((miss.refusal(), miss.took), (Some(RefusalKind::BudgetExceeded), ms(0)));
    assert_eq!(budget.snapshot()[0].spent().to_string(), "0.006");
}

#[tokio::test(start_paused = true)]
async fn each_tenant_has_a_budget_and_those_beyond_the_cap_are_refused() {
    let budget = BudgetLayer::new(0.005, DAY, prices()).key(tenant).max_budgets(2);
    let budget = at_the_start_of_a_period(budget).await;
    let client = budget.layer(Sim::new());
    for (name, status) in [("a", 200), ("a", 429), ("b", 200), ("c", 429), ("d", 429), ("b", 429)] {
        assert_eq!(send(&client, sized().header("x-tenant", name)).await.status, status, "{name}");
    }
    assert_eq!(budget.snapshot().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_tenant_whose_budget_is_spent_does_not_pass_its_refusal_to_another() {
    let budget = BudgetLayer::new(0.005, DAY, prices()).key(tenant);
    let budget = at_the_start_of_a_period(budget).await;
    let client = SingleFlightLayer::new().layer(budget.layer(Sim::new()));
    let [a, b] = ["a", "b"].map(|name| sized().header("x-tenant", name));
    send(&client, &a).await;
    let answers = send_all(&client, [a, b]).await;
    assert_eq!([answers[0].status, answers[1].status], [429, 200]);
}

#[tokio::test(start_paused = true)]
async fn an_unpriced_model_is_refused_unless_allowed() {
    let (sim, unpriced) = (Sim::new(), sized().model("new"));
    let refused = send(&daily(1.0).await.layer(sim.clone()), &unpriced).await;
    assert_eq!((refused.refusal(), sim.stats().calls), (Some(RefusalKind::Unpriced), 0));
    assert!(refused.json()["error"]["message"].as_str().unwrap().contains("\"new\" has no price"));

    let budget = BudgetLayer::new(0.005, DAY, prices()).allow_unpriced(true);
    let client = at_the_start_of_a_period(budget).await.layer(sim);
    assert_eq!(statuses(&client, &unpriced, 2).await, [200, 200]);
    send(&client, sized()).await;
    assert_eq!(send(&client, &unpriced).await.refusal(), Some(RefusalKind::BudgetExceeded));
}

#[tokio::test(start_paused = true)]
async fn a_budget_of_nothing_still_lists_the_models() {
    let client = BudgetLayer::new(0.0, DAY, prices()).layer(Sim::new());
    let list = http::Request::get("http://sim.invalid/v1/models").body(String::new()).unwrap();
    assert_eq!([send(&client, list).await.status, send(&client, chat()).await.status], [200, 429]);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_leaves_the_queue_frees_its_hold_and_pays_nothing() {
    let budget = daily(1.0).await;
    let client = budget.layer(RateLimitLayer::new().rpm(1).layer(Sim::new()));
    send(&client, sized()).await;
    let held = after(secs(1), async { budget.snapshot()[0].held() });
    let ((), held) = join(abandon(secs(2), send(&client, sized())), held).await;
    assert!(held > Cost::ZERO);
    let now = &budget.snapshot()[0];
    assert_eq!((now.held(), now.spent().to_string()), (Cost::ZERO, "0.006".into()));
}

#[tokio::test(start_paused = true)]
async fn the_budget_and_the_meter_agree_however_a_call_ends() {
    let faults = [Fault::status(503), Fault::disconnect(), Fault::hang(), Fault::reset_after(50)];
    for fault in faults.into_iter().chain([Fault::error_event_after(0), Fault::stall_after(9)]) {
        for patience in [secs(2), secs(600)] {
            let weir = WeirLayer::new()
                .with_meter(MeterLayer::new(prices()))
                .with_budget(daily(1.0).await)
                .with_timeout(TimeoutLayer::new().response(secs(20)).idle(secs(20)));
            let client = weir.layer(Sim::builder().fault(fault.clone().calls(1..=1)).build());
            for chat in [sized().stream_with_usage(), sized().stream(), sized()] {
                _ = tokio::time::timeout(patience, try_send(&client, chat)).await;
            }
            let now = weir.snapshot();
            let (budget, model) = (&now.budgets()[0], &now.models()[0]);
            assert_eq!((budget.spent(), budget.held()), (model.cost(), Cost::ZERO), "{fault:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn each_threshold_of_a_budget_alerts_once_in_a_period() {
    let (listen, alerts) = listener();
    let budget = BudgetLayer::new(0.06, DAY, prices()).key(tenant).alert_at([0.5, 0.55, 1.0]);
    let client = at_the_start_of_a_period(budget.on_alert(listen)).await.layer(Sim::new());
    let chat = sized().header("x-tenant", "acme");
    for _ in 0..2 {
        statuses(&client, &chat, 4).await;
        assert_eq!(*alerts.lock(), []);
        statuses(&client, &chat, 10).await;
        let heard = std::mem::take(&mut *alerts.lock());
        assert_eq!(heard, [0.5, 0.55, 1.0].map(|share| ("acme cost".into(), share)));
        sleep(DAY).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_threshold_of_a_quota_alerts_once_in_a_window() {
    let (listen, alerts) = listener();
    let limit = RateLimitLayer::new().rpm(10).alert_at([0.8]).on_alert(listen);
    let client = limit.layer(Sim::new());
    statuses(&client, &chat(), 7).await;
    assert_eq!(*alerts.lock(), []);
    statuses(&client, &chat(), 3).await;
    assert_eq!(*alerts.lock(), [("sim.invalid/sim requests".into(), 0.8)]);
    after(secs(120), statuses(&client, &chat(), 10)).await;
    assert_eq!(alerts.lock().len(), 2);
}
