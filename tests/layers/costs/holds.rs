//! What a call holds, and the calls that hold nothing.

use http::Request;
use serde_json::{Value, json};
use tower::Layer;
use tower_weir::{Body, BudgetLayer, Price, Prices, RefusalKind};

use super::provider::*;
use crate::support::*;

fn searching() -> Request<Body> {
    post(CHAT, chat_with(json!({ "tools": [{ "type": "web_search" }], "max_tokens": 100 })))
}

/// What a call holds while it is in flight.
async fn held(budget: &BudgetLayer, request: Request<Body>, input_tokens: u64) -> f64 {
    let client = budget.layer(Provider::default().answering(answer("m", input_tokens)));
    let look = after(ms(500), async { budget.snapshot()[0].held().as_f64() });
    tokio::join!(send(&client, request), look).1
}

/// The input tokens that a budget takes a request to have.
async fn estimate(url: &str, fields: Value) -> f64 {
    let prices = Prices::new().model("*", Price::new(1e6, 0.0));
    // Before any call has taught it, a budget adds a quarter for its own error.
    held(&budget(1e9, prices), post(url, chat_with(fields)), 1).await / 1.25
}

#[tokio::test(start_paused = true)]
async fn twenty_searches_at_once_overshoot_a_budget_by_one_call_at_most() {
    for (limit, calls) in [(1.0, 1), (5.0, 5), (13.0, 11)] {
        let provider = Provider::default();
        let client = budget(limit, prices()).layer(provider.answering(answer("m", 600_000)));
        let answers = send_all(&client, (0..20).map(|_| searching())).await;
        assert_eq!(provider.calls(), calls, "at 1.20 each, with {limit}");
        assert_eq!(answers[19].refusal(), Some(RefusalKind::BudgetExceeded));
    }
}

#[tokio::test(start_paused = true)]
async fn one_cheap_search_does_not_let_a_burst_of_dear_ones_through() {
    let (budget, provider) = (budget(1.0, prices()), Provider::default());
    held(&budget, searching(), 300).await;
    let client = budget.layer(provider.answering(answer("m", 600_000)));
    send_all(&client, (0..20).map(|_| searching())).await;
    assert_eq!(provider.calls(), 1);
}

#[tokio::test(start_paused = true)]
async fn searches_do_not_wait_for_each_other_under_a_large_budget() {
    let client =
        budget(1000.0, prices()).layer(Provider::default().answering(answer("m", 600_000)));
    let answers = send_all(&client, (0..20).map(|_| searching())).await;
    assert!(answers.iter().all(|answer| answer.is_ok() && answer.took == secs(1)));
}

