//! The quotas that each provider announces, and what it charges against them.

use tower_weir::{RateLimitLayer, WeirLayer};

use crate::samples::*;
use crate::support::*;

/// The unit, the limit and the window in seconds of each quota that these headers teach.
async fn learned(headers: &[(String, &str)]) -> Vec<(String, u64, f64)> {
    let answer = Script::json(200, CHAT_ANSWER);
    let stack = Stack::over([headers.iter().fold(answer, |script, (k, v)| script.header(k, v))]);
    // The limiter does not believe in a window of a day on one reading.
    for number in 0..3 {
        stack.send(&ask(&format!("{CHAT}?call={number}"), false)).await;
    }
    let snapshot = stack.layers.snapshot();
    let quotas = snapshot.lanes()[0].quotas().iter();
    quotas.map(|quota| (quota.unit().into(), quota.limit(), quota.window_seconds())).collect()
}

#[tokio::test(start_paused = true)]
async fn each_providers_headers_teach_the_limiter_a_quota_and_its_window() {
    let stamp = "2026-09-01T12:00:00Z";
    let cases = [
        ("x-ratelimit-FIELD-requests", ["5000", "4999", "12ms"], Some(("requests", 60.0))),
        ("x-ratelimit-FIELD-tokens", ["200000", "195882", "1.235s"], Some(("tokens", 60.0))),
        ("x-ratelimit-FIELD-requests", ["14400", "14399", "6s"], Some(("requests", 86_400.0))),
        ("x-ratelimit-FIELD-requests", ["120", "119", "500"], Some(("requests", 60.0))),
        ("x-ratelimit-FIELD-req-10-second", ["60", "59", ""], Some(("requests", 10.0))),
        (
            "anthropic-ratelimit-output-tokens-FIELD",
            ["90000", "90000", stamp],
            Some(("output_tokens", 60.0)),
        ),
        ("x-ratelimit-FIELD-tokens", ["-1", "-1", "0"], None),
    ];
    for (name, values, quota) in cases {
        let names = ["limit", "remaining", "reset"].map(|field| name.replace("FIELD", field));
        let headers: Vec<_> = names.into_iter().zip(values).collect();
        let expected =
            quota.map(|(unit, window)| (unit.into(), values[0].parse().unwrap(), window));
        assert_eq!(learned(&headers).await, Vec::from_iter(expected), "{headers:?}");
    }
}

/// The charge for a call with a cap of 500 that uses 20 tokens, 8 of them cached, and makes 7.
async fn charge(layers: WeirLayer, host: &str, model: &str) -> u64 {
    let body = format!(r#"{{"model":"{model}","messages":[],"max_tokens":500}}"#);
    let stack = Stack::of(layers, [Script::json(200, CHAT_ANSWER)]);
    stack.send(&post(&format!("https://{host}/v1/chat/completions"), &body)).await;
    stack.layers.snapshot().lanes()[0].quotas()[0].used()
}

#[tokio::test(start_paused = true)]
async fn each_known_host_is_charged_by_its_own_rule() {
    let charges = [
        ("api.openai.com", 27),
        ("localhost:8000", 27),
        ("api.anthropic.com", 19),
        ("generativelanguage.googleapis.com", 20),
        ("mine.openai.azure.com", 520),
        ("api.groq.com", 512),
    ];
    for (host, tokens) in charges {
        let layers = layers().with_rate_limit(RateLimitLayer::new().tpm(100_000));
        assert_eq!(charge(layers, host, "m").await, tokens, "{host}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_model_behind_an_aggregator_can_have_its_makers_rule() {
    let config = r#"
        [limit]
        tpm = 1_000_000
        [limit.models."google/gemini-*"]
        charge = "input"
    "#;
    let layers = || WeirLayer::from_config(toml::from_str(config).unwrap()).unwrap();
    assert_eq!(charge(layers(), "openrouter.ai", "google/gemini-2.5-flash").await, 20);
    assert_eq!(charge(layers(), "openrouter.ai", "openai/gpt-4.1").await, 27);
}
