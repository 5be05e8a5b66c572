//! Bedrock's way of counting: a reserved cap, a burndown rate, and cached input that is free.

use tower_weir::{Charge, Limits, WeirLayer};
use weir_sim::{Embed, Limit, Unit};

use super::*;

fn reserving() -> RateLimitLayer {
    limiter().charge(Charge::ReserveCap).burndown(5.0)
}

/// What is spent while a call lasts, and after it.
async fn during_and_after(layer: &RateLimitLayer, call: Request<Full<Bytes>>) -> [Vec<u64>; 2] {
    let response = open(&layer.layer(Sim::new()), call).await;
    let during = used(layer);
    response.into_body().bytes().await.unwrap();
    [during, used(layer)]
}

/// A stream of 1,000 tokens in and 100 out.
fn stream(cap: Option<u64>) -> Request<Full<Bytes>> {
    let chat = cap.into_iter().fold(chat(), Chat::max_tokens);
    chat.input_tokens(1000).output_tokens(100).stream_with_usage().with(Tokens::new(1000, 100))
}

#[tokio::test(start_paused = true)]
async fn a_cap_is_reserved_and_then_replaced_by_the_output_times_the_rate() {
    for cap in [4000, 200] {
        let layer = reserving().tpm(100_000).input_tpm(100_000).output_tpm(100_000);
        let expected = [vec![1000 + cap, 1000 + cap, 0], vec![1500, 1000, 100]];
        assert_eq!(during_and_after(&layer, stream(Some(cap))).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn bedrock_reserves_caps_unless_told_otherwise() {
    let at_bedrock = || {
        let mut call = stream(Some(4000));
        let url = "https://bedrock-runtime.us-east-1.amazonaws.com/openai/v1/chat/completions";
        *call.uri_mut() = url.parse().unwrap();
        call
    };
    assert_eq!(during_and_after(&limiter().tpm(100_000), at_bedrock()).await, [[5000], [1100]]);
    let layer = limiter().tpm(100_000).charge(Charge::Usage).burndown(5.0);
    assert_eq!(during_and_after(&layer, at_bedrock()).await, [[1000], [1500]]);
}

#[tokio::test(start_paused = true)]
async fn a_call_with_no_cap_reserves_the_default_unless_it_has_no_output() {
    let layer = || reserving().tpm(100_000).default_cap(64_000);
    assert_eq!(during_and_after(&layer(), stream(None)).await, [[65_000], [1500]]);

    let layer = layer().tpm(1000);
    let sim = Sim::new();
    let client = layer.layer(sim.clone());
    tokio::join!(
        send(&client, Embed::new("a").request()),
        send(&client, Embed::new("b").request())
    );
    assert_eq!(seconds(&sim), [0, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_waiting_call_goes_as_soon_as_a_reservation_is_given_back() {
    let sim = Sim::builder().limit(Limit::new(Unit::Tokens, 9000)).burndown(5).build();
    let client = reserving().tpm(9000).layer(sim.clone());
    tokio::join!(send(&client, stream(Some(4000))), send(&client, stream(Some(4000))));
    assert!((1..10).contains(&seconds(&sim)[1]), "{:?}", seconds(&sim));
    assert_eq!(sim.timeline().refused(secs(0)..secs(60)), 0);
}

#[tokio::test(start_paused = true)]
async fn global_limits_may_count_by_a_rule_of_their_own() {
    let global = Limits::new().tpm(100_000).charge(Charge::Usage).burndown(1.0);
    let layer = reserving().tpm(100_000).global(global);
    assert_eq!(during_and_after(&layer, stream(Some(4000))).await[1], [1500]);
    assert_eq!(layer.snapshot()[1].quotas()[0].used(), 1100);
}

#[tokio::test(start_paused = true)]
async fn whether_cached_input_uses_quota_is_a_setting() {
    let anthropic = "https://api.anthropic.com/v1/chat/completions";
    let other = "https://other.test/v1/chat/completions";
    let cases = [
        (anthropic, None, true),
        (anthropic, Some(false), false),
        (other, None, false),
        (other, Some(true), true),
    ];
    for (url, setting, is_free) in cases {
        let layer =
            setting.into_iter().fold(limiter().tpm(100_000), RateLimitLayer::cached_is_free);
        let sim = Sim::builder().instant().prompt_cache(true).build();
        let client = layer.layer(sim.clone());
        let mut spent = Vec::new();
        for _ in 0..2 {
            let mut call = Chat::sized(2000, 10).request();
            *call.uri_mut() = url.parse().unwrap();
            send(&client, call).await;
            spent.push(used(&layer)[0]);
        }
        let cached = sim.stats().cached;
        assert!(cached > 1000);
        assert_eq!(2 * spent[0] - spent[1], if is_free { cached } else { 0 }, "{url}");
    }
}

#[test]
fn a_key_that_could_have_no_effect_is_an_error() {
    let cases = [
        ("limit = { charge = 'input', burndown = 5 }", "limit.burndown"),
        ("limit = { charge = 'usage', models.m.default_cap = 9 }", "default_cap"),
        ("limit.global.cached_is_free = true", "limit.global.cached_is_free"),
    ];
    for (config, key) in cases {
        let error = WeirLayer::from_config(toml::from_str(config).unwrap()).unwrap_err();
        assert!(error.to_string().contains(key), "{error}");
    }
    let valid =
        "limit = { charge = 'reserve-cap', burndown = 5, default_cap = 9, cached_is_free = true }";
    assert!(WeirLayer::from_config(toml::from_str(valid).unwrap()).is_ok());
}
