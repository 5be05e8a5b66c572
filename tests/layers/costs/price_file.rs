//! Prices from a file, and new prices while running.

use std::path::{Path, PathBuf};

use serde_json::json;
use tokio::join;
use tower::Layer;
use tower_weir::{Config, Price, Prices, WeirLayer};

use super::provider::*;
use crate::support::*;

/// A file of this test's own.
fn file(name: &str, text: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}.json"));
    std::fs::write(&path, text).unwrap();
    path
}

/// A file in which a million tokens of the model `m` cost `price`.
fn with_price(price: f64) -> String {
    json!({ "m": { "input_cost_per_token": price / 1e6, "output_cost_per_token": 0 } }).to_string()
}

fn config(path: &Path, more: &str) -> Config {
    let path = path.to_str().unwrap();
    toml::from_str(&format!("price_file = {path:?}\nbudget.limit = 100\n{more}")).unwrap()
}

fn client(weir: &WeirLayer) -> Client {
    weir.layer(Provider::default().answering(answer("m", 1_000_000)))
}

async fn cost(client: &Client) -> String {
    let answer = send(client, post(CHAT, chat_with(json!({})))).await;
    answer.report().outcome().await.cost().unwrap().to_string()
}

#[tokio::test(start_paused = true)]
async fn a_table_wins_over_the_file() {
    let path = file("beside-tables", &with_price(3.0));
    for (table, expected) in
        [("prices.other.input = 5", "3"), ("prices.m = { input = 5, output = 0 }", "5")]
    {
        let weir = WeirLayer::from_config(config(&path, table)).unwrap();
        assert_eq!(cost(&client(&weir)).await, expected);
        assert_eq!(spent(weir.budget().unwrap()), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_reloaded_file_reaches_running_layers_and_a_bad_one_changes_nothing() {
    let weir = WeirLayer::from_config(config(&file("reloaded", &with_price(3.0)), "")).unwrap();
    let (client, prices) = (client(&weir), weir.meter().prices());
    assert_eq!(cost(&client).await, "3");

    let path = file("reloaded", &with_price(4.0));
    prices.reload().unwrap();
    assert_eq!(cost(&client).await, "4");

    file("reloaded", &with_price(5.0)[..30]);
    assert!(prices.reload().unwrap_err().to_string().contains("reloaded.json"));
    std::fs::remove_file(path).unwrap();
    assert!(prices.reload().unwrap_err().to_string().contains("cannot be read"));
    assert_eq!(cost(&client).await, "4");
    assert_eq!(spent(weir.budget().unwrap()), "11");
}

#[tokio::test(start_paused = true)]
async fn a_call_in_flight_is_paid_for_although_its_price_is_taken_away() {
    let prices = prices();
    let budget = budget(100.0, prices.clone());
    let client = budget.layer(Provider::default().answering(answer("m", 1_000_000)));
    let call = || send(&client, post(CHAT, chat_with(json!({}))));
    let other = Prices::new().model("other", Price::new(1.0, 1.0));
    join!(call(), after(ms(500), async { prices.replace(&other) }));
    assert_eq!(spent(&budget), "2");
    assert_eq!(call().await.status, 429);
}

#[tokio::test(start_paused = true)]
async fn two_stacks_from_one_configuration_have_prices_of_their_own() {
    let config: Config = toml::from_str("prices.m = { input = 5, output = 0 }").unwrap();
    let [one, other] = [config.clone(), config].map(|it| WeirLayer::from_config(it).unwrap());
    one.meter().prices().replace(&prices());
    assert_eq!([cost(&client(&one)).await, cost(&client(&other)).await], ["2", "5"]);
}

#[test]
fn a_file_that_is_missing_is_an_error_and_its_bad_entries_are_warnings() {
    let error = WeirLayer::from_config(config(Path::new("missing.json"), "")).unwrap_err();
    assert!(error.to_string().starts_with("`price_file` names missing.json"), "{error}");

    let text =
        json!({ "m": { "input_cost_per_token": 1e-6 }, "bad": { "input_cost_per_token": -1 } });
    let tables = r#"prices."a*b".input = 0.0000002"#;
    let warnings = config(&file("with-bad-entry", &text.to_string()), tables).warnings();
    let warnings = Vec::from_iter(warnings.iter().map(ToString::to_string));
    assert_eq!(warnings.len(), 3, "{warnings:?}");
    for cause in ["matches no model", "rounds to zero", r#""bad""#] {
        assert!(warnings.iter().any(|warning| warning.contains(cause)), "{cause}: {warnings:?}");
    }
}

#[tokio::test(start_paused = true)]
#[ignore = "reads the price list in ../shared"]
async fn the_real_price_list_is_understood() {
    let path = "../../../shared/data/prices/model_prices_and_context_window.json";
    let prices =
        Prices::new().price_file(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap();
    assert_eq!(prices.warnings(), []);
    let weir = WeirLayer::new().with_budget(budget(100.0, prices));
    let client = weir.layer(Provider::default().answering(answer("", 100_000)));
    for (host, model, expected) in [
        ("api.openai.com", "gpt-4.1-2025-04-14", "0.2"),
        ("api.anthropic.com", "claude-sonnet-4-5", "0.3"),
        ("generativelanguage.googleapis.com", "gemini-2.5-flash", "0.03"),
        ("api.deepseek.com", "deepseek-chat", "0.028"),
        ("gateway.internal", "claude-opus-4-8", "0.5"),
    ] {
        let url = format!("https://{host}/v1/chat/completions");
        let answer = send(&client, post(&url, chat_with(json!({ "model": model })))).await;
        assert_eq!(
            answer.report().outcome().await.cost().unwrap().to_string(),
            expected,
            "{model}"
        );
    }
}
