//! The smallest and the largest value of every setting. Each call must end, and nothing may panic.

use std::panic::catch_unwind;
use std::time::Duration;

use futures_util::future::join;
use tower::Layer;
use tower_weir::*;
use weir_sim::{Chat, Embed, Fault, Sim};

use crate::support::*;

const COUNT: &[&str] = &["1", "'18446744073709551615'"];
const SHARE: &[&str] = &["5e-324", "1"];
const FACTOR: &[&str] = &["5e-324", "1000"];
const SPAN: &[&str] = &["'1ns'", "'18446744073709551615s'"];
const WAIT: &[&str] = &["'0s'", "'1ns'", "'18446744073709551615s'"];
const WINDOW: &[&str] = &["'1ms'", "'366d'"];
const MONEY: &[&str] = &["0", "5e-324", "1e9"];

/// Settings that go beside the keys, which are set in turn to each value. A key goes last, or at `KEY`.
const CASES: &[(&str, &str, &[&str])] = &[
    ("[limit]", "rpm tpm rpd tpd input_tpm output_tpm max_concurrent", COUNT),
    ("[limit]\nalgorithm = 'token-bucket'", "rpm tpm tpd output_tpm", COUNT),
    ("[limit]\nalgorithm = 'leaky-bucket'", "rpm tpm tpd output_tpm", COUNT),
    ("[limit]\ndaily_reset = '00:00 UTC'", "rpd tpd", COUNT),
    ("[limit.global]", "rpm tpm max_concurrent", COUNT),
    ("[limit]\nrpm = 2", "max_queue max_queue_bytes max_lanes", COUNT),
    ("[limit]\nrpm = 2", "max_wait", WAIT),
    ("[limit]\nrpm = 2\ntpm = 9000", "utilization", SHARE),
    ("[limit]\nrpm = 2\nalgorithm = 'leaky-bucket'", "utilization", SHARE),
    ("[limit]\nrpm = 2\ntpm = 9000\nalgorithm = 'token-bucket'", "burst_factor", FACTOR),
    ("[limit]\nburst_factor = 1000\nalgorithm = 'token-bucket'", "rpm tpm", COUNT),
    ("[limit]\nrpm = 2\ntpm = 9000\n[limit.reserve]\npriority = 9", "share", SHARE),
    ("[[limit.quotas]]\nrequests = 1", "per", WINDOW),
    ("limit.algorithm = 'leaky-bucket'\n[[limit.quotas]]\ntokens = 9000", "per", WINDOW),
    ("[retry]", "attempts timeout_attempts max_opening_bytes max_queue_bytes", COUNT),
    ("[retry]", "base_delay max_delay", SPAN),
    ("[retry]", "hold_opening", WAIT),
    ("[retry]", "retry_ratio", FACTOR),
    ("[circuit_breaker]", "min_calls", COUNT),
    (BREAKER, "probes max_circuits max_queue_bytes", COUNT),
    (BREAKER, "open_for probe_timeout", SPAN),
    (BREAKER, "failure_rate", SHARE),
    (BREAKER, "window", WINDOW),
    ("[timeout]", "response idle total", SPAN),
    ("[cache]", "max_bytes max_entry_bytes", COUNT),
    ("[cache]", "ttl store_timeout", SPAN),
    ("[cache]", "stale_if_error", WAIT),
    ("[single_flight]", "max_buffer_bytes", COUNT),
    ("[batch]", "max_inputs max_tokens max_response_bytes max_queue_bytes", COUNT),
    ("[batch]", "max_delay", WAIT),
    ("[[routes.'*']]\nmodel = 'a'", "max_input_tokens", COUNT),
    (
        "limit.rpm = 2\n[[routes.'*']]\nmodel = 'a'\nKEY\n[[routes.'*']]\nmodel = 'b'",
        "max_wait",
        WAIT,
    ),
    ("budget.limit = 1\n[prices.'*']\ninput = 1", "output cached_input", MONEY),
    (BUDGET, "limit", MONEY),
    ("prices.'*' = { input = 1, output = 1 }\n[budget]\nlimit = 1", "per", WINDOW),
    (
        "prices.'*' = { input = 1, output = 1 }\n[budget]\nlimit = 1",
        "max_budgets max_queue_bytes",
        COUNT,
    ),
    ("prices.'*' = { input = 1, output = 1 }\n[budget]\nlimit = 1e-4", "max_wait", WAIT),
    (PLAN, "weight", FACTOR),
    (PLAN, "max_wait", WAIT),
    (PLAN, "limit.rpm limit.tpm limit.max_concurrent", COUNT),
    ("prices.'*' = { input = 1, output = 1 }\n[tenants]", "max_tenants max_queue_bytes", COUNT),
    (PLAN_BUDGET, "limit", MONEY),
    ("[inspect]", "max_body_bytes", COUNT),
];
const BREAKER: &str = "[circuit_breaker]\nmin_calls = 1\nwhen_open = 'wait'";
const PLAN: &str = "limit.rpm = 2\ntenants.default_plan = 'a'\n[tenants.plans.a]\nlimit.rpd = 5";
const PLAN_BUDGET: &str = "prices.'*' = { input = 1e9, output = 1e9 }\ntenants.default_plan = 'a'\n[tenants.plans.a.budget]";
const BUDGET: &str = "prices.'*' = { input = 1e9, output = 1e9 }\n[budget]\nalert_at = [1]";

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn exercise(text: &str) {
    let weir = WeirLayer::from_config(toml::from_str(text).unwrap()).unwrap();
    let client = weir.layer(Sim::builder().fault(Fault::status(503).calls(1..=2)).build());
    let round = || {
        let chats = send_all(&client, [chat(), chat().stream(), chat().stream(), Chat::new("b")]);
        join(chats, send_all(&client, [Embed::new("a"), Embed::new("b")]))
    };
    for _ in 0..2 {
        let ended = tokio::time::timeout(secs(100 * 366 * 86_400), round()).await;
        assert!(ended.is_ok(), "a call never ended");
    }
    assert!(weir.snapshot().lanes().iter().all(|lane| lane.in_flight() + lane.queued() == 0));
}

