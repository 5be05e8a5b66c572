//! All that providers report of a call's usage, and what it costs.

use serde_json::{Value, json};
use tower_weir::{Config, Outcome, Report, Source, Usage, WeirLayer};

use crate::support::*;

const MESSAGES: &str = "https://api.anthropic.com/v1/messages";
const CHAT: &str = "https://example.com/v1/chat/completions";
const RESPONSES: &str = "https://api.openai.com/v1/responses";
const GEMINI: &str = "https://generativelanguage.googleapis.com/v1beta/models/m:generateContent";

fn stack(prices: &str, script: Script) -> Stack {
    let config: Config = toml::from_str(&format!("cache = {{}}\n[prices]\n{prices}")).unwrap();
    Stack::of(WeirLayer::from_config(config).unwrap(), [script])
}

async fn call(stack: &Stack, url: &str) -> Outcome {
    let model = if url == MESSAGES { "claude" } else { "m" };
    let prompt = json!([{ "role": "user", "content": "Hi" }]);
    let key = match url {
        RESPONSES => "input",
        GEMINI => "contents",
        _ => "messages",
    };
    let response = stack.open(post(url, &json!({ "model": model, key: prompt }).to_string())).await;
    let report = response.extensions().get::<Report>().unwrap().clone();
    Answer::read(response).await;
    report.outcome().await
}

/// A plain answer in the API at `url`, with these fields too.
fn answer(url: &str, fields: Value) -> Script {
    let text = json!([{ "type": "text", "text": "Hello" }]);
    let mut body = match url {
        MESSAGES => json!({ "type": "message", "content": text, "stop_reason": "end_turn" }),
        RESPONSES => json!({ "status": "completed", "output": [{ "content": text }] }),
        GEMINI => {
            json!({ "candidates": [{ "content": { "parts": text }, "finishReason": "STOP" }] })
        }
        _ => json!({ "choices": [{ "message": { "content": "Hello" }, "finish_reason": "stop" }] }),
    };
    body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    Script::json(200, body.to_string())
}

fn events(events: &[Value]) -> Script {
    Script::events(events.iter().map(|event| format!("data: {event}\n\n")).collect::<String>())
}

/// The cost, with a `~` before one that is approximate.
fn shown(outcome: &Outcome) -> String {
    let mark = if outcome.is_cost_approximate() { "~" } else { "" };
    outcome.cost().map_or("unpriced".into(), |cost| format!("{mark}{cost}"))
}

/// The cost of a call, which must be the same in every framing.
async fn cost(prices: &str, url: &str, script: Script) -> String {
    let cost = shown(&call(&stack(prices, script.clone()), url).await);
    for framed in script.framings() {
        assert_eq!(shown(&call(&stack(prices, framed), url).await), cost);
    }
    cost
}

async fn usage(url: &str, usage: Value) -> Usage {
    let outcome = call(&stack("", answer(url, json!({ "usage": usage }))), url).await;
    assert_eq!(outcome.source(), Source::Provider);
    outcome.usage().unwrap()
}

const CLAUDE: &str = "claude = { input = 3, output = 15, per_search = 0.01 }";

fn cache_writes() -> Value {
    json!({
        "input_tokens": 10,
        "output_tokens": 100,
        "cache_creation_input_tokens": 100_000,
        "cache_creation": { "ephemeral_5m_input_tokens": 60_000, "ephemeral_1h_input_tokens": 40_000 },
    })
}

fn with_pass(pass: Value) -> Script {
    let own = json!({ "type": "message", "input_tokens": 20_000, "output_tokens": 500 });
    let usage = json!({ "input_tokens": 20_000, "output_tokens": 500, "iterations": [pass, own] });
    answer(MESSAGES, json!({ "usage": usage }))
}

#[tokio::test(start_paused = true)]
async fn cache_writes_are_priced_by_their_lifetime() {
    let plain = answer(MESSAGES, json!({ "usage": cache_writes() }));
    assert_eq!(cost(CLAUDE, MESSAGES, plain).await, "0.46653");

    // Only the first event of a stream has the lifetimes.
    let last = json!({ "output_tokens": 100, "cache_creation_input_tokens": 100_000 });
    let stream = events(&[
        json!({ "type": "message_start", "message": { "usage": cache_writes() } }),
        json!({ "type": "content_block_delta", "delta": { "text": "Hello" } }),
        json!({ "type": "message_delta", "delta": { "stop_reason": "end_turn" }, "usage": last }),
        json!({ "type": "message_stop" }),
    ]);
    assert_eq!(cost(CLAUDE, MESSAGES, stream).await, "0.46653");
}

#[tokio::test(start_paused = true)]
async fn a_compaction_is_paid_for() {
    let compaction =
        json!({ "type": "compaction", "input_tokens": 150_000, "output_tokens": 3000 });
    let script = with_pass(compaction.clone());
    assert_eq!(cost(CLAUDE, MESSAGES, script).await, "0.5625");

    let alone = json!({ "input_tokens": 20_000, "output_tokens": 500, "iterations": [compaction] });
    assert_eq!(usage(MESSAGES, alone).await, Usage::new(170_000, 3500));
}

