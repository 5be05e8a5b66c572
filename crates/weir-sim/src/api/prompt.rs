//! What the simulator needs to know of a prompt: its size, its prefixes and its last message.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::Value;

use crate::count_tokens;

/// What OpenAI charges for a large square image. Every part that holds no text costs this.
const MEDIA_TOKENS: u64 = 765;

#[derive(Default)]
pub(crate) struct Prompt {
    /// One for each message, the shortest first.
    pub(crate) prefixes: Vec<Prefix>,
    /// The text of the last message, or of the tool results in it.
    pub(crate) last_text: String,
}

/// A prompt up to the end of one of its messages.
#[derive(Clone, Copy)]
pub(crate) struct Prefix {
    pub(crate) digest: u64,
    pub(crate) tokens: u64,
}

impl Prompt {
    /// Each model has a cache of its own, and tools stand before the messages, so both begin
    /// every digest.
    pub(super) fn new(model: &str, tools: Option<&str>, messages: &[Value]) -> Self {
        let mut hasher = DefaultHasher::new();
        model.hash(&mut hasher);
        tools.hash(&mut hasher);
        let mut prompt = Self::default();
        let mut tokens = 0;
        for message in messages {
            hash(message, &mut hasher);
            prompt.last_text.clear();
            visit(content_of(message), &mut |text| {
                tokens += text.map_or(MEDIA_TOKENS, count_tokens);
                prompt.last_text += text.unwrap_or_default();
            });
            prompt.prefixes.push(Prefix { digest: hasher.finish(), tokens });
        }
        prompt
    }

    pub(super) fn tokens(&self) -> u64 {
        self.prefixes.last().map_or(0, |prefix| prefix.tokens)
    }

    /// Scales every prefix, so that the whole has the size that the request states.
    pub(super) fn resize(&mut self, stated: u64) {
        let counted = self.tokens().max(1);
        for prefix in &mut self.prefixes {
            prefix.tokens = prefix.tokens * stated / counted;
        }
    }
}

/// Responses keeps a tool's result in `output`.
fn content_of(message: &Value) -> &Value {
    message.get("content").unwrap_or(&message["output"])
}

/// Calls `each` with every text in a message's content, and with `None` for every other part.
fn visit(content: &Value, each: &mut impl FnMut(Option<&str>)) {
    match content {
        Value::String(text) => each(Some(text)),
        Value::Array(parts) => {
            for part in parts {
                match part["type"].as_str() {
                    Some("tool_result") => visit(&part["content"], each),
                    Some("tool_use") => each(Some(&part["input"].to_string())),
                    _ => each(part["text"].as_str()),
                }
            }
        }
        _ => {}
    }
}

/// Leaves out `cache_control`, which callers move to the newest message at every turn.
fn hash(value: &Value, hasher: &mut DefaultHasher) {
    match value {
        Value::Object(fields) => {
            for (name, value) in fields.iter().filter(|(name, _)| *name != "cache_control") {
                name.hash(hasher);
                hash(value, hasher);
            }
        }
        Value::Array(items) => items.iter().for_each(|item| hash(item, hasher)),
        scalar => scalar.hash(hasher),
    }
}
