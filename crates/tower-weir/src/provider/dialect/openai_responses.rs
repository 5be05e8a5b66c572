//! OpenAI's Responses, and the calls that compact a conversation and count its tokens.
//!
//! A request may lean on what the provider keeps: an earlier response, a conversation or a stored
//! prompt. A stream is server-sent events with a `type` each. Those that open and close it repeat
//! the whole response under `response`, and the closing one has the usage there.

use super::openai_chat;
use crate::provider::interface::{
    Counts, Dialect, ErrorCode, Event, EventKey, Findings, Operation, PartKey, RequestFields,
    RequestKey, ToolKind, Vocabulary,
};
use crate::provider::json::{Field, Object, SearchKey};

/// This API's row in the table.
pub(super) const DIALECTS: &[&dyn Dialect] = &[&Responses, &Compact, &CountTokens];

/// A plain answer has its text and the arguments of its tool calls.
static DOCUMENT_TEXT_KEYS: [SearchKey; 2] =
    [SearchKey::new(r#""text""#), SearchKey::new(r#""arguments""#)];

/// A stream repeats each text whole after its deltas, so only the deltas count.
static STREAM_TEXT_KEYS: [SearchKey; 1] = [SearchKey::new(r#""delta""#)];

/// Every kind of tool call has the first of these keys, and a generated image has the second.
static OTHER_OUTPUT_KEYS: [SearchKey; 2] =
    [SearchKey::new(r#""call_id""#), SearchKey::new(r#""result""#)];

/// A conversation that has been compacted is encrypted.
static COMPACTED_KEYS: [SearchKey; 1] = [SearchKey::new(r#""encrypted_content""#)];

/// The key of the count that a call for one gets.
static COUNT_KEYS: [SearchKey; 1] = [SearchKey::new(r#""input_tokens""#)];

/// A response and each of its items have an `id`, by which later requests can refer to them.
static REFERENCE_KEYS: [SearchKey; 8] = [
    SearchKey::new(r#""previous_response_id""#),
    SearchKey::new(r#""conversation""#),
    SearchKey::new(r#""container""#),
    SearchKey::new(r#""container_id""#),
    SearchKey::new(r#""encrypted_content""#),
    SearchKey::new(r#""file_id""#),
    SearchKey::new(r#""vector_store_ids""#),
    SearchKey::new(r#""id""#),
];

#[derive(Debug)]
struct Responses;

impl Dialect for Responses {
    fn path_endings(&self) -> &'static [&'static str] {
        &["/responses"]
    }

    fn operation(&self) -> Operation {
        Operation::Chat
    }

    fn note_prompt_key(&self, key: &str, fields: &mut RequestFields<'_>) {
        fields.has_own_prompt |= matches!(key, "input" | "prompt");
        // In other APIs this key holds text. Here it names a prompt that the provider keeps.
        if key == "prompt" {
            fields.note_stored_input();
        }
    }

    fn owns(&self, fields: &RequestFields<'_>) -> bool {
        // A call needs no input of its own if it has instructions or continues an earlier one.
        let has_other_input = fields.has_prompt || fields.has_input_elsewhere;
        fields.has_own_prompt || (fields.model.is_set() && has_other_input)
    }

    fn text_keys(&self, is_document: bool) -> &'static [SearchKey] {
        if is_document { &DOCUMENT_TEXT_KEYS } else { &STREAM_TEXT_KEYS }
    }

    fn other_output_keys(&self) -> &'static [SearchKey] {
        &OTHER_OUTPUT_KEYS
    }

    fn read_event<'a>(&self, event: &Event<'a>, findings: &mut Findings<'a>) {
        findings.is_withheld |= openai_chat::has_refusal(event);
        read_tool_calls(event, findings);
    }

    fn reference_keys(&self) -> &'static [SearchKey] {
        &REFERENCE_KEYS
    }
}

/// How the type of each call of a tool ends. Most answers have none, and are searched only once.
static CALL: SearchKey = SearchKey::new(r#"_call""#);
/// The key of the type of an item, and of a search's action.
static ITEM_TYPE: SearchKey = SearchKey::new(r#""type""#);

/// OpenAI's own count of searches, which follows the output. Not every answer has it.
const TOOL_USAGE: EventKey = EventKey::near_end("tool_usage");

/// Counts the tools that the provider ran, which the usage leaves out. The event that closes a
/// stream repeats every item, so its count is the one that stays.
fn read_tool_calls(event: &Event<'_>, findings: &mut Findings<'_>) {
    count_tool_calls(event.bytes(), findings);
    if event.is_clipped() {
        // Calls may be missing with the middle, as they are in a long piece of research.
        let searches = Object::of(event.get(TOOL_USAGE)).object("web_search");
        let stated = searches.get("num_requests").count();
        findings.has_unmetered_tool |= stated.is_none() && findings.counts.searches.is_some();
        findings.counts.searches = findings.counts.searches.max(stated);
    }
}

fn count_tool_calls(event: &[u8], findings: &mut Findings<'_>) {
    if !CALL.occurs_in(event) {
        return;
    }
    let mut calls = 0u64;
    let mut free_actions = 0;
    for kind in ITEM_TYPE.strings(event) {
        match kind {
            b"web_search_call" => calls += 1,
            // Reading a page that a search has found is a call of the same tool, with no fee.
            b"open_page" | b"find" | b"find_in_page" => free_actions += 1,
            b"file_search_call" | b"code_interpreter_call" | b"image_generation_call" => {
                findings.has_unmetered_tool = true;
            }
            _ => {}
        }
    }
    findings.counts.searches = (calls > 0).then(|| calls.saturating_sub(free_actions));
}

/// A model sums a conversation up, which is paid for like any other answer.
#[derive(Debug)]
struct Compact;

impl Dialect for Compact {
    fn path_endings(&self) -> &'static [&'static str] {
        &["/responses/compact"]
    }

    fn operation(&self) -> Operation {
        Operation::Chat
    }

    /// No other API has such a path.
    fn owns(&self, _fields: &RequestFields<'_>) -> bool {
        true
    }

    fn text_keys(&self, _is_document: bool) -> &'static [SearchKey] {
        &DOCUMENT_TEXT_KEYS
    }

    fn other_output_keys(&self) -> &'static [SearchKey] {
        &COMPACTED_KEYS
    }

    fn reference_keys(&self) -> &'static [SearchKey] {
        &REFERENCE_KEYS
    }
}

#[derive(Debug)]
struct CountTokens;

impl Dialect for CountTokens {
    fn path_endings(&self) -> &'static [&'static str] {
        &["/responses/input_tokens"]
    }

    fn operation(&self) -> Operation {
        Operation::CountTokens
    }

    fn other_output_keys(&self) -> &'static [SearchKey] {
        &COUNT_KEYS
    }

    /// No other API has such a path.
    fn owns(&self, _fields: &RequestFields<'_>) -> bool {
        true
    }

    fn reference_keys(&self) -> &'static [SearchKey] {
        &REFERENCE_KEYS
    }
}

/// The names that Responses have beyond those of chat.
pub(super) static VOCABULARY: Vocabulary = Vocabulary {
    request_key,
    part_key,
    reference_types: &["item_reference"],
    read_options,
    tool_kind,
    event_keys: &[TYPE, STATUS, INCOMPLETE_DETAILS, RESPONSE, TOOL_USAGE],
    nested_keys: &[RESPONSE],
    read_fields,
    read_kind,
    read_usage,
    error_codes: ERROR_CODES,
    ..Vocabulary::EMPTY
};

fn request_key(key: &str) -> Option<RequestKey> {
    Some(match key {
        "input" | "instructions" => RequestKey::Prompt,
        "max_output_tokens" => RequestKey::OutputCap,
        "text" => RequestKey::Options,
        "previous_response_id" => RequestKey::StoredInput,
        "conversation" => RequestKey::State,
        "background" => RequestKey::Background,
        _ => return None,
    })
}

fn part_key(key: &str) -> Option<PartKey> {
    Some(match key {
        "file_url" => PartKey::Media,
        // The result of a tool is an image if the tool draws.
        "result" => PartKey::Data,
        "encrypted_content" => PartKey::Sealed,
        // Reasoning that comes back with only these is looked up by its id.
        "summary" | "status" => PartKey::Remark,
        _ => return None,
    })
}

fn read_options(options: &Object<'_>, fields: &mut RequestFields<'_>) {
    fields.note_schema(options.get("format"));
}

fn tool_kind(name: &str) -> Option<ToolKind> {
    Some(match name {
        // OpenAI defines these, but it is the caller that runs them.
        "namespace" | "local_shell" | "apply_patch" | "computer" | "computer_use_preview" => {
            ToolKind::Own
        }
        "file_search" | "collections_search" => ToolKind::SearchesStored,
        // A version may follow these.
        _ if name.starts_with("web_search") || name.starts_with("tool_search") => {
            ToolKind::Searches
        }
        _ => return None,
    })
}

/// The codes that no pattern in the vocabulary of chat covers. All come behind a 200.
const ERROR_CODES: &[ErrorCode] = &[
    ErrorCode::caller_error("image_*"),
    ErrorCode::caller_error("empty_image_file"),
    ErrorCode::caller_error("failed_to_download_image"),
];

/// An event starts with its type.
const TYPE: EventKey = EventKey::near_start("type");
/// A server that sorts its keys puts the type after the response that the event repeats.
const SORTED_TYPE: EventKey = EventKey::near_end("type");
/// The response's status comes before its output, whose items have a status too.
const STATUS: EventKey = EventKey::near_start("status");
/// Says why a response stopped early.
const INCOMPLETE_DETAILS: EventKey = EventKey::if_whole("incomplete_details");
/// The response so far, as an event repeats it.
const RESPONSE: EventKey = EventKey::if_whole("response");

fn read_fields<'a>(event: &Event<'a>, findings: &mut Findings<'a>) {
    match event.get(STATUS).unescaped_text() {
        Some("failed") => findings.fail(Field::default()),
        Some("completed" | "incomplete") => findings.has_stop_reason = true,
        Some("queued" | "in_progress" | "cancelled") => findings.is_unfinished = true,
        _ => {}
    }
    // An answer that reached its cap is as good as it was asked to be. Other reasons are filters.
    let why_incomplete = event.get(INCOMPLETE_DETAILS);
    findings.is_withheld |=
        why_incomplete.has_substance() && !why_incomplete.raw().contains("max_output_tokens");
}

fn read_kind<'a>(event: &Event<'a>, findings: &mut Findings<'a>) {
    let sorted = event.get(SORTED_TYPE);
    let kind = if sorted.starts_with_any(&["response."]) { sorted } else { event.get(TYPE) };
    findings.is_known |= kind.starts_with_any(&["response.", "keepalive"]);
    match &*kind.text().unwrap_or_default() {
        "response.completed" | "response.incomplete" => {
            findings.is_terminal = true;
            findings.has_stop_reason = true;
        }
        "response.failed" => {
            findings.is_terminal = true;
            findings.fail(event.as_field());
        }
        // The error's fields stand in the event itself.
        "error" => findings.fail(event.as_field()),
        _ => {}
    }
}

/// The calls for images and for transcriptions report their usage in these names too.
fn read_usage(usage: &Object<'_>) -> Counts {
    let input_details =
        Object::of(usage.get("input_tokens_details").or(usage.get("input_token_details")));
    let output_details = usage.object("output_tokens_details");
    let searches_at_xai = usage.object("server_side_tool_usage_details").get("web_search_calls");
    Counts {
        input: usage.get("input_tokens").count(),
        output: usage.get("output_tokens").count(),
        cached_within_input: input_details.get("cached_tokens").count(),
        cache_write_within_input: input_details.get("cache_write_tokens").count(),
        reasoning_within_output: output_details.get("reasoning_tokens").count(),
        audio_input: input_details.get("audio_tokens").count(),
        image_input: input_details.get("image_tokens").count(),
        audio_output: output_details.get("audio_tokens").count(),
        image_output: output_details.get("image_tokens").count(),
        searches: searches_at_xai.count(),
        audio_seconds: usage.get("seconds").count(),
        ..Counts::default()
    }
}
