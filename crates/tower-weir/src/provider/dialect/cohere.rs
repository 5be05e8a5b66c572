//! Cohere's API in both of its versions: chat, generation, embeddings and reranking.
//!
//! A stream of version 2 is server-sent events with a `type` each. `message-end` has the stop reason
//! and the usage, and `[DONE]` follows it. A stream of version 1 is JSON lines, of which the last
//! has `"is_finished": true`.
//!
//! The usage has two counts. `tokens` includes a preamble that Cohere adds and does not charge for,
//! so `billed_units` is the one that is read.
//!
//! Voyage, Jina, vLLM and llama.cpp have copied the call for reranking.

use crate::provider::framing::Framing;
use crate::provider::interface::{
    Counts, Dialect, ErrorContext, ErrorFindings, Event, EventKey, Findings, Operation, Relocation,
    RequestFields, RequestKey, StopReason, Vocabulary,
};
use crate::provider::json::{Object, SearchKey};

/// This API's row in the table.
pub(super) const DIALECTS: &[&dyn Dialect] = &[
    &Cohere::Chat,
    &Cohere::Embed,
    &Cohere::Rerank,
    &Cohere::OldChat,
    &Cohere::Generate,
    &Cohere::Tokenize,
];

/// The keys of generated text, of reasoning, and of the plan, arguments and name of a tool call.
static TEXT_KEYS: [SearchKey; 5] = [
    SearchKey::new(r#""text""#),
    SearchKey::new(r#""thinking""#),
    SearchKey::new(r#""tool_plan""#),
    SearchKey::new(r#""arguments""#),
    SearchKey::new(r#""name""#),
];

/// Vectors stand in a plain list, or in one list for each type of number that was asked for. The
/// first key is that of Amazon's models.
pub(super) static VECTOR_KEYS: [SearchKey; 6] = [
    SearchKey::new(r#""embedding""#),
    SearchKey::new(r#""embeddings""#),
    SearchKey::new(r#""float""#),
    // With no opening quote, these also find `uint8` and `ubinary`.
    SearchKey::new(r#"int8""#),
    SearchKey::new(r#"binary""#),
    SearchKey::new(r#""base64""#),
];

/// Each document that was ranked is named by its place in the request.
pub(super) static RANKING_KEYS: [SearchKey; 1] = [SearchKey::new(r#""index""#)];

/// The key of the tokens that a text was split into.
static TOKEN_KEYS: [SearchKey; 1] = [SearchKey::new(r#""tokens""#)];

static STOP_REASON_KEYS: [SearchKey; 1] = [SearchKey::new(r#""finish_reason""#)];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Cohere {
    Chat,
    /// The chat of version 1, which has one new `message` and a history.
    OldChat,
    Generate,
    Embed,
    Rerank,
    Tokenize,
}

impl Dialect for Cohere {
    fn path_endings(&self) -> &'static [&'static str] {
        match self {
            Self::Chat => &["/v2/chat"],
            Self::OldChat => &["/v1/chat"],
            Self::Generate => &["/v1/generate"],
            Self::Embed => &["/v2/embed", "/v1/embed"],
            Self::Rerank => &["/rerank"],
            Self::Tokenize => &["/v1/tokenize"],
        }
    }

    fn operation(&self) -> Operation {
        match self {
            Self::Chat | Self::OldChat => Operation::Chat,
            Self::Generate => Operation::TextCompletion,
            Self::Embed => Operation::Embeddings,
            Self::Rerank => Operation::Rerank,
            Self::Tokenize => Operation::CountTokens,
        }
    }

    fn own_vocabulary(&self) -> Option<&'static Vocabulary> {
        Some(&VOCABULARY)
    }

    fn note_prompt_key(&self, key: &str, fields: &mut RequestFields<'_>) {
        fields.has_own_prompt |= match self {
            Self::Chat => key == "messages",
            Self::OldChat => key == "message",
            Self::Generate => key == "prompt",
            Self::Embed => matches!(key, "texts" | "inputs" | "images"),
            Self::Rerank => key == "documents",
            Self::Tokenize => key == "text",
        };
    }

    /// Many web applications have paths such as `/v1/chat`, but their requests name no model.
    fn owns(&self, fields: &RequestFields<'_>) -> bool {
        fields.has_own_prompt && fields.model.is_set()
    }

    fn framing(&self, is_stream: bool, is_json: bool) -> Framing {
        match self {
            Self::OldChat | Self::Generate if is_stream => Framing::JsonLines,
            _ => Framing::usual(is_stream, is_json),
        }
    }

    fn text_keys(&self, _is_document: bool) -> &'static [SearchKey] {
        if self.operation().generates() { &TEXT_KEYS } else { &[] }
    }

    fn other_output_keys(&self) -> &'static [SearchKey] {
        match self {
            Self::Embed => &VECTOR_KEYS,
            Self::Rerank => &RANKING_KEYS,
            Self::Tokenize => &TOKEN_KEYS,
            Self::Chat | Self::OldChat | Self::Generate => &[],
        }
    }

    fn stop_reason_keys(&self) -> &'static [SearchKey] {
        if self.operation().generates() { &STOP_REASON_KEYS } else { &[] }
    }

    fn path_under(&self, to: &Relocation<'_>) -> Option<String> {
        let ending = self.ending_of(to.old_path)?;
        Some(match (self, to.old_version()) {
            (Self::Rerank, Some(version)) => to.base_with_version(version) + ending,
            (Self::Rerank, None) => format!("{}{ending}", to.base),
            // The versions take different bodies, so the request's wins over that of the base.
            _ => format!("{}{ending}", to.base_without_version()),
        })
    }
}

/// The names that Cohere has beyond those of OpenAI's APIs.
static VOCABULARY: Vocabulary = Vocabulary {
    request_key: |key| (key == "text").then_some(RequestKey::Prompt).or_else(|| request_key(key)),
    event_keys: &[TYPE, IS_FINISHED, USAGE, META],
    read_fields,
    read_kind,
    stop_reason,
    read_usage,
    read_error,
    ..Vocabulary::EMPTY
};

pub(super) fn request_key(key: &str) -> Option<RequestKey> {
    Some(match key {
        "message" | "preamble" | "chat_history" | "tool_results" => RequestKey::Prompt,
        "query" | "documents" | "texts" | "inputs" | "images" => RequestKey::Prompt,
        "num_generations" => RequestKey::Choices,
        "conversation_id" => RequestKey::State,
        "connectors" => RequestKey::Search,
        _ => return None,
    })
}

/// An event of version 2 has its type before its content.
const TYPE: EventKey = EventKey::near_start("type");
/// Every event of version 1 has this.
const IS_FINISHED: EventKey = EventKey::near_either_end("is_finished");
/// A chat of version 2 has its usage here.
const USAGE: EventKey = EventKey::near_end("usage");
/// All other answers have it here.
const META: EventKey = EventKey::near_end("meta");

/// A stream's usage is under `delta` or `response`, which the shared vocabularies look into.
fn read_fields<'a>(event: &Event<'a>, findings: &mut Findings<'a>) {
    findings.usage = event.get(USAGE).or(event.get(META));
}

/// How the types of events begin.
const EVENT_TYPES: &[&str] = &["message-", "content-", "tool-", "citation-", "debug"];

fn read_kind<'a>(event: &Event<'a>, findings: &mut Findings<'a>) {
    let is_finished = event.get(IS_FINISHED);
    findings.is_known |= is_finished.is_set() || event.get(TYPE).starts_with_any(EVENT_TYPES);
    findings.is_terminal |= is_finished.is_true();
}

/// The other reasons are a filter's, or say that the prompt was too long.
pub(super) fn stop_reason(reason: &[u8]) -> Option<StopReason> {
    match reason {
        b"COMPLETE" | b"STOP_SEQUENCE" | b"MAX_TOKENS" | b"TOOL_CALL" => Some(StopReason::Finished),
        b"ERROR" | b"TIMEOUT" => Some(StopReason::Failed),
        _ => None,
    }
}

fn read_usage(usage: &Object<'_>) -> Counts {
    let billed = usage.object("billed_units");
    Counts {
        input: billed.get("input_tokens").count(),
        output: billed.get("output_tokens").count(),
        // `cached_tokens` is a part of `tokens`, most of it the preamble, and lowers no bill.
        cached_within_input: usage.get("billed_units").is_set().then_some(0),
        other_beside_input: billed.get("image_tokens").count(),
        image_input: billed.get("image_tokens").count(),
        searches: billed.get("search_units").count(),
        ..Counts::default()
    }
}

/// A trial key has a quota of calls for a month, which only the message tells from that of a minute.
fn read_error<'a>(error: &Object<'a>, _context: &ErrorContext, findings: &mut ErrorFindings<'a>) {
    let message = error.get("message").text().unwrap_or_default();
    findings.is_quota_spent |= message.contains("API calls / month");
}
