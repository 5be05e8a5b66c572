//! Anthropic's Messages, and the call that counts the tokens of one.
//!
//! A stream is server-sent events with a `type` each. `message_start` has the input's usage under
//! `message`, `message_delta` has the stop reason and the final usage, and `message_stop` ends it.
//! Unlike OpenAI's, the count of input leaves out what was read from the prompt cache or written
//! to it. It also leaves out compactions and the turns of an advisor, which only `iterations` has.
//!
//! Three clouds serve this API, and a call can move between them, since only its envelope differs:
//!
//! | Cloud | Path | Model | Version |
//! |---|---|---|---|
//! | Anthropic | `/v1/messages` | in the body | in a header |
//! | Bedrock | `/anthropic/v1/messages` | in the body | in a header |
//! | Vertex AI | `…/publishers/anthropic/models/MODEL:rawPredict` | in the path | in the body |

use std::borrow::Cow;
use std::ops::Range;

use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue, Uri};

use super::{gemini, openai_chat};
use crate::provider::bill::{Billing, Pass};
use crate::provider::interface::{
    Counts, Dialect, ErrorCode, ErrorContext, ErrorFindings, Estimate, Event, EventKey, Findings,
    KeyHeader, ModelInBody, NewPath, Operation, PartKey, Relocation, RequestFields, RequestKey,
    ToolKind, Vocabularies, Vocabulary, decode_segment,
};
use crate::provider::json::edit::{each_field, quoted};
use crate::provider::json::{Field, Object, SearchKey, bounded};
use crate::provider::judgement::Problem;
use crate::provider::{advice, azure, vertex};

/// This API's row in the table. At Vertex AI, the path of a count is like that of a model.
pub(super) const DIALECTS: &[&dyn Dialect] = &[&Messages::CountTokens, &Messages::Create];

/// The header in which Anthropic takes a key.
pub(crate) const KEY_HEADER: &str = "x-api-key";

const VERSION_HEADER: &str = "anthropic-version";
const BETA_HEADER: &str = "anthropic-beta";

/// The name under which Vertex AI has Claude.
const PUBLISHER: &str = "anthropic";

/// The first version of the API. Later ones have the same name on all clouds.
const FIRST_VERSION: &str = "2023-06-01";
/// What Vertex AI calls that version.
const FIRST_VERSION_AT_VERTEX: &str = "vertex-2023-10-16";