#[test]
fn every_call_ends_at_the_extremes_of_every_setting() {
    let mut failed = Vec::new();
    for (table, keys, values) in CASES {
        let table = if table.contains("KEY") { table.to_string() } else { format!("{table}\nKEY") };
        for key in keys.split(' ') {
            let texts =
                values.iter().map(|value| table.replace("KEY", &format!("{key} = {value}")));
            failed.extend(texts.filter(|text| catch_unwind(|| exercise(text)).is_err()));
        }
    }
    assert!(failed.is_empty(), "{failed:#?}");
}

#[test]
fn a_builder_names_a_senseless_value_and_what_would_be_valid() {
    let no_models: [&str; 0] = [];
    let cases: [(&(dyn Fn() + std::panic::RefUnwindSafe), _); 7] = [
        (&|| _ = RateLimitLayer::new().rpm(0), "`rpm` must be a whole number above zero, not 0"),
        (&|| _ = RateLimitLayer::new().utilization(f64::NAN), "above 0 and at most 1, not NaN"),
        (&|| _ = RateLimitLayer::new().pool(no_models, Limits::new()), "at least one model"),
        (&|| _ = Quota::tokens(1, Duration::MAX), "`per` must be a duration from"),
        (&|| _ = CacheLayer::new(Duration::ZERO), "`ttl` must be a duration above zero"),
        (&|| _ = Price::new(-1.0, 0.0), "`input` must be an amount of money"),
        (&|| _ = BudgetLayer::monthly(f64::INFINITY, Prices::new()), "`limit` must be"),
    ];
    for (build, expected) in cases {
        let panic = catch_unwind(build).unwrap_err();
        let text = panic.downcast_ref().map(String::as_str).or(panic.downcast_ref().copied());
        assert!(text.unwrap().contains(expected), "{text:?}");
    }
}
