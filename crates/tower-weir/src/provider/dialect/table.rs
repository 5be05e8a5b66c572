//! The table of the built-in APIs.

#[cfg(test)]
use super::made_up;
use super::{
    anthropic_messages, bedrock_converse, bedrock_invoke, cohere, gemini, ollama, openai_chat,
    openai_completions, openai_embeddings, openai_responses, vertex_embeddings,
};
use crate::provider::interface::{Dialect, Vocabulary};

/// One row for each API, with its kinds of call.
///
/// The first dialect that has a path is the path's. So `/chat/completions` must come
/// before `/completions`, and the most used come first.
const APIS: &[&[&dyn Dialect]] = &[
    openai_chat::DIALECTS,
    anthropic_messages::DIALECTS,
    openai_responses::DIALECTS,
    openai_embeddings::DIALECTS,
    openai_completions::DIALECTS,
    gemini::DIALECTS,
    bedrock_converse::DIALECTS,
    bedrock_invoke::DIALECTS,
    ollama::DIALECTS,
    cohere::DIALECTS,
    vertex_embeddings::DIALECTS,
    #[cfg(test)]
    made_up::DIALECTS,
];

/// The vocabularies that every call is read with, since compatible servers mix their names.
///
/// Where two of them find the same thing, the earlier one counts. Chat is first because a server
/// that mixes names is nearly always imitating it.
pub(super) static SHARED: &[&Vocabulary] = &[
    &openai_chat::VOCABULARY,
    &openai_responses::VOCABULARY,
    &anthropic_messages::VOCABULARY,
    &gemini::VOCABULARY,
    &ollama::VOCABULARY,
    &openai_completions::VOCABULARY,
];

/// Every built-in dialect, in the table's order.
pub(crate) fn dialects() -> impl Iterator<Item = &'static dyn Dialect> {
    APIS.iter().flat_map(|dialects| dialects.iter().copied())
}

/// The dialect that `path` suggests.
pub(super) fn dialect_of(path: &str) -> Option<&'static dyn Dialect> {
    dialects().find(|dialect| dialect.has_path(path))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::provider::interface::{Event, Vocabularies};

    /// What some dialects need before their endings.
    const STARTS: &[&str] = &[
        "",
        "/model/m",
        "/model/embed",
        "/model/rerank",
        "/publishers/anthropic/models/m",
        "/publishers/google/models/embedding",
    ];

    fn vocabularies(dialect: &dyn Dialect) -> Vocabularies {
        Vocabularies { own: dialect.own_vocabulary(), shared: SHARED }
    }

    #[test]
    fn no_dialect_is_hidden_by_an_earlier_one() {
        for dialect in dialects() {
            for ending in dialect.path_endings() {
                let mut paths = STARTS.iter().map(|start| format!("{start}{ending}"));
                let is_found = paths.any(|path| {
                    dialect_of(&path).is_some_and(|it| format!("{it:?}") == format!("{dialect:?}"))
                });
                assert!(is_found, "{ending}");
            }
        }
    }

    #[test]
    fn an_event_has_room_for_every_declared_key() {
        for dialect in dialects() {
            let names: BTreeSet<_> =
                vocabularies(dialect).event_keys().map(|key| key.name).collect();
            assert!(names.len() <= Event::MAX_KEYS, "{dialect:?}");
        }
    }

    #[test]
    fn every_nested_key_is_an_event_key() {
        for vocabulary in dialects().flat_map(|dialect| vocabularies(dialect).iter()) {
            for nested in vocabulary.nested_keys {
                let is_kept = vocabulary.event_keys.iter().any(|key| key.name == nested.name);
                assert!(is_kept, "{}", nested.name);
            }
        }
    }
}
