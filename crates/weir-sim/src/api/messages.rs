//! Anthropic's Messages, plain and streamed.

use std::collections::VecDeque;

use http::StatusCode;
use serde_json::{Value, json};

use super::answer::{Answer, Block, Stop};
use super::wire::Event;

pub(super) fn error(status: StatusCode, message: &str) -> Value {
    let kind = match status.as_u16() {
        401 => "authentication_error",
        402 => "billing_error",
        403 => "permission_error",
        404 => "not_found_error",
        413 => "request_too_large",
        429 => "rate_limit_error",
        503 | 529 => "overloaded_error",
        500.. => "api_error",
        _ => "invalid_request_error",
    };
    json!({ "type": "error", "error": { "type": kind, "message": message } })
}

pub(super) fn overloaded() -> Value {
    error(StatusCode::SERVICE_UNAVAILABLE, "Overloaded")
}

pub(super) fn whole(answer: &Answer) -> Value {
    let blocks = answer.blocks();
    let blocks = blocks.iter().map(|block| content(answer, block, &answer.text_of(block)));
    let mut message = empty_message(answer);
    message["content"] = blocks.collect();
    message["stop_reason"] = stop_reason(answer).into();
    message["usage"]["output_tokens"] = answer.size.output.into();
    message
}

pub(super) fn opening(answer: &Answer) -> Event {
    Event::named(&json!({ "type": "message_start", "message": empty_message(answer) }))
}

pub(super) fn token(answer: &Answer, index: u64, events: &mut VecDeque<Event>) {
    let token = answer.token(index);
    let mut send = |mut event: Value| {
        event["index"] = token.block.index.into();
        events.push_back(Event::named(&event));
    };
    if token.opens_block {
        let block = content(answer, &token.block, "");
        send(json!({ "type": "content_block_start", "content_block": block }));
    }
    let delta = match token.block.tool {
        Some(_) => json!({ "type": "input_json_delta", "partial_json": token.text }),
        None => json!({ "type": "text_delta", "text": token.text }),
    };
    send(json!({ "type": "content_block_delta", "delta": delta }));
    if token.closes_block {
        send(json!({ "type": "content_block_stop" }));
    }
}

pub(super) fn closing(answer: &Answer, events: &mut VecDeque<Event>) {
    let delta = json!({
        "type": "message_delta",
        "delta": { "stop_reason": stop_reason(answer), "stop_sequence": null },
        "usage": { "output_tokens": answer.size.output },
    });
    events.push_back(Event::named(&delta).stating_usage());
    events.push_back(Event::named(&json!({ "type": "message_stop" })));
}

fn empty_message(answer: &Answer) -> Value {
    let cached = answer.cached.unwrap_or(0);
    json!({
        "id": format!("msg_{}", answer.number),
        "type": "message",
        "role": "assistant",
        "model": *answer.model,
        "content": [],
        "stop_reason": null,
        "stop_sequence": null,
        "usage": {
            // Unlike OpenAI, Anthropic counts cached tokens beside the input, and not within it.
            "input_tokens": answer.size.input - cached,
            "cache_read_input_tokens": cached,
            "cache_creation_input_tokens": 0,
            "output_tokens": 0,
        },
    })
}

fn content(answer: &Answer, block: &Block<'_>, text: &str) -> Value {
    let Some(name) = block.tool else { return json!({ "type": "text", "text": text }) };
    // Arguments that have not begun, or that the cap cut short, are no JSON.
    let input = serde_json::from_str(text).unwrap_or_else(|_| json!({}));
    json!({ "type": "tool_use", "id": answer.id_of("toolu", block), "name": name, "input": input })
}

fn stop_reason(answer: &Answer) -> &'static str {
    match answer.stop() {
        Stop::Finished => "end_turn",
        Stop::Cap => "max_tokens",
        Stop::ToolCall => "tool_use",
    }
}