/// The keys of generated text, of a tool's arguments, of reasoning and of a tool's name.
static TEXT_KEYS: [SearchKey; 4] = [
    SearchKey::new(r#""text""#),
    SearchKey::new(r#""partial_json""#),
    SearchKey::new(r#""thinking""#),
    SearchKey::new(r#""name""#),
];

/// The key of the count that a call for one gets.
static COUNT_KEYS: [SearchKey; 1] = [SearchKey::new(r#""input_tokens""#)];

/// Thinking has a signature too, but that is not tied to an account.
static REFERENCE_KEYS: [SearchKey; 2] =
    [SearchKey::new(r#""container""#), SearchKey::new(r#""file_id""#)];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Messages {
    Create,
    CountTokens,
}

impl Dialect for Messages {
    fn path_endings(&self) -> &'static [&'static str] {
        match self {
            Self::Create => &["/messages", ":rawPredict", ":streamRawPredict"],
            Self::CountTokens => &["/messages/count_tokens", "/count-tokens:rawPredict"],
        }
    }

    /// At Vertex AI, other makers' models have the same methods and other bodies.
    fn has_path(&self, path: &str) -> bool {
        self.ending_of(path).is_some_and(|ending| !ending.contains(':') || is_at_vertex(path))
    }

    fn operation(&self) -> Operation {
        match self {
            Self::Create => Operation::Chat,
            Self::CountTokens => Operation::CountTokens,
        }
    }

    fn note_prompt_key(&self, key: &str, fields: &mut RequestFields<'_>) {
        fields.has_own_prompt |= key == "messages";
    }

    /// Services that send mail or chat messages have the same path and key, but name no model.
    fn owns(&self, fields: &RequestFields<'_>) -> bool {
        let has_model = fields.model.is_set() || fields.has_model_in_path;
        *self == Self::CountTokens || (fields.has_own_prompt && has_model)
    }

    fn model_in_path(&self, path: &str) -> Option<Range<usize>> {
        match self {
            Self::Create if is_at_vertex(path) => gemini::model_before_method(path),
            _ => azure::deployment_in(path, |ending| self.path_endings().contains(&ending)),
        }
    }

    /// Some SDKs escape the `@` before a model's date.
    fn model_name<'a>(&self, in_path: &'a str) -> Cow<'a, str> {
        decode_segment(in_path)
    }

    fn text_keys(&self, _is_document: bool) -> &'static [SearchKey] {
        if *self == Self::Create { &TEXT_KEYS } else { &[] }
    }

    fn other_output_keys(&self) -> &'static [SearchKey] {
        if *self == Self::CountTokens { &COUNT_KEYS } else { &[] }
    }

    fn path_under(&self, to: &Relocation<'_>) -> Option<String> {
        let Some(base) = to.at_vertex() else {
            let is_bare_bedrock = to.host.is_bedrock() && to.base_without_version().is_empty();
            let base =
                if is_bare_bedrock { "/anthropic/v1".into() } else { to.base_with_version("v1") };
            return Some(base + self.path_endings().first()?);
        };
        let models = base.models_of(PUBLISHER, to.old_path)?;
        let method = match self {
            Self::CountTokens => "count-tokens:rawPredict",
            Self::Create if to.is_stream => "_:streamRawPredict",
            Self::Create => "_:rawPredict",
        };
        Some(self.path_with_model(&format!("{models}/{method}"), to.model))
    }

    /// Google rejects a parameter that it does not know, such as the `beta` of Anthropic's SDKs.
    fn takes_parameter(&self, _name: &str, path: &str) -> bool {
        !is_at_vertex(path)
    }

    fn body_for(&self, to: &NewPath<'_>, body: &[u8], headers: &mut HeaderMap) -> Option<Vec<u8>> {
        match (is_at_vertex(to.old_path), is_at_vertex(to.path)) {
            (false, true) => body_for_vertex(to, body, headers),
            (true, false) => body_from_vertex(to, body, headers),
            _ => ModelInBody::PLAIN.rewrite(body, to),
        }
    }

    fn own_key_header(&self) -> Option<&'static str> {
        Some(KEY_HEADER)
    }

    /// Vertex AI takes only an OAuth token. Elsewhere both ways are in use, so the caller's SDK
    /// decides.
    fn key_header(&self, uri: &Uri, headers: &HeaderMap) -> KeyHeader {
        if is_at_vertex(uri.path()) || headers.contains_key(AUTHORIZATION) {
            KeyHeader::Bearer
        } else {
            KeyHeader::Bare(KEY_HEADER)
        }
    }

    fn impersonal_headers(&self) -> &'static [&'static str] {
        &[BETA_HEADER, VERSION_HEADER]
    }

    fn impersonal_parameters(&self) -> &'static [&'static str] {
        &["beta"]
    }

    fn reference_keys(&self) -> &'static [SearchKey] {
        &REFERENCE_KEYS
    }
}

fn is_at_vertex(path: &str) -> bool {
    // Most paths have no method, and this test costs less than the search.
    path.trim_end_matches('/').ends_with("Predict") && vertex::is_published_by(path, PUBLISHER)
}

/// `body` with the version that stood in a header, and with no model if the path has that.
fn body_for_vertex(to: &NewPath<'_>, body: &[u8], headers: &HeaderMap) -> Option<Vec<u8>> {
    let version = advice::header(headers, VERSION_HEADER).filter(|&it| it != FIRST_VERSION);
    let version = quoted(version.unwrap_or(FIRST_VERSION_AT_VERTEX));
    let mut opening = format!("{{\"anthropic_version\":{version}");
    if !to.has_model {
        opening += &format!(",\"model\":{}", quoted(to.model));
    }
    with_opening(opening, body, |name, _| matches!(name, "model" | "anthropic_version"))
}

