//! Reading a price file, and finding a call's model in it.

use std::sync::Arc;

use serde_json::{Value, json};

use super::PriceFile;
use crate::money::list::{ModelNames, PriceList};
use crate::money::tests::{shown, tier};
use crate::provider::{Bill, Billing, Details, Usage};

const MILLION: u64 = 1_000_000;

fn parse(text: &str) -> Result<PriceList, String> {
    let file = PriceFile::parse("prices.json".into(), text)?;
    Ok(PriceList { file: Some(Arc::new(file)), ..PriceList::default() })
}

fn list(file: Value) -> PriceList {
    parse(&file.to_string()).unwrap()
}

/// An entry whose million tokens of input cost `price`.
fn entry(provider: &str, price: u32) -> Value {
    json!({ "litellm_provider": provider, "input_cost_per_token": f64::from(price) / 1e6 })
}

fn cost_of_a_million(list: &PriceList, host: &str, model: &str) -> String {
    let names = ModelNames { host, target: None, model: Some(model) };
    shown(list.cost(names, Bill::of(Usage::new(MILLION, 0))))
}

fn cost(list: &PriceList, model: &str, usage: Usage, billing: &Billing) -> String {
    let names = ModelNames { host: "example.com", target: None, model: Some(model) };
    shown(list.cost(names, Bill { usage, model: None, billing: Some(billing) }))
}

#[test]
fn a_model_is_found_by_its_host_and_its_name() {
    let list = list(json!({
        "gpt": entry("openai", 1),
        "gpt-2024-05-13": entry("openai", 2),
        "azure/gpt": entry("azure", 3),
        "gemini-x": entry("vertex_ai-language-models", 4),
        "gemini/gemini-x": entry("gemini", 5),
        "claude-x-20240101": entry("anthropic", 6),
        "claude-x-20250101": entry("anthropic", 7),
        "us.maker.x-v1:0": entry("bedrock_converse", 8),
        "bedrock/eu-west-2/us.maker.x-v1:0": entry("bedrock", 9),
        "xai/grok": entry("xai", 10),
        "groq/openai/gpt": entry("groq", 11),
        "gpt-latest": { "alias_of": "gpt" },
    }));
    let arn = "arn:aws:bedrock:us-east-1:1:inference-profile/us.maker.x-v1:0";
    for (host, model, expected) in [
        ("api.openai.com", "gpt", "1"),
        ("api.openai.com", "gpt-2024-05-13", "2"),
        ("api.openai.com", "gpt-2026-01-01", "1"),
        ("api.openai.com", "gpt-latest", "1"),
        ("api.openai.com", "gpt-mini", "unpriced"),
        ("acme.openai.azure.com", "gpt-2024-05-13", "3"),
        ("europe-west4-aiplatform.googleapis.com", "gemini-x", "4"),
        ("generativelanguage.googleapis.com", "models/gemini-x", "5"),
        ("api.anthropic.com", "claude-x-20240101", "6"),
        ("api.anthropic.com", "claude-x", "7"),
        ("bedrock-runtime.us-east-1.amazonaws.com", arn, "8"),
        ("bedrock-runtime.eu-west-2.amazonaws.com", "us.maker.x-v1:0", "9"),
        ("api.groq.com", "openai/gpt", "11"),
        ("gateway.internal:8080", "gpt", "1"),
        ("gateway.internal:8080", "azure/gpt", "3"),
        ("gateway.internal:8080", "grok", "10"),
        // These hosts have prices of their own, which the file lacks.
        ("openrouter.ai", "openai/gpt", "~1"),
        ("aiplatform.googleapis.com", "claude-x@20250101", "~7"),
    ] {
        assert_eq!(cost_of_a_million(&list, host, model), expected, "{model} at {host}");
    }
}

