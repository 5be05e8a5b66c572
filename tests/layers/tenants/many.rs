//! More tenants than a small table holds.

use tokio::time::sleep;
use tower::Layer;
use tower_weir::{BudgetLayer, Limits, Plan, RefusalKind, Tenant};

use crate::load::*;
use crate::money::*;
use crate::support::*;

#[tokio::test(start_paused = true)]
#[ignore = "takes a while"]
async fn each_of_over_ten_thousand_tenants_has_a_budget_of_its_own_and_keeps_it() {
    let keyed = BudgetLayer::new(1.0, YEAR, prices())
        .key(|head| head.extensions.get::<Tenant>().unwrap().name().into());
    let of_plans = all_on(Plan::new().limit(Limits::new().rpm(5)).budget(1.0, YEAR));
    for client in [keyed.layer(instant()), of_plans.layer(instant())] {
        for name in 0..10_020 {
            assert_eq!(pay(&client, &name.to_string(), 1).await, 1, "{name}");
        }
        sleep(secs(3600)).await;
        assert_eq!(pay(&client, "a newcomer, for whom idle entries are swept out", 1).await, 1);
        for name in (0..10_020).step_by(97) {
            assert_eq!(pay(&client, &name.to_string(), 1).await, 0, "{name}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn past_max_tenants_a_newcomer_is_refused_until_a_period_ends_and_nobody_is_forgotten() {
    let tenants = all_on(Plan::new().monthly_budget(2.0)).max_tenants(2);
    let client = stack(&tenants);
    new_month().await;
    assert_eq!([pay(&client, "a", 1).await, pay(&client, "b", 2).await], [1, 2]);
    let refused = after(secs(3600), send(&client, by("c", &paid()))).await;
    assert_eq!(refused.refusal(), Some(RefusalKind::BudgetExceeded));
    assert!(refused.body.contains("max_tenants of 2"), "{}", refused.body);
    assert_eq!([pay(&client, "a", 9).await, pay(&client, "b", 9).await], [1, 0]);
    assert_eq!(after(31 * DAY, pay(&client, "c", 9)).await, 2);
}

#[tokio::test(start_paused = true)]
async fn tenants_whose_limits_have_lapsed_make_room_for_others() {
    let plan = Plan::new().limit(Limits::new().rpm(1));
    let client = stack(&all_on(plan).prices(Default::default()).max_tenants(1));
    assert_eq!(pay(&client, "a", 1).await, 1);
    let refused = send(&client, by("b", &paid())).await;
    assert!(refused.body.contains("max_tenants of 1"), "{}", refused.body);
    assert_eq!(after(secs(65), pay(&client, "b", 1)).await, 1);
}

#[tokio::test(start_paused = true)]
async fn reading_the_spending_of_made_up_names_takes_no_room() {
    let tenants = all_on(Plan::new().budget(1.0, YEAR)).max_tenants(1);
    for name in ["x", "y", "z"] {
        assert_eq!(spent(&tenants, name).await, 0.0);
    }
    assert_eq!(pay(&stack(&tenants), "a", 9).await, 1);
}
