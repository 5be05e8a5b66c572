//! The calls of the tests, with the provider's answers.
//!
//! The fixtures hold digests of these requests and the bytes of these answers, so neither may
//! change. That is also why they are written out, and not built by a JSON library.

use std::collections::BTreeMap;

use crate::protocol::{Answer, Call};

/// With these, each [`chat`] and [`stream`] costs 1, and holds as much while it is in flight.
pub const PRICES: &str = r#"
    [prices."*"]
    input = 0.0
    output = 500.0
"#;

/// The usage of each [`chat`] and [`stream`], which is 2,010 tokens in all.
const USAGE: &str = r#""usage":{"prompt_tokens":10,"completion_tokens":2000,"prompt_tokens_details":{"cached_tokens":4},"completion_tokens_details":{"reasoning_tokens":700}}"#;

pub fn chat(model: &str) -> Call {
    let request = format!(
        r#"{{"model":"{model}","messages":[{{"role":"user","content":"Hello"}}],"max_tokens":2000}}"#
    );
    let answer = format!(
        r#"{{"model":"{model}-2025","choices":[{{"index":0,"message":{{"role":"assistant","content":"Grüß dich"}},"finish_reason":"stop"}}],{USAGE}}}"#
    );
    post("chat/completions", request, ok("application/json", answer))
}

pub fn stream(model: &str) -> Call {
    let usage = format!(r#"{{"model":"{model}-2025","choices":[],{USAGE}}}"#);
    stream_ending_with(model, &[&usage, "[DONE]"])
}

/// Its usage has to be estimated.
pub fn stream_without_usage(model: &str) -> Call {
    stream_ending_with(model, &["[DONE]"])
}

fn stream_ending_with(model: &str, last_events: &[&str]) -> Call {
    let request = format!(
        r#"{{"model":"{model}","messages":[{{"role":"user","content":"Hello"}}],"max_tokens":2000,"stream":true}}"#
    );
    let content = [
        r#"{"choices":[{"index":0,"delta":{"content":"Good morning to you"}}]}"#,
        r#"{"choices":[{"index":0,"delta":{},"finish_reason":"stop"}]}"#,
    ];
    let events = content.iter().chain(last_events).map(|event| format!("data: {event}\n\n"));
    post("chat/completions", request, ok("text/event-stream", events.collect()))
}

/// A chat that the provider refuses, asking for a pause of 110 s. One of over two minutes would be
/// its credential's alone, and is not shared.
pub fn throttled(model: &str) -> Call {
    let answer = Answer {
        status: 429,
        headers: headers(&[("content-type", "application/json"), ("retry-after", "110")]),
        body: r#"{"error":{"message":"Slow down.","code":"rate_limit_exceeded"}}"#.into(),
    };
    Call { answer, ..chat(model) }
}

/// `inputs` and `vectors` are JSON. The provider answers with `vectors`, whatever it is sent.
pub fn embedding(inputs: &str, vectors: &[&str]) -> Call {
    let request = format!(r#"{{"model":"embedder","input":{inputs}}}"#);
    let items = vectors.iter().enumerate().map(|(index, vector)| {
        format!(r#"{{"object":"embedding","index":{index},"embedding":{vector}}}"#)
    });
    let items = items.collect::<Vec<_>>().join(",");
    let answer = format!(
        r#"{{"object":"list","data":[{items}],"model":"embedder","usage":{{"prompt_tokens":2,"total_tokens":2}}}}"#
    );
    post("embeddings", request, ok("application/json", answer))
}

fn post(path: &str, body: String, answer: Answer) -> Call {
    Call {
        url: format!("https://api.example.com/v1/{path}"),
        headers: headers(&[
            ("authorization", "Bearer sk-test"),
            ("content-type", "application/json"),
            // The first of these is part of a call's identity, and the second is not.
            ("openai-project", "weather"),
            ("user-agent", "tests"),
        ]),
        body,
        scope: None,
        answer,
    }
}

fn ok(content_type: &str, body: String) -> Answer {
    let headers = headers(&[("content-type", content_type), ("x-request-id", "req-1")]);
    Answer { status: 200, headers, body }
}

fn headers(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
    pairs.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect()
}
