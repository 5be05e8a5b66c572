//! Costs at prices from tables. `file/tests.rs` has those at prices from a file.

use super::calculation::{Gap, Gaps};
use super::{ModelNames, Price, Priced, Prices};
use crate::provider::{Bill, Billing, Details, Pass, Usage};

const MILLION: u64 = 1_000_000;

fn table(toml: &str) -> Prices {
    toml::from_str(toml).unwrap()
}

/// The cost as text, with a `~` before one that is approximate.
pub(super) fn shown(priced: Option<Priced>) -> String {
    match priced {
        Some(Priced { cost, is_approximate: true }) => format!("~{cost}"),
        Some(Priced { cost, .. }) => cost.to_string(),
        None => "unpriced".into(),
    }
}

fn cost_with(prices: &Prices, model: &str, usage: Usage, billing: Billing) -> String {
    let names = ModelNames { host: "example.com", target: None, model: Some(model) };
    shown(prices.current().cost(names, Bill { usage, model: None, billing: Some(&billing) }))
}

fn cost(prices: &Prices, model: &str, usage: Usage) -> String {
    cost_with(prices, model, usage, Billing::default())
}

pub(super) fn tier(name: &str) -> Billing {
    Billing { tier: Some(name.into()), ..Billing::default() }
}

#[test]
fn cached_input_has_its_own_price_or_else_the_full_one() {
    let usage = Usage::new(MILLION, 0).with_cached_input_tokens(600_000);
    let price = Price::new(2.0, 8.0);
    let prices = Prices::new().model("full", price).model("own", price.cached_input(0.5));
    assert_eq!([cost(&prices, "full", usage), cost(&prices, "own", usage)], ["~2", "1.1"]);
}

#[test]
fn output_without_a_price_is_not_free() {
    let prices = table("m = { input = 2 }");
    assert_eq!(cost(&prices, "m", Usage::new(500_000, 0)), "1");
    assert_eq!(cost(&prices, "m", Usage::new(500_000, 1)), "unpriced");
}

#[test]
fn cache_writes_have_their_own_prices_or_those_that_the_maker_documents() {
    let writes = Details {
        cache_write_tokens: 2 * MILLION,
        cache_write_1h_tokens: MILLION,
        ..Details::default()
    };
    let usage = Usage::new(2 * MILLION, 0).with_details(writes);
    let prices = table(
        r#"
        "us.anthropic.Claude-x" = { input = 4 }
        claude-set = { input = 4, cache_write = 4.5 }
        other = { input = 4 }
        other-set = { input = 4, cache_write = 4.5, cache_write_1h = 6 }
        "#,
    );
    let models = ["us.anthropic.Claude-x", "claude-set", "other", "other-set"];
    assert_eq!(models.map(|model| cost(&prices, model, usage)), ["13", "12.5", "~8", "10.5"]);
}

#[test]
fn each_modality_is_paid_for_once() {
    let details = Details {
        audio_input_tokens: MILLION,
        image_input_tokens: MILLION,
        audio_output_tokens: MILLION,
        image_output_tokens: MILLION,
        ..Details::default()
    };
    let usage = Usage::new(3 * MILLION, 3 * MILLION).with_details(details);
    let text = Price::new(1.0, 2.0);
    let all = text.audio_input(10.0).image_input(100.0).audio_output(20.0).image_output(200.0);
    let prices = Prices::new().model("all", all).model("text", text);
    assert_eq!([cost(&prices, "all", usage), cost(&prices, "text", usage)], ["333", "~9"]);
}

#[test]
fn cached_audio_is_neither_other_audio_nor_other_cached_input() {
    let details = Details {
        audio_input_tokens: 3 * MILLION,
        cached_audio_tokens: MILLION,
        ..Details::default()
    };
    let usage = Usage::new(10 * MILLION, 0).with_cached_input_tokens(5 * MILLION);
    let prices = table("m = { input = 1, cached_input = 10, audio_input = 100 }");
    assert_eq!(cost(&prices, "m", usage.with_details(details)), "~253");
}

#[test]
fn a_recording_is_paid_for_by_its_tokens_or_by_its_seconds_and_never_both() {
    let prices = table(
        "both = { input = 1, output = 0, audio_input = 5, per_audio_second = 0.5 }
         seconds = { input = 1, output = 0, per_audio_second = 0.5 }
         neither = { input = 1, output = 0 }",
    );
    let costs = |tokens, output, audio_seconds| {
        let details = Details { audio_input_tokens: tokens, audio_seconds, ..Details::default() };
        let usage = Usage::new(tokens, output).with_details(details);
        ["both", "seconds", "neither"].map(|model| cost(&prices, model, usage))
    };
    assert_eq!(costs(MILLION, 0, 60), ["5", "30", "~1"]);
    assert_eq!(costs(MILLION, 10, 0), ["5", "~1", "~1"]);
    assert_eq!(costs(0, 0, 60)[..2], ["30", "30"]);
}

