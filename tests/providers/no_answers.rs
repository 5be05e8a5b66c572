//! Answers with nothing in them.

use http::Request;
use tower_weir::{Api, InspectLayer, RouteLayer, Source, Target, Verdict};

use crate::samples::{self, *};
use crate::support::*;

fn sample(name: &str) -> Sample {
    samples::all().find(|sample| sample.name == name).unwrap()
}

/// Bodies that have neither output nor a reason to stop, each with the sample whose call gets it.
fn empty_shells() -> Vec<(Sample, String)> {
    let bare_error = r#"{"code":"upstream_gone","message":"Try later."}"#;
    let mut shells = vec![
        ("plain chat", r#"{"id":"1","model":"m","choices":[]}"#.to_owned()),
        ("plain chat", r#"{"object":"chat.completion","choices":null}"#.into()),
        ("plain chat", r#"{"choices":[{"message":{"content":""},"finish_reason":null}]}"#.into()),
        ("plain chat", CHAT_USAGE.into()),
        ("completions", r#"{"choices":[{"text":""}]}"#.into()),
        ("chat", sse(&[DONE])),
        ("chat", sse(&[CHAT_OPENING, CHAT_USAGE, DONE])),
        ("chat", sse(&[bare_error, DONE])),
        ("plain responses", r#"{"object":"response","output":[]}"#.into()),
        ("anthropic", named(&[MESSAGE_START, MESSAGE_STOP])),
        ("plain anthropic", r#"{"type":"message","content":[],"stop_reason":null}"#.into()),
        ("plain gemini", r#"{"candidates":[],"usageMetadata":{"promptTokenCount":9}}"#.into()),
        ("plain ollama", r#"{"model":"m","message":{"content":""},"done":false}"#.into()),
        ("embeddings", r#"{"object":"list","data":[]}"#.into()),
        ("embeddings", r#"{"object":"list","data":[{"embedding":[ ]}]}"#.into()),
        ("gemini embeddings", r#"{"embeddings":[]}"#.into()),
        ("ollama embeddings", r#"{"model":"m","embeddings":[]}"#.into()),
    ];
    for name in ["plain chat", "plain responses", "plain anthropic", "plain gemini", "embeddings"] {
        let bodies = ["{}", bare_error, r#"{"code":500,"message":"Oh"}"#, r#"{"detail":"Oh"}"#];
        shells.extend(bodies.map(|body| (name, body.to_owned())));
    }
    shells.into_iter().map(|(name, body)| (sample(name), body)).collect()
}

#[tokio::test(start_paused = true)]
async fn an_answer_with_no_output_and_no_stop_reason_is_retried() {
    for (Sample { request, script: good, .. }, shell) in empty_shells() {
        for bad in good.with_body(&shell).framings() {
            let stack = Stack::over([bad, good.clone()]);
            let answer = stack.send(&request).await;
            assert_eq!((stack.attempts(), answer.body), (2, good.body()), "{shell}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_answer_with_no_output_and_no_stop_reason_fails_and_is_not_cached() {
    for (Sample { request, script, .. }, shell) in empty_shells() {
        let reading = Reading::of_any_framing(&request, &script.with_body(&shell)).await;
        assert_eq!((reading.verdict, reading.is_cached), (Verdict::Failed, false), "{shell}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_answer_with_no_output_and_no_stop_reason_falls_back() {
    for (Sample { request, script: good, .. }, shell) in empty_shells() {
        let routes = RouteLayer::new().route("m", ["m", "spare"].map(Target::new));
        let layers = without_retries().with_route(routes);
        let answer = Stack::of(layers, [good.with_body(&shell), good]).send(&request).await;
        assert_eq!(answer.headers["x-weir-target"], "spare", "{shell}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_empty_answer_with_a_stop_reason_is_returned_and_neither_retried_nor_cached() {
    let stopped = r#"{"type":"message_delta","delta":{"stop_reason":"end_turn"}}"#;
    let completed = r#"{"type":"response.completed","response":{"output":[]}}"#;
    let cases = [
        ("plain chat", CHAT_ANSWER.replace("A weir.", "")),
        ("chat", sse(&[CHAT_OPENING, CHAT_FINISH, CHAT_USAGE, DONE])),
        ("plain responses", r#"{"status":"completed","output":[]}"#.into()),
        ("responses", named(&[RESPONSE_CREATED, completed])),
        ("plain anthropic", r#"{"type":"message","content":[],"stop_reason":"end_turn"}"#.into()),
        ("anthropic", named(&[MESSAGE_START, stopped, MESSAGE_STOP])),
        ("plain gemini", r#"{"candidates":[{"content":{},"finishReason":"STOP"}]}"#.into()),
        ("gemini", sse(&[r#"{"candidates":[{"finishReason":"MAX_TOKENS"}]}"#])),
        ("plain ollama", r#"{"model":"m","message":{"content":""},"done":true}"#.into()),
    ];
    for (name, body) in cases {
        let Sample { request, script, .. } = sample(name);
        let stack = Stack::over([script.with_body(&body)]);
        let (first, again) = (stack.send(&request).await, stack.send(&request).await);
        assert_eq!((first.verdict, first.body), (Verdict::Success, body.clone().into_bytes()));
        assert_eq!((again.source, stack.attempts()), (Source::Provider, 2), "{body}");
    }
}

#[tokio::test(start_paused = true)]
async fn output_that_is_no_text_is_cached() {
    let count = "https://api.anthropic.com/v1/messages/count_tokens";
    let image = r#"{"content":{"parts":[{"inlineData":{"data":"AAAA"}}]},"finishReason":"STOP"}"#;
    let cases: [(Request<String>, String); 6] = [
        (ask(CHAT, false), r#"{"choices":[{"message":{"audio":{"data":"AAAA"}}}]}"#.into()),
        (ask(CHAT, false), CHAT_ANSWER.replacen('{', r#"{"code":200,"message":"Fine","#, 1)),
        (ask_responses(false), r#"{"status":"completed","output":[{"call_id":"1"}]}"#.into()),
        (ask_gemini("generateContent"), format!(r#"{{"candidates":[{image}]}}"#)),
        (ask_gemini("countTokens"), r#"{"totalTokens":9}"#.into()),
        (ask(count, false), r#"{"input_tokens":9}"#.into()),
    ];
    for (request, body) in cases {
        let reading = Reading::of_any_framing(&request, &Script::json(200, &body)).await;
        assert!(reading.is_cached, "{body}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_answer_in_an_unknown_shape_is_passed_on_and_not_cached() {
    let large = format!(r#"{{"model":"m","vectors":[{}0]}}"#, "0.125,".repeat(400));
    for body in [r#"{"answer":"A weir."}"#, &large] {
        let reading = Reading::of_any_framing(&embed(), &Script::json(200, body)).await;
        assert_eq!((reading.verdict, reading.is_cached), (Verdict::Success, false), "{body}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_described_apis_empty_answer_is_not_cached() {
    let request = post("https://api.test/rerank", r#"{"query":"weir"}"#);
    for (body, is_cached) in [("{}", false), (r#"{"results":[]}"#, false), ("[0.5]", true)] {
        let layers = layers().with_inspect(InspectLayer::new().api(Api::new(|_| true)));
        let reading = Reading::of(layers, &request, &Script::json(200, body)).await;
        assert_eq!((reading.verdict, reading.is_cached), (Verdict::Success, is_cached), "{body}");
    }
}
