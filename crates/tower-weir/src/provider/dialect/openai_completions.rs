//! OpenAI's older completions, which continue a plain text.
//!
//! Streams, usage and errors are those of chat completions. Only the request and the place of the
//! generated text differ.

use super::openai_chat;
use crate::provider::interface::{Dialect, Operation, RequestFields, RequestKey, Vocabulary};
use crate::provider::json::SearchKey;

/// This API's row in the table.
pub(super) const DIALECTS: &[&dyn Dialect] = &[&Completions];

/// A choice has nothing but its text.
static TEXT_KEYS: [SearchKey; 1] = [SearchKey::new(r#""text""#)];

#[derive(Debug)]
struct Completions;

impl Dialect for Completions {
    fn path_endings(&self) -> &'static [&'static str] {
        &["/completions"]
    }

    fn operation(&self) -> Operation {
        Operation::TextCompletion
    }

    fn note_prompt_key(&self, key: &str, fields: &mut RequestFields<'_>) {
        fields.has_own_prompt |= key == "prompt";
    }

    fn text_keys(&self, _is_document: bool) -> &'static [SearchKey] {
        &TEXT_KEYS
    }

    fn streams_usage_only_if_asked(&self) -> bool {
        true
    }

    fn stop_reason_keys(&self) -> &'static [SearchKey] {
        &openai_chat::STOP_REASON_KEYS
    }
}

/// The names that completions have beyond those of chat.
pub(super) static VOCABULARY: Vocabulary = Vocabulary { request_key, ..Vocabulary::EMPTY };

fn request_key(key: &str) -> Option<RequestKey> {
    Some(match key {
        "prompt" | "suffix" => RequestKey::Prompt,
        // All of these choices are generated and paid for, though only `n` are returned.
        "best_of" => RequestKey::Choices,
        _ => return None,
    })
}