#[tokio::test(start_paused = true)]
async fn the_hold_of_a_search_comes_down_to_twice_its_cost_and_spares_other_calls() {
    let budget = budget(1000.0, prices());
    assert!(held(&budget, searching(), 10_000).await > 4.0);
    for _ in 0..40 {
        held(&budget, searching(), 10_000).await;
    }
    let learned = held(&budget, searching(), 10_000).await;
    assert!((0.04..0.042).contains(&learned), "{learned}");
    let plain = post(CHAT, chat_with(json!({ "max_tokens": 100 })));
    assert!(held(&budget, plain, 10).await < 0.001);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_continues_a_stored_response_holds_more_than_it_shows() {
    let request = || post(CHAT, chat_with(json!({ "previous_response_id": "resp_1" })));
    let provider = Provider::default();
    let client = budget(1.0, prices()).layer(provider.answering(answer("m", 600_000)));
    send_all(&client, (0..20).map(|_| request())).await;
    assert_eq!(provider.calls(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_hold_covers_the_tier_and_the_cache_write_that_a_request_asks_for() {
    let price = Price::new(1000.0, 0.0).cache_write(2000.0).cache_write_1h(3000.0);
    let prices = || {
        let prices = Prices::new().model("m", price).tier("m", "fast", Price::new(6000.0, 0.0));
        prices.tier("m", "priority", Price::new(4000.0, 0.0)).tier(
            "m",
            "flex",
            Price::new(1.0, 0.0),
        )
    };
    let marked =
        |mark| json!({ "messages": [{ "role": "user", "content": "Hi", "cache_control": mark }] });
    let of = async |fields| held(&budget(1e6, prices()), post(CHAT, chat_with(fields)), 1).await;
    let plain = of(json!({})).await;
    for (fields, times) in [
        (marked(json!({ "type": "ephemeral" })), 2.0),
        (json!({ "cache_control": { "type": "ephemeral" } }), 2.0),
        (marked(json!({ "type": "ephemeral", "ttl": "1h" })), 3.0),
        (json!({ "service_tier": "priority" }), 4.0),
        (json!({ "service_tier": "flex" }), 1.0),
        (json!({ "serviceTier": "priority" }), 4.0),
        (json!({ "serviceTier": { "type": "priority" } }), 4.0),
        (json!({ "speed": "fast", "service_tier": "auto" }), 6.0),
        (json!({ "speed": "standard", "service_tier": "priority" }), 4.0),
    ] {
        assert!((of(fields.clone()).await / plain - times).abs() < 1e-9, "{fields}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_estimate_counts_a_schema_in_every_api() {
    let schema = json!({ "type": "object", "description": "word ".repeat(1000) });
    let gemini = "https://example.com/v1beta/models/m:generateContent";
    let converse = "https://example.com/model/m/converse";
    for (url, fields) in [
        (CHAT, json!({ "response_format": { "json_schema": { "schema": schema } } })),
        ("https://example.com/v1/responses", json!({ "text": { "format": { "schema": schema } } })),
        ("https://example.com/v1/messages", json!({ "output_format": { "schema": schema } })),
        ("https://example.com/v1/messages", json!({ "output_config": { "format": schema } })),
        (gemini, json!({ "generationConfig": { "responseSchema": schema } })),
        (gemini, json!({ "generation_config": { "response_json_schema": schema } })),
        ("https://example.com/api/chat", json!({ "format": schema })),
        ("https://example.com/v2/chat", json!({ "response_format": { "json_schema": schema } })),
        (converse, json!({ "outputConfig": { "textFormat": schema } })),
        (converse, json!({ "toolConfig": { "tools": [{ "toolSpec": schema }] } })),
    ] {
        let tokens = estimate(url, fields).await;
        assert!((950.0..1100.0).contains(&tokens), "{tokens} at {url}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_fixed_cost_of_claudes_tools_is_added_and_teaches_no_ratio() {
    let budget = budget(1e9, Prices::new().model("claude", Price::new(1e6, 0.0)));
    let request = |words: usize, tools: Value| {
        let messages = json!([{ "role": "user", "content": "word ".repeat(words) }]);
        let fields = json!({ "model": "claude", "messages": messages, "tools": tools });
        post("https://example.com/v1/messages", chat_with(fields))
    };
    let tools = || json!([{ "name": "f" }]);
    let first = held(&budget, request(100, tools()), 660).await;
    assert!((660.0..720.0).contains(&first), "{first}");
    for _ in 0..20 {
        held(&budget, request(100, tools()), 660).await;
    }
    let plain = held(&budget, request(400, json!([])), 400).await;
    assert!((380.0..440.0).contains(&plain), "{plain}");
}

#[tokio::test(start_paused = true)]
async fn calls_that_cost_nothing_pass_a_spent_budget() {
    let prices = prices().model("local", Price::new(0.0, 0.0));
    let client = budget(0.0, prices).layer(Provider::default().answering(answer("local", 5)));
    let bare = |method: &str, path: &str| {
        let request = Request::builder().method(method).uri(format!("https://example.com{path}"));
        request.body(Body::empty()).unwrap()
    };
    for request in [
        bare("POST", "/v1/batches/batch_1/cancel"),
        bare("POST", "/v1/responses/resp_1/cancel"),
        bare("POST", "/v1beta/batches/1:cancel"),
        bare("POST", "/model-invocation-job/1/stop"),
        bare("DELETE", "/v1/files/file_1"),
        bare("GET", "/v1/files/file_1/content"),
        post("https://example.com/v1/messages/count_tokens", chat_with(json!({}))),
        post(CHAT, chat_with(json!({ "model": "local" }))),
    ] {
        let uri = request.uri().clone();
        assert_eq!(send(&client, request).await.status, 200, "{uri}");
    }
    let mut socket = bare("GET", "/v1/realtime?model=m");
    socket.headers_mut().insert("upgrade", "websocket".parse().unwrap());
    let may_fall_back = post(CHAT, chat_with(json!({ "model": "local", "models": ["m"] })));
    let plain = post(CHAT, chat_with(json!({})));
    for request in [bare("POST", "/v1/batches"), plain, socket, may_fall_back] {
        assert_eq!(send(&client, request).await.refusal(), Some(RefusalKind::BudgetExceeded));
    }
}
