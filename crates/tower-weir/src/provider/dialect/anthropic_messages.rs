//! Anthropic's Messages, and the call that counts the tokens of one.
//!
//! A stream is server-sent events with a `type` each. `message_start` has the input's usage under
//! `message`, `message_delta` has the stop reason and the final usage, and `message_stop` ends it.
//! Unlike OpenAI's, the count of input leaves out what was read from the prompt cache or written
//! to it. It also leaves out compactions and the turns of an advisor, which only `iterations` has.

use http::header::AUTHORIZATION;
use http::{HeaderMap, Uri};

use super::openai_chat;
use crate::provider::bill::{Billing, Pass};
use crate::provider::interface::{
    Counts, Dialect, ErrorCode, ErrorContext, ErrorFindings, Estimate, Event, EventKey, Findings,
    KeyHeader, Operation, PartKey, Relocation, RequestFields, RequestKey, ToolKind, Vocabularies,
    Vocabulary,
};
use crate::provider::json::{Object, SearchKey, bounded};
use crate::provider::judgement::Problem;

/// This API's row in the table.
pub(super) const DIALECTS: &[&dyn Dialect] = &[&Messages, &CountTokens];

/// The header in which Anthropic takes a key.
pub(crate) const KEY_HEADER: &str = "x-api-key";

/// The keys of generated text, of a tool's arguments, of reasoning and of a tool's name.
static TEXT_KEYS: [SearchKey; 4] = [
    SearchKey::new(r#""text""#),
    SearchKey::new(r#""partial_json""#),
    SearchKey::new(r#""thinking""#),
    SearchKey::new(r#""name""#),
];

/// The key of the count that a call for one gets.
static COUNT_KEYS: [SearchKey; 1] = [SearchKey::new(r#""input_tokens""#)];

#[derive(Debug)]
struct Messages;

impl Dialect for Messages {
    fn path_endings(&self) -> &'static [&'static str] {
        &["/messages"]
    }

    fn operation(&self) -> Operation {
        Operation::Chat
    }

    fn note_prompt_key(&self, key: &str, fields: &mut RequestFields<'_>) {
        fields.has_own_prompt |= key == "messages";
    }

    /// Services that send mail or chat messages have the same path and key, but name no model.
    fn owns(&self, fields: &RequestFields<'_>) -> bool {
        fields.has_own_prompt && fields.model.is_set()
    }

    fn text_keys(&self, _is_document: bool) -> &'static [SearchKey] {
        &TEXT_KEYS
    }

    fn path_under(&self, to: &Relocation<'_>) -> Option<String> {
        Some(to.base_with_version("v1") + self.ending_of(to.old_path)?)
    }

    fn own_key_header(&self) -> Option<&'static str> {
        Some(KEY_HEADER)
    }

    /// Both ways are in use, so the caller's SDK decides.
    fn key_header(&self, _uri: &Uri, headers: &HeaderMap) -> KeyHeader {
        if headers.contains_key(AUTHORIZATION) {
            KeyHeader::Bearer
        } else {
            KeyHeader::Bare(KEY_HEADER)
        }
    }

    fn impersonal_headers(&self) -> &'static [&'static str] {
        &["anthropic-beta", "anthropic-version"]
    }

    fn impersonal_parameters(&self) -> &'static [&'static str] {
        &["beta"]
    }
}

#[derive(Debug)]
struct CountTokens;

impl Dialect for CountTokens {
    fn path_endings(&self) -> &'static [&'static str] {
        &["/messages/count_tokens"]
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
}

/// The names that Messages have beyond those of OpenAI's APIs.
pub(super) static VOCABULARY: Vocabulary = Vocabulary {
    request_key,
    part_key,
    tool_kind,
    event_keys: &[TYPE, STOP_REASON, MESSAGE, DELTA],
    nested_keys: &[MESSAGE, DELTA],
    read_fields,
    read_kind,
    read_usage,
    read_billing,
    error_codes: ERROR_CODES,
    read_error,
    ..Vocabulary::EMPTY
};

fn request_key(key: &str) -> Option<RequestKey> {
    Some(match key {
        "system" => RequestKey::Prompt,
        "container" | "thread" | "mcp_servers" | "fallback_credit_token" => RequestKey::State,
        _ => return None,
    })
}

fn part_key(key: &str) -> Option<PartKey> {
    Some(match key {
        "source" => PartKey::Source,
        "url" => PartKey::Url,
        // A source has an image or a PDF here in base64, and a plain document as text.
        "data" => PartKey::Data,
        "cache_control" | "media_type" | "signature" => PartKey::Ignored,
        _ => return None,
    })
}

/// The date of a tool's version follows its name.
fn tool_kind(name: &str) -> Option<ToolKind> {
    match name.trim_end_matches(|c: char| c.is_ascii_digit()).strip_suffix('_').unwrap_or(name) {
        // Anthropic defines these, but it is the caller that runs them.
        "bash" | "text_editor" | "computer" | "memory" => Some(ToolKind::Own),
        "web_search" | "web_fetch" => Some(ToolKind::Searches),
        _ => None,
    }
}

/// An event starts with its type, and each block of its content has a type too.
const TYPE: EventKey = EventKey::near_start("type");
/// It stands in a plain answer, and in the delta of `message_delta`.
const STOP_REASON: EventKey = EventKey::if_whole("stop_reason");
/// The message so far, in `message_start`.
const MESSAGE: EventKey = EventKey::if_whole("message");
/// What has changed in the message, in `message_delta`.
const DELTA: EventKey = EventKey::if_whole("delta");

fn read_fields<'a>(event: &Event<'a>, findings: &mut Findings<'a>) {
    findings.has_stop_reason |= event.get(STOP_REASON).has_substance();
    findings.is_withheld |= event.get(STOP_REASON).unescaped_text() == Some("refusal");
}