#[tokio::test(start_paused = true)]
async fn an_advisor_is_paid_for_at_its_own_price() {
    let advisor = || {
        with_pass(json!({
            "type": "advisor_message", "model": "large", "input_tokens": 1000, "output_tokens": 100,
        }))
    };
    let both = format!("{CLAUDE}\nlarge = {{ input = 10, output = 50 }}");
    assert_eq!(cost(&both, MESSAGES, advisor()).await, "0.0825");
    assert_eq!(cost(CLAUDE, MESSAGES, advisor()).await, "~0.072");
}

#[tokio::test(start_paused = true)]
async fn a_fallback_at_the_provider_is_paid_for_at_its_own_price() {
    let pass = |kind, model| json!({ "type": kind, "model": model, "input_tokens": 1000, "output_tokens": 100 });
    let from_large = |passes: &[Value]| {
        let usage = json!({ "input_tokens": 1000, "output_tokens": 100, "iterations": passes });
        answer(MESSAGES, json!({ "model": "large", "usage": usage }))
    };
    let both = format!("{CLAUDE}\nlarge = {{ input = 10, output = 50 }}");
    let passes = [pass("message", "claude-20260101"), pass("fallback_message", "large")];
    assert_eq!(cost(&both, MESSAGES, from_large(&passes)).await, "0.0195");
    assert_eq!(cost(CLAUDE, MESSAGES, from_large(&passes)).await, "~0.009");
    assert_eq!(cost(&both, MESSAGES, from_large(&passes[1..])).await, "0.015");
    // With no fallback, the answer only has another name for the model that was asked for.
    assert_eq!(cost(&both, MESSAGES, from_large(&[pass("message", "large")])).await, "0.0045");
}

#[tokio::test(start_paused = true)]
async fn the_tier_that_the_answer_names_sets_the_price() {
    let prices = "m = { input = 2, output = 8, tiers.priority = { input = 4, output = 16 } }";
    let usage = json!({ "prompt_tokens": 10_000, "completion_tokens": 1000 });
    for (tier, expected) in [("priority", "0.056"), ("default", "0.028"), ("flex", "~0.028")] {
        let script = answer(CHAT, json!({ "usage": usage, "service_tier": tier }));
        assert_eq!(cost(prices, CHAT, script).await, expected);
    }

    let usage = json!({
        "promptTokenCount": 10_000, "candidatesTokenCount": 1000, "trafficType": "ON_DEMAND_PRIORITY",
    });
    let script = answer(GEMINI, json!({ "usageMetadata": usage }));
    assert_eq!(cost(prices, GEMINI, script).await, "0.056");

    // A stream opens with the tier that was asked for, and closes with the one that answered.
    let usage = json!({ "input_tokens": 10_000, "output_tokens": 1000 });
    let stream = events(&[
        json!({ "type": "response.created", "response": { "service_tier": "priority" } }),
        json!({ "type": "response.output_text.delta", "delta": "Hello" }),
        json!({ "type": "response.completed", "response": { "service_tier": "default", "usage": usage } }),
    ]);
    assert_eq!(cost(prices, RESPONSES, stream).await, "0.028");
}

#[tokio::test(start_paused = true)]
async fn a_long_prompt_has_the_higher_price() {
    let above = "[{ input_tokens = 200_000, input = 2.5, output = 15 }]";
    let prices = format!("m = {{ input = 1.25, output = 10, above = {above} }}");
    let usage = json!({ "promptTokenCount": 300_000, "candidatesTokenCount": 1000 });
    let script = answer(GEMINI, json!({ "usageMetadata": usage }));
    assert_eq!(cost(&prices, GEMINI, script).await, "0.765");
}

#[tokio::test(start_paused = true)]
async fn audio_and_images_have_their_own_prices() {
    let prices =
        "m = { input = 1, output = 2, audio_input = 10, audio_output = 20, image_output = 30 }";
    let usage = json!({
        "prompt_tokens": 3000, "prompt_tokens_details": { "audio_tokens": 1000 },
        "completion_tokens": 3000, "completion_tokens_details": { "audio_tokens": 1000 },
    });
    assert_eq!(cost(prices, CHAT, answer(CHAT, json!({ "usage": usage }))).await, "0.036");

    let usage = json!({
        "promptTokenCount": 3000,
        "promptTokensDetails": [{ "modality": "AUDIO", "tokenCount": 1000 }],
        "candidatesTokenCount": 3000,
        "candidatesTokensDetails": [{ "modality": "IMAGE", "tokenCount": 1000 }],
    });
    assert_eq!(
        cost(prices, GEMINI, answer(GEMINI, json!({ "usageMetadata": usage }))).await,
        "0.046"
    );
}