#[test]
fn a_key_gives_the_part_the_length_and_the_tier() {
    let list = list(json!({ "m": {
        "input_cost_per_token": 1e-6,
        "input_cost_per_token_priority": 2e-6,
        "input_cost_per_token_above_2000k_tokens": 3e-6,
        "input_cost_per_token_above_2000k_tokens_priority": 4e-6,
        "cache_creation_input_token_cost": 5e-6,
        "cache_creation_input_token_cost_above_1hr": 6e-6,
        "cache_creation_input_token_cost_above_12hr": 7e-6,
        "provider_specific_entry": { "us": 1.1, "fast": 6 },
    }}));
    let (short, long) = (Usage::new(MILLION, 0), Usage::new(3 * MILLION, 0));
    let writes = |cache_write_1h_tokens| {
        let cache_write_tokens = MILLION;
        short.with_details(Details {
            cache_write_tokens,
            cache_write_1h_tokens,
            ..Details::default()
        })
    };
    let standard = Billing::default;
    for (usage, billing, expected) in [
        (short, standard(), "1"),
        (short, tier("priority"), "2"),
        (long, standard(), "9"),
        (long, tier("priority"), "12"),
        (writes(0), standard(), "5"),
        (writes(MILLION), standard(), "6"),
        (short, tier("fast"), "6"),
        (short, Billing { region: Some("us".into()), ..standard() }, "1.1"),
    ] {
        assert_eq!(cost(&list, "m", usage, &billing), expected, "{usage:?} {billing:?}");
    }
}

#[test]
fn ranges_are_prices_for_long_prompts() {
    let list = list(json!({ "m": { "tiered_pricing": [
        { "range": [0, 1e6], "input_cost_per_token": 1e-6 },
        { "range": ["1000000", "9000000"], "input_cost_per_token": 2e-6 },
    ]}}));
    let of = |input| cost(&list, "m", Usage::new(input, 0), &Billing::default());
    assert_eq!([of(MILLION), of(2 * MILLION)], ["1", "4"]);
}

#[test]
fn a_search_is_paid_for_in_the_unit_of_its_model() {
    let searching = json!({
        "input_cost_per_token": 1e-6,
        "search_context_cost_per_query": { "search_context_size_medium": 0.01 },
    });
    let rerank = json!({ "input_cost_per_token": 0, "input_cost_per_query": 0.002 });
    let list = list(
        json!({ "m": searching, "gemini-2": searching, "sonar": searching, "rerank": rerank }),
    );
    let of = |model, searches| {
        let usage = Usage::new(MILLION, 0).with_details(Details { searches, ..Details::default() });
        cost(&list, model, usage, &Billing::default())
    };
    let models = ["m", "gemini-2", "sonar", "rerank"];
    assert_eq!(models.map(|model| of(model, 0)), ["1", "1", "1.01", "0.002"]);
    assert_eq!(models.map(|model| of(model, 3)), ["1.03", "1.01", "1.03", "0.006"]);
}

#[test]
fn a_model_that_is_paid_for_in_another_unit_is_unpriced_and_not_free() {
    let list = list(json!({
        "free": { "input_cost_per_token": 0 },
        "by-image": { "input_cost_per_token": 0, "output_cost_per_image": 0.04 },
        "by-character": { "input_cost_per_character": 1.5e-5 },
    }));
    let costs = ["free", "by-image", "by-character"].map(|it| cost_of_a_million(&list, "", it));
    assert_eq!(costs, ["0", "unpriced", "unpriced"]);
    assert_eq!(list.warnings(), []);
}

#[test]
fn an_entry_that_cannot_be_understood_is_named_and_skipped() {
    let list = list(json!({
        "sample_spec": { "input_cost_per_token": "what a token costs" },
        "good": entry("openai", 1),
        "quoted": { "input_cost_per_token": "1e-6", "output_cost_per_token": null },
        "alias": { "alias_of": "gone" },
        "comma": { "input_cost_per_token": "0,000001" },
        "list": [1],
        "negative": { "input_cost_per_token": 1e-6, "output_cost_per_token": -1 },
        "tiny": { "input_cost_per_token": 1e-15 },
    }));
    let warnings = list.warnings();
    let bad = ["comma", "list", "negative", "tiny", "alias"];
    assert_eq!(warnings.len(), bad.len(), "{warnings:?}");
    for (name, warning) in bad.into_iter().zip(warnings) {
        assert!(warning.to_string().starts_with(&format!("the entry {name:?}")), "{warning}");
        assert_eq!(cost_of_a_million(&list, "", name), "unpriced");
    }
    assert_eq!(["good", "quoted"].map(|it| cost_of_a_million(&list, "", it)), ["1", "1"]);
}

