//! OpenAI's chat completions, plain and streamed.
//!
//! The JSON is written as text, since benchmarks stream millions of these chunks.

use std::collections::VecDeque;

use http::StatusCode;
use serde_json::{Value, json};

use super::answer::{Answer, Block, Stop};
use super::wire::Event;
use crate::Tokens;

pub(super) const SERVER_ERROR: &str = r#"{"error":{"message":"The server had an error while processing your request.","type":"server_error","param":null,"code":null}}"#;

pub(super) fn error(status: StatusCode, kind: &str, message: &str) -> String {
    let code = json!((status == StatusCode::TOO_MANY_REQUESTS).then_some("rate_limit_exceeded"));
    let message = json!(message);
    format!(r#"{{"error":{{"message":{message},"type":"{kind}","param":null,"code":{code}}}}}"#)
}

pub(super) fn whole(answer: &Answer) -> String {
    let mut text = String::new();
    let mut tool_calls = Vec::new();
    for block in answer.blocks() {
        match block.tool {
            Some(_) => tool_calls.push(tool_call(answer, &block, &answer.text_of(&block))),
            None => text += &answer.text_of(&block),
        }
    }
    let content = if tool_calls.is_empty() {
        format!(r#""content":{}"#, json!(text))
    } else {
        let text = json!((!text.is_empty()).then_some(text));
        format!(r#""content":{text},"tool_calls":{}"#, json!(tool_calls))
    };
    let message = format!(r#""message":{{"role":"assistant",{content}}}"#);
    let choice = format!(r#"{{"index":0,{message},"finish_reason":{}}}"#, finish_reason(answer));
    document(answer, "chat.completion", &format!(r#""choices":[{choice}],{}"#, usage(answer)))
}

pub(super) fn opening(answer: &Answer) -> Event {
    delta(answer, r#""role":"assistant","content":"""#, "null")
}

pub(super) fn token(answer: &Answer, index: u64) -> Event {
    let token = answer.token(index);
    if token.block.tool.is_none() {
        return delta(answer, &format!(r#""content":{}"#, json!(token.text)), "null");
    }
    let mut call = if token.opens_block {
        tool_call(answer, &token.block, &token.text)
    } else {
        json!({ "function": { "arguments": token.text } })
    };
    let earlier = &answer.blocks()[..token.block.index];
    call["index"] = earlier.iter().filter(|block| block.tool.is_some()).count().into();
    delta(answer, &format!(r#""tool_calls":[{call}]"#), "null")
}

pub(super) fn closing(answer: &Answer, with_usage: bool, events: &mut VecDeque<Event>) {
    events.push_back(delta(answer, "", finish_reason(answer)));
    if with_usage {
        let fields = format!(r#""choices":[],{}"#, usage(answer));
        events.push_back(chunk(answer, &fields).stating_usage());
    }
    events.push_back(Event::data("[DONE]"));
}

fn tool_call(answer: &Answer, block: &Block<'_>, arguments: &str) -> Value {
    json!({
        "id": answer.id_of("call", block),
        "type": "function",
        "function": { "name": block.tool, "arguments": arguments },
    })
}

/// As JSON, with its quotes.
fn finish_reason(answer: &Answer) -> &'static str {
    match answer.stop() {
        Stop::Finished => r#""stop""#,
        Stop::Cap => r#""length""#,
        Stop::ToolCall => r#""tool_calls""#,
    }
}

fn delta(answer: &Answer, delta: &str, finish_reason: &str) -> Event {
    let choice = format!(r#"{{"index":0,"delta":{{{delta}}},"finish_reason":{finish_reason}}}"#);
    chunk(answer, &format!(r#""choices":[{choice}],"usage":null"#))
}

fn chunk(answer: &Answer, fields: &str) -> Event {
    Event::data(&document(answer, "chat.completion.chunk", fields))
}

fn document(answer: &Answer, object: &str, fields: &str) -> String {
    let Answer { number, quoted_model: model, .. } = answer;
    format!(
        r#"{{"id":"chatcmpl-{number}","created":0,"model":{model},"object":"{object}",{fields}}}"#
    )
}

fn usage(answer: &Answer) -> String {
    let Tokens { input, output } = answer.size;
    let total = answer.size.total();
    let details = |cached| format!(r#","prompt_tokens_details":{{"cached_tokens":{cached}}}"#);
    let details = answer.cached.map(details).unwrap_or_default();
    format!(
        r#""usage":{{"prompt_tokens":{input},"completion_tokens":{output},"total_tokens":{total}{details}}}"#
    )
}