fn read_kind<'a>(event: &Event<'a>, findings: &mut Findings<'a>) {
    let kind = event.get(TYPE);
    findings.is_known |= kind.starts_with_any(&["message_", "content_block_", "ping"]);
    findings.is_terminal |= kind.text().is_some_and(|kind| kind == "message_stop");
}

/// `input_tokens` and `output_tokens` are read by the vocabulary of Responses.
fn read_usage(usage: &Object<'_>) -> Counts {
    let reasoning = usage.object("output_tokens_details").get("thinking_tokens");
    let lifetimes = usage.object("cache_creation");
    let writes = usage.get("cache_creation_input_tokens").count();
    let mut counts = Counts {
        reasoning_within_output: reasoning.count(),
        cache_write_1h: lifetimes.get("ephemeral_1h_input_tokens").count(),
        searches: usage.object("server_tool_use").get("web_search_requests").count(),
        ..Counts::default()
    };
    let reads = usage.get("cache_read_input_tokens").count();
    if openai_chat::counts_all_input(usage) {
        counts.cached_within_input = reads;
        counts.cache_write_within_input = writes;
    } else {
        counts.cached_beside_input = reads;
        counts.cache_write_beside_input = writes;
    }
    counts
}

fn read_billing(usage: &Object<'_>, vocabularies: Vocabularies, billing: &mut Billing) {
    billing.note_tier(usage.get("service_tier").unescaped_text());
    // Fast mode has prices of its own, as a tier has.
    billing.note_tier(usage.get("speed").unescaped_text().filter(|&speed| speed == "fast"));
    if let Some(region) = usage.get("inference_geo").unescaped_text() {
        let is_confined = !matches!(region, "" | "global" | "not_available");
        billing.region = is_confined.then(|| bounded(region).into());
    }
    billing.passes = passes(usage, vocabularies);
}

/// The passes in `iterations`, unless the top level of `usage` says as much.
fn passes(usage: &Object<'_>, vocabularies: Vocabularies) -> Vec<Pass> {
    let pass_of = |usage: &Object<'_>| Pass {
        model: usage.get("model").text().map(|model| bounded(&model).into()),
        usage: vocabularies.read_usage(usage).usage(Estimate::default(), true),
    };
    let mut passes = Vec::new();
    let mut has_answer = false;
    for iteration in usage.objects("iterations") {
        has_answer |= iteration.get("type").starts_with_any(&["message", "fallback_message"]);
        passes.push(pass_of(&iteration));
    }
    if !passes.is_empty() && !has_answer {
        passes.push(pass_of(usage));
    }
    if let [Pass { model: None, .. }] = passes[..] {
        passes.clear();
    }
    passes
}

/// The codes that say more than a status does, or that come behind a 200 where there is none.
const ERROR_CODES: &[ErrorCode] = &[
    ErrorCode::exhausted("billing_error"),
    ErrorCode::exhausted("enforced_spend_limit_reached"),
    ErrorCode::exhausted("contract_spend_limit_reached"),
    ErrorCode::exhausted("linked_organization_spend_limit_reached"),
    ErrorCode::throttled("rate_limit_error"),
    ErrorCode::bad_credential("authentication_error"),
    ErrorCode::forbidden("permission_error"),
    ErrorCode::caller_error("not_found_error"),
    ErrorCode::outage("api_error"),
    ErrorCode::outage("overloaded_error"),
    ErrorCode::outage("timeout_error"),
];

/// How the messages begin that tell of an empty account or a spending limit, in an error that is
/// otherwise like a bad request's. Only the start counts, since a message may quote the request.
const EMPTY_ACCOUNT_MESSAGES: &[&str] = &[
    "Your credit balance is too low",
    "You have reached your specified API usage limit",
    "You have reached your specified workspace API usage limit",
];

/// The error's `type` is read by the vocabulary of chat.
fn read_error<'a>(error: &Object<'a>, _context: &ErrorContext, findings: &mut ErrorFindings<'a>) {
    findings.note_code(error.object("details").get("error_code"));
    if error.get("message").starts_with_any(EMPTY_ACCOUNT_MESSAGES) {
        findings.problem = Some(Problem::EmptyAccount);
    }
}