#[test]
fn a_price_that_a_long_prompt_leaves_as_it_is_stays_exact() {
    let prices = Prices::new()
        .model("same", Price::new(1.0, 10.0).cached_input(0.1))
        .above("same", 1000, Price::new(1.0, 15.0))
        .model("free", Price::new(0.0, 10.0).cached_input(0.1))
        .above("free", 1000, Price::new(1.0, 15.0));
    let usage = Usage::new(MILLION, 0).with_cached_input_tokens(MILLION);
    assert_eq!([cost(&prices, "same", usage), cost(&prices, "free", usage)], ["0.1", "0.1"]);
}

#[test]
fn a_warning_names_the_one_thing_that_has_no_price() {
    for gap in [Gap::Tier, Gap::Region, Gap::Time, Gap::PassModel, Gap::Host, Gap::Tool] {
        let mut gaps = Gaps::default();
        gaps.note(gap);
        assert_eq!(Vec::from_iter(gaps.iter().map(Gap::name)), [gap.name()]);
    }
}

#[test]
fn a_long_prompt_raises_the_price_of_the_whole_call_only_above_the_length() {
    let prices = Prices::new()
        .model("m", Price::new(1.0, 10.0).cached_input(0.1))
        .above("m", 200_000, Price::new(2.0, 15.0))
        .above("m", 500_000, Price::new(3.0, 20.0));
    let costs =
        [200_000, 200_001, 600_000].map(|input| cost(&prices, "m", Usage::new(input, 1000)));
    assert_eq!(costs, ["0.21", "0.415002", "1.82"]);
    // Cached input counts toward the length, and its price rises as that of input does.
    let cached = Usage::new(300_000, 0).with_cached_input_tokens(300_000);
    assert_eq!(cost(&prices, "m", cached), "~0.06");
}

#[test]
fn a_tier_with_no_prices_for_the_call_is_booked_at_the_nearest() {
    let prices = table(
        "[m]
        input = 1
        tiers.Priority = { input = 3 }
        tiers.flex = { input = 0.5 }
        above = [{ input_tokens = 1_000_000, input = 2 }]",
    );
    let at = |name, input| cost_with(&prices, "m", Usage::new(input, 0), tier(name));
    assert_eq!(["priority", "flex", "scale"].map(|name| at(name, MILLION)), ["3", "0.5", "~1"]);
    assert_eq!(["priority", "flex"].map(|name| at(name, 2 * MILLION)), ["~6", "~4"]);
}

#[test]
fn each_pass_has_its_own_model_and_its_own_length() {
    let prices = Prices::new()
        .model("small", Price::new(1.0, 0.0))
        .above("small", MILLION, Price::new(100.0, 0.0))
        .model("large", Price::new(5.0, 0.0));
    let with_advisor = |advisor: &str| {
        let pass = |model| Pass { model, usage: Usage::new(MILLION, 0) };
        let passes = vec![pass(None), pass(Some(advisor.into())), pass(None)];
        let billing = Billing { passes, ..Billing::default() };
        cost_with(&prices, "small", Usage::new(3 * MILLION, 0), billing)
    };
    assert_eq!(["large", "large-20260101", "unknown"].map(with_advisor), ["7", "7", "~3"]);
}

#[test]
fn searches_and_seconds_are_priced_one_by_one() {
    let prices = table(
        "searching = { input = 1, per_search = 0.01 }
        listening = { input = 0, per_audio_second = 0.0001 }
        plain = { input = 1 }",
    );
    let searches =
        Usage::new(MILLION, 0).with_details(Details { searches: 3, ..Details::default() });
    assert_eq!(["searching", "plain"].map(|it| cost(&prices, it, searches)), ["1.03", "~1"]);
    let seconds =
        Usage::default().with_details(Details { audio_seconds: 90, ..Details::default() });
    assert_eq!(["listening", "plain"].map(|it| cost(&prices, it, seconds)), ["0.009", "unpriced"]);
}

#[test]
fn what_is_valid_and_yet_does_nothing_is_warned_of() {
    let prices = table(
        r#"
        "gpt-*-mini" = { input = 1 }
        "gpt-*" = { input = 0, output = 0.000001, per_search = 0.0000001 }
        by-token = { input = 0.0000002, output = 1, tiers.default = { input = 2 } }
        "#,
    );
    let warnings = Vec::from_iter(prices.warnings().iter().map(ToString::to_string));
    assert_eq!(warnings.len(), 3, "{warnings:?}");
    assert!(warnings[0].starts_with(r#"`prices."by-token".input` rounds to zero"#));
    assert!(warnings[1].starts_with(r#"`prices."by-token".tiers.default` has no effect"#));
    assert!(warnings[2].starts_with(r#"`prices."gpt-*-mini"` matches no model"#));
}

#[test]
fn a_mistake_in_a_table_is_an_error_that_names_it() {
    for (toml, cause) in [
        ("m = { output = 1 }", "missing field `input`"),
        ("m = { input = 1, cache_writes = 1 }", "unknown field `cache_writes`"),
        ("m = { input = 1, tiers.flex = { input = -1 } }", "an amount of money"),
        ("m = { input = 1, above = [{ input = 2 }] }", "missing field `input_tokens`"),
        (
            "m = { input = 1, above = [{ input_tokens = 5, input = 2 }, { input_tokens = 5, input = 3 }] }",
            "`input_tokens = 5` twice",
        ),
    ] {
        let error = toml::from_str::<Prices>(toml).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