#[test]
fn a_number_that_is_not_finite_spoils_only_its_own_entry() {
    let text = r#"{"bad": {"input_cost_per_token": NaN},
        "m": {"input_cost_per_token": 2e-6, "max_input_tokens": Infinity}}"#;
    let list = parse(text).unwrap();
    assert_eq!(["bad", "m"].map(|it| cost_of_a_million(&list, "", it)), ["unpriced", "2"]);
    assert_eq!(list.warnings().len(), 1);
}

#[test]
fn a_file_as_windows_saves_it_reads_the_same() {
    let text = "\u{feff}{\r\n\t\"m\": {\"input_cost_per_token\": 2E-06}\r\n}\r\n";
    assert_eq!(cost_of_a_million(&parse(text).unwrap(), "", "m"), "2");
}

#[test]
fn a_file_with_no_prices_is_an_error_that_says_why() {
    for (text, cause) in [
        (" \n", "is empty"),
        ("{}", "has no model"),
        (r#"{"m": {"input": 2}}"#, "has no model with an `input_cost_per_token`"),
        (r#"{"m": {"input_cost_per_token": 2e-6}"#, "line 1 column 36"),
        ("<html>404</html>", "is not a JSON object"),
    ] {
        let error = parse(text).err().unwrap();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_call_that_another_model_answers_has_that_models_price() {
    let list = list(json!({
        "azure/model-router": entry("azure", 1),
        "azure/gpt": entry("azure", 2),
        "azure/gpt-mini": entry("azure", 3),
        "azure/gpt-2025-01-01": entry("azure", 4),
        "openrouter/maker/small:free": entry("openrouter", 0),
        "openrouter/maker/small": entry("openrouter", 5),
        "openrouter/other/large": entry("openrouter", 6),
        "us.anthropic.claude-20250101-v1:0": entry("bedrock", 7),
        "claude-20250101": entry("anthropic", 8),
    }));
    let (azure, bedrock) = ("acme.openai.azure.com", "us.anthropic.claude-20250101-v1:0");
    for (host, asked, answered, expected) in [
        (azure, "model-router", "gpt-mini-2025-01-01", "3"),
        (azure, "gpt-mini", "gpt", "2"),
        (azure, "gpt", "gpt-mini", "3"),
        ("openrouter.ai", "maker/small:free", "other/large", "6"),
        // These name the model that was asked for.
        (azure, "gpt-2025-01-01", "gpt", "4"),
        ("openrouter.ai", "maker/small:free", "maker/small", "0"),
        ("gateway.internal", bedrock, "claude-20250101", "7"),
        // The host has no price for these.
        (azure, "gpt", "unheard-of", "2"),
        (azure, "gpt", "claude-20250101", "2"),
    ] {
        let names = ModelNames { host, target: None, model: Some(asked) };
        let bill = Bill { model: Some(answered), ..Bill::of(Usage::new(MILLION, 0)) };
        assert_eq!(shown(list.cost(names, bill)), expected, "{asked} as {answered}");
    }
}

#[test]
fn a_model_that_its_maker_gives_away_is_unpriced_at_another_host() {
    let list = list(json!({ "gemini/gemma": entry("gemini", 0) }));
    assert_eq!(cost_of_a_million(&list, "generativelanguage.googleapis.com", "gemma"), "0");
    assert_eq!(cost_of_a_million(&list, "api.together.xyz", "google/gemma"), "unpriced");
}
