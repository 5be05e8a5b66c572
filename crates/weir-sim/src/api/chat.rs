//! Chat completions, plain and streamed.

use bytes::Bytes;
use http::HeaderMap;
use serde_json::{Value, json};

use super::{Fields, Form, INPUT_HEADER, OUTPUT_HEADER, Work};
use crate::{Tokens, count_tokens};

pub(crate) const ERROR: &str = r#"{"error":{"message":"The server had an error while processing your request.","type":"server_error","param":null,"code":null}}"#;

/// Bounds the memory that one answer can take.
const LONGEST_OUTPUT: u64 = 1_000_000;

const WORDS: [&str; 8] = [" and", " the", " water", " runs", " over", " a", " little", " weir"];

pub(super) fn read(
    fields: &Fields<'_>,
    headers: &HeaderMap,
    default_output: u64,
) -> Result<Work, String> {
    let messages = fields.messages.ok_or("Missing required parameter: 'messages'.")?;
    let input = match stated(headers, INPUT_HEADER)? {
        Some(tokens) => tokens,
        None => count_messages(messages.get()).ok_or("'messages' must be an array.")?,
    };
    let cap = fields.max_completion_tokens.or(fields.max_tokens).map(u64::from);
    let wanted = stated(headers, OUTPUT_HEADER)?.unwrap_or(default_output).min(LONGEST_OUTPUT);
    let usage = fields.stream_options.as_ref().is_some_and(|it| it["include_usage"] == true);
    let form = if fields.stream == Some(true) { Form::Stream { usage } } else { Form::Plain };
    Ok(Work { size: Tokens { input, output: wanted.min(cap.unwrap_or(wanted)) }, cap, form })
}

fn stated(headers: &HeaderMap, name: &str) -> Result<Option<u64>, String> {
    let Some(value) = headers.get(name) else { return Ok(None) };
    match value.to_str().map(str::parse::<u32>) {
        Ok(Ok(tokens)) => Ok(Some(tokens.into())),
        _ => Err(format!("The header {name} must be a number of tokens.")),
    }
}

fn count_messages(messages: &str) -> Option<u64> {
    // What OpenAI charges for a large square image.
    const MEDIA: u64 = 765;
    let count = |message: &Value| match &message["content"] {
        Value::String(text) => count_tokens(text),
        Value::Array(parts) => {
            parts.iter().map(|part| part["text"].as_str().map_or(MEDIA, count_tokens)).sum()
        }
        _ => 0,
    };
    Some(serde_json::from_str::<Vec<Value>>(messages).ok()?.iter().map(count).sum())
}

/// One answer. Its first token is the number of its call.
pub(crate) struct Answer {
    pub(crate) size: Tokens,
    number: u64,
    /// The fields that open every chunk.
    head: String,
    finish_reason: &'static str,
}

impl Answer {
    pub(crate) fn new(number: u64, model: &str, work: &Work) -> Self {
        let head = format!(r#""id":"chatcmpl-{number}","created":0,"model":{}"#, json!(model));
        let finish_reason = if work.cap == Some(work.size.output) { "length" } else { "stop" };
        Self { size: work.size, number, head, finish_reason }
    }

    pub(super) fn whole(&self) -> String {
        let Self { head, finish_reason, .. } = self;
        let mut text = if self.size.output > 0 { self.number.to_string() } else { String::new() };
        text.extend((1..self.size.output).map(word));
        let message = format!(r#""message":{{"role":"assistant","content":"{text}"}}"#);
        let choice = format!(r#"{{"index":0,{message},"finish_reason":"{finish_reason}"}}"#);
        let usage = self.usage_field();
        format!(r#"{{{head},"object":"chat.completion","choices":[{choice}],{usage}}}"#)
    }

    pub(crate) fn opening(&self) -> Bytes {
        self.delta(r#""role":"assistant","content":"""#, "null")
    }

    pub(crate) fn token(&self, index: u64) -> Bytes {
        let text = if index == 0 { &self.number.to_string() } else { word(index) };
        self.delta(&format!(r#""content":"{text}""#), "null")
    }

    pub(crate) fn finish(&self) -> Bytes {
        self.delta("", &format!(r#""{}""#, self.finish_reason))
    }

    pub(crate) fn usage(&self) -> Bytes {
        self.event(&format!(r#""choices":[],{}"#, self.usage_field()))
    }

    fn delta(&self, delta: &str, finish_reason: &str) -> Bytes {
        let choice =
            format!(r#"{{"index":0,"delta":{{{delta}}},"finish_reason":{finish_reason}}}"#);
        self.event(&format!(r#""choices":[{choice}],"usage":null"#))
    }

    fn event(&self, fields: &str) -> Bytes {
        format!("data: {{{},\"object\":\"chat.completion.chunk\",{fields}}}\n\n", self.head).into()
    }

    fn usage_field(&self) -> String {
        let (Tokens { input, output }, total) = (self.size, self.size.total());
        format!(
            r#""usage":{{"prompt_tokens":{input},"completion_tokens":{output},"total_tokens":{total}}}"#
        )
    }
}

fn word(index: u64) -> &'static str {
    WORDS[(index as usize - 1) % WORDS.len()]
}
