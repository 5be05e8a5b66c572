//! Plans and budgets from a file that changes.

use futures_util::future::join;
use tower::Layer;
use tower_weir::{BudgetLayer, Plan, Tenant, WeirLayer};

use crate::load::*;
use crate::money::*;
use crate::support::*;

/// Returns the keys that could not be changed.
fn reload(weir: &WeirLayer, text: &str) -> Vec<String> {
    let warnings = weir.reload(toml::from_str(text).unwrap()).unwrap();
    warnings.iter().map(|it| it.to_string().split('`').nth(1).unwrap().to_owned()).collect()
}

fn by_tenant(budget: BudgetLayer) -> BudgetLayer {
    budget.key(|head| head.extensions.get::<Tenant>().unwrap().name().into())
}

fn budget(limit: u32) -> String {
    format!("{PRICES}\nbudget = {{ limit = {limit}, per = '366d' }}")
}

#[tokio::test(start_paused = true)]
async fn a_reload_changes_plans_members_and_the_default_and_keeps_what_was_spent() {
    let plans = |default_plan: &str, pro: u32, members: &str| {
        format!(
            "{PRICES}\n[tenants]\ndefault_plan = '{default_plan}'\n\
             plans.free.budget = {{ limit = 2, per = '366d' }}\n\
             plans.pro = {{ budget = {{ limit = {pro}, per = '366d' }}, members = {members} }}"
        )
    };
    let weir = from_file(&plans("free", 4, "['a']"));
    let client = weir.layer(instant());
    let calls = async || [pay(&client, "a", 9).await, pay(&client, "b", 9).await];
    assert_eq!(calls().await, [4, 2]);
    assert_eq!(reload(&weir, &plans("free", 5, "['b']")), [""; 0]);
    assert_eq!(calls().await, [0, 3]);
    assert_eq!(reload(&weir, &plans("pro", 6, "[]")), [""; 0]);
    assert_eq!(calls().await, [2, 1]);
}

#[tokio::test(start_paused = true)]
async fn calls_that_wait_for_a_plans_limit_go_by_the_reloaded_one() {
    let plan = |limit| format!("[tenants]\ndefault_plan = 'a'\nplans.a.limit = {{ {limit} }}");
    for (limit, expected) in [("rpm = 2", [0, 10, 60]), ("", [0, 10, 10])] {
        let weir = from_file(&plan("rpm = 1"));
        let client = weir.layer(instant());
        let calls = send_all(&client, [(); 3].map(|()| by("a", &chat())));
        let (answers, _) =
            join(calls, after(secs(10), async { reload(&weir, &plan(limit)) })).await;
        assert_eq!(Vec::from_iter(answers.iter().map(|answer| answer.took.as_secs())), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_file_that_has_lost_its_tenants_frees_nobody_from_a_plan() {
    let weir = from_file(&format!(
        "{PRICES}\n[tenants]\ndefault_plan = 'a'\nplans.a.budget = {{ limit = 2, per = '366d' }}"
    ));
    assert_eq!(reload(&weir, PRICES), ["tenants"]);
    let error = weir.reload(toml::from_str("limit.rpm = 9").unwrap()).unwrap_err();
    assert!(error.to_string().contains("needed by the budget"), "{error}");
    assert_eq!(pay(&weir.layer(instant()), "a", 9).await, 2);
}

#[tokio::test(start_paused = true)]
async fn a_lookup_that_was_added_in_code_outlasts_a_reload() {
    let text = format!("{PRICES}\n[tenants]");
    let weir = from_file(&text);
    let plan = async |_| Ok::<_, String>(Some(Plan::new().budget(2.0, YEAR)));
    let weir = weir.clone().with_tenants(weir.tenants().unwrap().clone().lookup(plan));
    assert_eq!(reload(&weir, &text), [""; 0]);
    assert_eq!(pay(&weir.layer(instant()), "a", 9).await, 2);
}

#[tokio::test(start_paused = true)]
async fn a_reload_raises_a_budget_from_the_file_even_if_code_has_given_it_keys() {
    for add_keys in [std::convert::identity, by_tenant] {
        let weir = from_file(&budget(2));
        let weir = weir.clone().with_budget(add_keys(weir.budget().unwrap().clone()));
        let client = weir.layer(instant());
        assert_eq!(pay(&client, "a", 9).await, 2);
        assert_eq!(reload(&weir, &budget(5)), [""; 0]);
        assert_eq!(pay(&client, "a", 9).await, 3);
    }
}

#[tokio::test(start_paused = true)]
async fn the_companys_limit_does_not_become_that_of_each_key() {
    let weir = from_file(&budget(3)).and_budget(by_tenant(BudgetLayer::new(2.0, YEAR, prices())));
    assert_eq!(reload(&weir, &budget(5)), [""; 0]);
    let client = weir.layer(instant());
    for (name, calls) in [("a", 2), ("b", 2), ("c", 1)] {
        assert_eq!(pay(&client, name, 9).await, calls, "{name}");
    }
}

#[test]
fn what_a_reload_cannot_change_of_tenants_and_budgets_is_named() {
    let and_a_day = format!("{}\nbudgets = [{{ limit = 1 }}]", budget(3));
    for (old, new, keys) in [
        ("tenants.header = 'a'", "tenants.header = 'b'", &["tenants.header"][..]),
        ("[limit]", "tenants.plans.a.weight = 2", &["tenants"]),
        (&budget(2), &and_a_day, &["budget.limit", "budgets"]),
        (&budget(2), PRICES, &["budget"]),
        (&budget(2), &budget(2).replace("366d", "1d"), &["budget.per"]),
    ] {
        assert_eq!(reload(&from_file(old), new), keys, "{new}");
    }
}
