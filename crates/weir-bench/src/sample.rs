//! A chat call and its answers, in OpenAI's format.

use bytes::Bytes;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, DATE, USER_AGENT};
use http::{HeaderName, HeaderValue, Request, Response};
use serde_json::{Value, json};

/// The model that the calls name.
pub const MODEL: &str = "gpt-4.1-mini";

/// The header that tells [`numbered`] calls apart.
pub const PROJECT: HeaderName = HeaderName::from_static("openai-project");

/// A call of `len` bytes, nearly all of them prose, with a line for each sentence.
pub fn chat(model: &str, len: usize, is_stream: bool) -> Request<Bytes> {
    let with = |prompt: &str| {
        let messages = json!([
            { "role": "system", "content": "You are a careful assistant." },
            { "role": "user", "content": prompt },
        ]);
        json!({ "model": model, "messages": messages, "max_tokens": 256, "stream": is_stream })
            .to_string()
    };
    let body = with(&weir_sim::prose(len as u64)[..len - with("").len()]).replace(". ", "\\n");
    Request::post("https://api.openai.com/v1/chat/completions")
        .header(AUTHORIZATION, format!("Bearer sk-{}", "k".repeat(48)))
        .header(CONTENT_TYPE, "application/json")
        .header(ACCEPT, "application/json")
        .header(USER_AGENT, "weir-bench")
        .body(body.into())
        .expect("the request is valid")
}

/// `call` with an identity that depends on `number`. A header tells it apart, so that the time to
/// copy a body is not counted.
pub fn numbered(call: &Request<Bytes>, number: u64) -> Request<Bytes> {
    let mut call = call.clone();
    call.headers_mut().insert(PROJECT, number.into());
    call
}

/// An answer of 50 tokens.
pub fn answer() -> Response<Bytes> {
    let message = json!({ "role": "assistant", "content": weir_sim::prose(50), "refusal": null });
    let choice = json!({ "index": 0, "message": message, "finish_reason": "stop" });
    let document = envelope("chat.completion", choice, usage(50));
    head("application/json").map(|()| document.to_string().into())
}

/// The frames of a streamed answer, with a token in each but the last two.
pub fn stream(tokens: usize) -> Response<Vec<Bytes>> {
    let chunk = |delta, reason: Value, usage| {
        let choice = json!({ "index": 0, "delta": delta, "finish_reason": reason });
        envelope("chat.completion.chunk", choice, usage).to_string()
    };
    let text = weir_sim::prose(2 * tokens as u64);
    let words = text.split_inclusive(' ').take(tokens);
    let events = words.map(|word| chunk(json!({ "content": word }), Value::Null, Value::Null));
    let last = [chunk(json!({}), "stop".into(), usage(tokens)), "[DONE]".into()];
    let frames = events.chain(last).map(|event| format!("data: {event}\n\n").into());
    head("text/event-stream").map(|()| frames.collect())
}

fn envelope(object: &str, choice: Value, usage: Value) -> Value {
    json!({
        "id": "chatcmpl-0123456789abcdefghijklmnopqrs",
        "object": object,
        "created": 1_760_000_000,
        "model": "gpt-4.1-mini-2025-04-14",
        "choices": [choice],
        "usage": usage,
    })
}

fn usage(output: usize) -> Value {
    json!({ "prompt_tokens": 210, "completion_tokens": output, "total_tokens": 210 + output })
}

fn head(kind: &'static str) -> Response<()> {
    Response::builder()
        .header(CONTENT_TYPE, HeaderValue::from_static(kind))
        .header(DATE, "Thu, 09 Oct 2025 08:53:20 GMT")
        .header("x-request-id", "req_0123456789abcdef0123456789abcdef")
        .body(())
        .expect("the response is valid")
}