#[tokio::test(start_paused = true)]
async fn searches_are_counted_wherever_an_api_shows_them() {
    let prices = r#""*" = { input = 0, output = 0, per_search = 0.01 }"#;
    let tokens = json!({ "input_tokens": 10, "output_tokens": 10 });
    let search = |action| json!({ "type": "web_search_call", "action": { "type": action } });
    let text = json!({ "content": [{ "text": r#"{"type":"web_search_call"}"# }] });
    let output = json!([search("search"), search("open_page"), search("search"), text]);
    let grounded = json!({
        "content": { "parts": [{ "text": "Hello" }] },
        "finishReason": "STOP",
        "groundingMetadata": { "webSearchQueries": ["one", "", "two"] },
    });
    let server_tools = json!({
        "input_tokens": 10, "output_tokens": 10, "server_tool_use": { "web_search_requests": 2 },
    });
    for (url, fields) in [
        (MESSAGES, json!({ "usage": server_tools })),
        (RESPONSES, json!({ "output": output, "usage": tokens })),
        (GEMINI, json!({ "candidates": [grounded], "usageMetadata": { "promptTokenCount": 10 } })),
    ] {
        assert_eq!(cost(prices, url, answer(url, fields)).await, "0.02", "{url}");
    }

    let output = json!([{ "type": "code_interpreter_call" }, text]);
    let script = answer(RESPONSES, json!({ "output": output, "usage": tokens }));
    assert_eq!(cost(prices, RESPONSES, script).await, "~0");
}

#[tokio::test(start_paused = true)]
async fn the_searches_in_the_middle_of_a_long_answer_are_not_lost_in_silence() {
    let prices = "m = { input = 0, output = 0, per_search = 0.01 }";
    let search = json!({ "type": "web_search_call" });
    let text = json!({ "content": [{ "text": "word ".repeat(50_000) }] });
    let mut fields = json!({
        "output": [search, text, search, search, text],
        "usage": { "input_tokens": 10, "output_tokens": 10 },
    });
    let cost =
        async |fields| shown(&call(&stack(prices, answer(RESPONSES, fields)), RESPONSES).await);
    assert_eq!(cost(fields.clone()).await, "~0.01");
    fields["tool_usage"] = json!({ "web_search": { "num_requests": 3 } });
    assert_eq!(cost(fields).await, "0.03");
}

#[tokio::test(start_paused = true)]
async fn mistral_has_its_own_name_for_cached_input_and_counts_audio_only_in_the_total() {
    let cached = json!({ "prompt_tokens": 64, "completion_tokens": 6, "num_cached_tokens": 32 });
    assert_eq!(usage(CHAT, cached).await, Usage::new(64, 6).with_cached_input_tokens(32));

    let counts = json!({
        "prompt_tokens": 4, "completion_tokens": 20, "total_tokens": 399, "prompt_audio_seconds": 30,
    });
    let audio = usage(CHAT, counts).await;
    assert_eq!((audio, audio.audio_input_tokens()), (Usage::new(379, 20), 375));
}

#[tokio::test(start_paused = true)]
async fn a_cached_count_above_the_prompt_stands_beside_it() {
    let counts = json!({
        "prompt_tokens": 7, "completion_tokens": 5, "total_tokens": 42,
        "prompt_tokens_details": { "cached_tokens": 163 },
    });
    let expected = Usage::new(170, 35).with_cached_input_tokens(163).with_reasoning_tokens(30);
    assert_eq!(usage(CHAT, counts).await, expected);
}

#[tokio::test(start_paused = true)]
async fn a_total_alone_is_the_input_of_embeddings() {
    let body = r#"{"data":[{"embedding":[0.5],"index":0}],"usage":{"total_tokens":300}}"#;
    let request = post("https://api.voyageai.com/v1/embeddings", r#"{"model":"m","input":"Hi"}"#);
    let answer = Stack::over([Script::json(200, body)]).send(&request).await;
    assert_eq!(answer.usage, Some(Usage::new(300, 0)));
}

#[tokio::test(start_paused = true)]
async fn a_cost_that_the_provider_states_is_reported_beside_ours() {
    let own_key = json!({
        "cost": 0.0025, "is_byok": true, "cost_details": { "upstream_inference_cost": 0.01 },
    });
    for mut usage in [
        json!({ "cost": 0.0125 }),
        json!({ "cost": { "total_cost": 0.0125 } }),
        json!({ "cost_in_usd_ticks": 125_000_000 }),
        own_key,
    ] {
        usage["prompt_tokens"] = 1000.into();
        usage["completion_tokens"] = 0.into();
        let stack = stack("m = { input = 2 }", answer(CHAT, json!({ "usage": usage })));
        let outcome = call(&stack, CHAT).await;
        assert_eq!(shown(&outcome), "0.002");
        assert_eq!(outcome.stated_cost().unwrap().to_string(), "0.0125", "{usage}");
        // The second answer comes from the cache, and the provider has not billed for it.
        assert_eq!(call(&stack, CHAT).await.stated_cost(), None);
        assert_eq!(stack.layers.snapshot().models()[0].stated_cost().to_string(), "0.0125");
    }
}
