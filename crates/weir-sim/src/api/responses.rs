//! OpenAI's Responses, plain and streamed. No response is stored.

use std::collections::VecDeque;

use serde_json::{Value, json};

use super::answer::{Answer, Block};
use super::wire::Event;

pub(super) fn whole(answer: &Answer) -> Value {
    let mut response = empty_response(answer);
    response["output"] = answer.blocks().iter().map(|block| finished_item(answer, block)).collect();
    response["usage"] = json!({
        "input_tokens": answer.size.input,
        "input_tokens_details": { "cached_tokens": answer.cached.unwrap_or(0) },
        "output_tokens": answer.size.output,
        "output_tokens_details": { "reasoning_tokens": 0 },
        "total_tokens": answer.size.total(),
    });
    if answer.reached_cap {
        response["status"] = "incomplete".into();
        response["incomplete_details"] = json!({ "reason": "max_output_tokens" });
    } else {
        response["status"] = "completed".into();
    }
    response
}

pub(super) fn opening(answer: &Answer) -> Event {
    event(0, json!({ "type": "response.created", "response": empty_response(answer) }))
}

pub(super) fn token(answer: &Answer, index: u64, events: &mut VecDeque<Event>) {
    let token = answer.token(index);
    let block = &token.block;
    let mut sequence = events_before(answer, index);
    let mut send = |kind: &str, mut data: Value| {
        data["type"] = format!("response.{kind}").into();
        data["output_index"] = block.index.into();
        if data.get("item").is_none() {
            data["item_id"] = item_id(answer, block).into();
            if block.tool.is_none() {
                data["content_index"] = 0.into();
            }
        }
        events.push_back(event(sequence, data));
        sequence += 1;
    };

    if token.opens_block {
        send("output_item.added", json!({ "item": empty_item(answer, block) }));
        if block.tool.is_none() {
            send("content_part.added", json!({ "part": text_part("") }));
        }
    }
    match block.tool {
        Some(_) => send("function_call_arguments.delta", json!({ "delta": token.text })),
        None => send("output_text.delta", json!({ "delta": token.text, "logprobs": [] })),
    }
    if token.closes_block {
        let text = answer.text_of(block);
        if let Some(name) = block.tool {
            send("function_call_arguments.done", json!({ "name": name, "arguments": text }));
        } else {
            send("output_text.done", json!({ "text": text, "logprobs": [] }));
            send("content_part.done", json!({ "part": text_part(&text) }));
        }
        send("output_item.done", json!({ "item": finished_item(answer, block) }));
    }
}

pub(super) fn closing(answer: &Answer) -> Event {
    let kind = if answer.reached_cap { "response.incomplete" } else { "response.completed" };
    let data = json!({ "type": kind, "response": whole(answer) });
    event(events_before(answer, answer.size.output), data).stating_usage()
}

pub(super) fn failure(answer: &Answer) -> Event {
    let mut response = empty_response(answer);
    response["status"] = "failed".into();
    response["error"] = json!({ "code": "server_error", "message": "The server had an error." });
    let data = json!({ "type": "response.failed", "response": response });
    event(events_before(answer, answer.size.output), data)
}

fn event(sequence: u64, mut data: Value) -> Event {
    data["sequence_number"] = sequence.into();
    Event::named(&data)
}

/// How many events come before those of the token at `index`.
fn events_before(answer: &Answer, index: u64) -> u64 {
    let around = |block: &Block<'_>| {
        let (opening, closing) = if block.tool.is_some() { (1, 2) } else { (2, 3) };
        opening * u64::from(block.start < index)
            + closing * u64::from(block.start + block.len <= index)
    };
    // The first event is `response.created`.
    1 + index + answer.blocks().iter().map(around).sum::<u64>()
}

fn empty_response(answer: &Answer) -> Value {
    json!({
        "id": format!("resp_{}", answer.number),
        "object": "response",
        "created_at": 0,
        "model": *answer.model,
        "status": "in_progress",
        "error": null,
        "incomplete_details": null,
        "output": [],
        "parallel_tool_calls": true,
        "tool_choice": "auto",
        "tools": [],
        "usage": null,
    })
}

fn item_id(answer: &Answer, block: &Block<'_>) -> String {
    answer.id_of(if block.tool.is_some() { "fc" } else { "msg" }, block)
}

fn empty_item(answer: &Answer, block: &Block<'_>) -> Value {
    let mut item = match block.tool {
        Some(name) => {
            let call_id = answer.id_of("call", block);
            json!({ "type": "function_call", "call_id": call_id, "name": name, "arguments": "" })
        }
        None => json!({ "type": "message", "role": "assistant", "content": [] }),
    };
    item["id"] = item_id(answer, block).into();
    item["status"] = "in_progress".into();
    item
}

fn finished_item(answer: &Answer, block: &Block<'_>) -> Value {
    let text = answer.text_of(block);
    let mut item = empty_item(answer, block);
    match block.tool {
        Some(_) => item["arguments"] = text.into(),
        None => item["content"] = json!([text_part(&text)]),
    }
    item["status"] = "completed".into();
    item
}

fn text_part(text: &str) -> Value {
    json!({ "type": "output_text", "text": text, "annotations": [] })
}