/// `body` with the model that stood in the path. Its version and its betas move to `headers`.
fn body_from_vertex(to: &NewPath<'_>, body: &[u8], headers: &mut HeaderMap) -> Option<Vec<u8>> {
    let mut version = None;
    let mut betas = Vec::new();
    let opening = format!("{{\"model\":{}", quoted(to.model));
    let body = with_opening(opening, body, |name, json| {
        let value = || Field::at_start_of(json.as_bytes());
        match name {
            "anthropic_version" => version = value().text(),
            "anthropic_beta" => betas.extend(value().items().filter_map(Field::text)),
            _ => return name == "model",
        }
        true
    })?;
    let version = version.filter(|version| version != FIRST_VERSION_AT_VERTEX);
    let version = HeaderValue::from_str(version.as_deref().unwrap_or(FIRST_VERSION)).ok()?;
    headers.insert(VERSION_HEADER, version);
    if !betas.is_empty() {
        headers.append(BETA_HEADER, HeaderValue::from_str(&betas.join(",")).ok()?);
    }
    Some(body)
}

/// The object that begins with `opening`, and goes on with the fields of `body` that `take` leaves.
/// Their values are copied byte for byte.
fn with_opening<'a>(
    opening: String,
    body: &'a [u8],
    mut take: impl FnMut(&str, &'a str) -> bool,
) -> Option<Vec<u8>> {
    let mut object = opening;
    object.reserve(body.len());
    each_field(body, |name, value| {
        if !take(name, value) {
            object.extend([",", &quoted(name), ":", value]);
        }
        Some(())
    })?;
    object.push('}');
    Some(object.into_bytes())
}

/// The names that Messages have beyond those of OpenAI's APIs.
pub(super) static VOCABULARY: Vocabulary = Vocabulary {
    request_key,
    part_key,
    read_options,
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
        "output_format" => RequestKey::Schema,
        "output_config" | "context_management" => RequestKey::Options,
        "cache_control" => RequestKey::CacheMark,
        // Fast mode has prices of its own, as a tier has.
        "speed" => RequestKey::Tier,
        "container" | "thread" | "mcp_servers" | "fallback_credit_token" => RequestKey::State,
        _ => return None,
    })
}

fn part_key(key: &str) -> Option<PartKey> {
    Some(match key {
        "source" => PartKey::Source,
        "url" => PartKey::Url,
        "input" => PartKey::ToolData,
        // A source has an image or a PDF here in base64, and a plain document as text.
        "data" => PartKey::Data,
        "cache_control" => PartKey::CacheMark,
        "media_type" | "signature" => PartKey::Ignored,
        _ => return None,
    })
}

/// The schema under `format` is read by the vocabulary of Responses.
fn read_options(options: &Object<'_>, fields: &mut RequestFields<'_>) {
    // A compaction is a pass of its own over the whole prompt.
    let is_compaction = |edit: Object<'_>| edit.get("type").starts_with_any(&["compact"]);
    fields.has_provider_tools |= options.objects("edits").any(is_compaction);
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
    let is_of_type = |pass: &Object<'_>, kind| pass.get("type").unescaped_text() == Some(kind);
    let has_fallback = usage.objects("iterations").any(|it| is_of_type(&it, "fallback_message"));
    let mut passes = Vec::new();
    let mut has_answer = has_fallback;
    for iteration in usage.objects("iterations") {
        let mut pass = pass_of(&iteration);
        if is_of_type(&iteration, "message") && !has_fallback {
            has_answer = true;
            // It ran on the call's own model, whose price may stand under another name than this.
            pass.model = None;
        }
        passes.push(pass);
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
