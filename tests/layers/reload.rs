//! A new configuration for a stack that is running.

use tower::Layer;
use tower_weir::WeirLayer;
use weir_sim::{Chat, Sim};

use crate::support::*;

fn stack(text: &str) -> WeirLayer {
    WeirLayer::from_config(toml::from_str(text).unwrap()).unwrap()
}

fn reload(weir: &WeirLayer, text: &str) -> Result<Vec<String>, String> {
    let warnings = weir.reload(toml::from_str(text).unwrap()).map_err(|error| error.to_string())?;
    Ok(warnings.iter().map(ToString::to_string).collect())
}

/// The keys that a reload from `old` to `new` says that it could not change.
fn not_taken(old: &str, new: &str) -> Vec<String> {
    let warnings = reload(&stack(old), new).unwrap();
    warnings.iter().map(|warning| warning.split('`').nth(1).unwrap().to_owned()).collect()
}

#[tokio::test(start_paused = true)]
async fn waiting_calls_go_by_the_new_limit_and_what_was_spent_still_counts() {
    for table in ["limit", "limit.models.sim", "limit.global"] {
        let (sim, weir) = (Sim::builder().instant().build(), stack(&format!("{table}.rpm = 2")));
        let client = weir.layer(sim.clone());
        let raise = after(secs(10), async { reload(&weir, &format!("{table}.rpm = 3")) });
        let (answers, warnings) = tokio::join!(send_all(&client, vec![chat(); 4]), raise);
        assert!(answers.iter().all(Answer::is_ok) && warnings.unwrap().is_empty());
        let seconds = Vec::from_iter(arrivals(&sim).iter().map(|at| at.as_secs()));
        assert_eq!(seconds, [0, 0, 10, 60], "{table}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_limit_that_is_taken_out_is_lifted_and_one_that_was_learned_stays() {
    let (sim, weir) = (Sim::builder().instant().rpm(5).build(), stack("limit.models.sim.rpm = 1"));
    let client = weir.layer(sim.clone());
    send(&client, chat()).await;
    reload(&weir, "[limit]").unwrap();
    send_all(&client, vec![chat(); 6]).await;
    assert_eq!((sim.timeline().arrivals(secs(0)..secs(59)).len(), sim.stats().refused), (5, 0));
}

#[tokio::test(start_paused = true)]
async fn new_prices_and_routes_apply_and_the_budget_keeps_what_was_spent() {
    let config = |model: &str, price: u32| {
        format!(
            "routes.smart = [{{ model = '{model}' }}]\nbudget.limit = 100\n\
             prices.{model} = {{ input = {price}, output = 0 }}"
        )
    };
    let weir = stack(&config("old", 1000));
    let client = weir.layer(Sim::new());
    let chat = Chat::sized(1000, 1).model("smart");
    assert_eq!(send(&client, &chat).await.header("x-weir-target"), Some("old"));

    assert_eq!(reload(&weir, &config("new", 2000)).unwrap(), [""; 0]);
    assert_eq!(send(&client, &chat).await.header("x-weir-target"), Some("new"));
    assert_eq!(weir.snapshot().budgets()[0].spent().to_string(), "3");
}

#[tokio::test(start_paused = true)]
async fn a_bad_configuration_changes_nothing() {
    let weir = stack("limit.rpm = 2\nbudget.limit = 5\nprices.sim = { input = 1, output = 1 }");
    for (text, cause) in [
        ("", "is empty"),
        ("limit.rpm = 9", "needed by the budget"),
        ("limit.rpm = 9\nprice_file = 'missing.json'", "missing.json"),
        ("limit.rpm = 9\nroutes.a = [{ model = 'b', api_key_env = 'WEIR_UNSET' }]", "WEIR_UNSET"),
    ] {
        let error = reload(&weir, text).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
    assert!(send(&weir.layer(Sim::new()), chat()).await.is_ok());
    assert_eq!(weir.snapshot().lanes()[0].quotas()[0].limit(), 2);
}

#[test]
fn every_change_that_is_not_taken_is_named() {
    let pool = |models, rpm| format!("limit.pools = [{{ models = {models}, rpm = {rpm} }}]");
    for (old, new, keys) in [
        ("retry.attempts = 2", "retry.attempts = 2\nlimit.tpm = 5", &[][..]),
        ("retry.attempts = 2", "retry.attempts = 3", &["retry.attempts"]),
        ("limit.rpm = 1", "limit.max_queue = 5\ncache.ttl = '1m'", &["cache", "limit.max_queue"]),
        ("[single_flight]", "[limit]", &["single_flight"]),
        ("[limit]", "routes.a = [{ model = 'b' }]", &["routes"]),
        (&pool("['a', 'b']", 1), &pool("['a', 'b']", 2), &[]),
        (&pool("['a', 'b']", 1), &pool("['a']", 1), &["limit.pools"]),
        (&pool("['a*']", 1), &(pool("['a*']", 1) + "\nlimit.models.ab.rpm = 1"), &["limit.pools"]),
    ] {
        assert_eq!(not_taken(old, new), keys, "{new}");
    }
}
