//! Gemini's own API: generating content, embedding it and counting its tokens.
//!
//! The path names the model and the method, as in `/v1beta/models/MODEL:generateContent`. A request
//! may spell its keys in camel case or in snake case. A stream is one JSON array, or server-sent
//! events with `?alt=sse`. It has no terminal event, so it is whole if it closes after a
//! `finishReason`. Errors are Google's `Status`, with typed objects under `details`.

use std::ops::Range;
use std::time::Duration;

use http::HeaderMap;

use super::openai_chat;
use crate::provider::advice;
use crate::provider::bill::Billing;
use crate::provider::framing::Framing;
use crate::provider::interface::{
    Counts, Dialect, ErrorCode, ErrorContext, ErrorFindings, Event, EventKey, Findings,
    ModelInBody, NewPath, Operation, PartKey, Relocation, RequestFields, RequestKey, StopReason,
    ToolKind, Vocabularies, Vocabulary,
};
use crate::provider::json::{Field, Object, SearchKey};

/// This API's row in the table.
pub(super) const DIALECTS: &[&dyn Dialect] =
    &[&Gemini::Generate, &Gemini::Stream, &Gemini::Embed, &Gemini::CountTokens];

/// The header in which Gemini takes a key.
pub(crate) const KEY_HEADER: &str = "x-goog-api-key";

/// How the query parameter begins in which Gemini also takes a key.
pub(crate) const KEY_PARAMETER: &str = "key=";

/// What stands before a model's name in a body, and in the names that Gemini lists.
const MODEL_PREFIX: &str = "models/";

/// The name under which Vertex AI has Google's own models.
pub(super) const PUBLISHER: &str = "google";

/// The version for a request that names none. It is the one that Gemini's SDK uses by default.
const DEFAULT_VERSION: &str = "v1beta";

/// The keys of generated text and of the name of a function that the model calls.
static TEXT_KEYS: [SearchKey; 2] = [SearchKey::new(r#""text""#), SearchKey::new(r#""name""#)];

/// The keys of generated media, in the answer or in a file.
static MEDIA_KEYS: [SearchKey; 2] = [SearchKey::new(r#""data""#), SearchKey::new(r#""fileUri""#)];

/// The key of a vector.
static VECTOR_KEYS: [SearchKey; 1] = [SearchKey::new(r#""values""#)];

/// The key of the count that a call for one gets.
static COUNT_KEYS: [SearchKey; 1] = [SearchKey::new(r#""totalTokens""#)];

/// A prompt that is blocked gets no candidate, and so has a reason under another key.
static STOP_REASON_KEYS: [SearchKey; 2] =
    [SearchKey::new(r#""finishReason""#), SearchKey::new(r#""blockReason""#)];

/// The key of the searches that a grounded answer rests on.
static SEARCH_QUERIES: SearchKey = SearchKey::new(r#""webSearchQueries""#);

/// A call in snake case finds its account by asking each in turn.
static REFERENCE_KEYS: [SearchKey; 3] = [
    SearchKey::new(r#""cachedContent""#),
    SearchKey::new(r#""thoughtSignature""#),
    SearchKey::new(r#""fileUri""#),
];

/// The methods of a model. They are addressed alike.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Gemini {
    Generate,
    Stream,
    Embed,
    CountTokens,
}

impl Dialect for Gemini {
    fn path_endings(&self) -> &'static [&'static str] {
        match self {
            Self::Generate => &[":generateContent"],
            Self::Stream => &[":streamGenerateContent"],
            Self::Embed => &[":embedContent", ":batchEmbedContents"],
            Self::CountTokens => &[":countTokens"],
        }
    }

    fn operation(&self) -> Operation {
        match self {
            Self::Generate | Self::Stream => Operation::GenerateContent,
            Self::Embed => Operation::Embeddings,
            Self::CountTokens => Operation::CountTokens,
        }
    }

    /// A count may have its prompt within a whole request, and no other API has such a path.
    fn owns(&self, fields: &RequestFields<'_>) -> bool {
        fields.has_own_prompt || *self == Self::CountTokens
    }

    fn model_in_path(&self, path: &str) -> Option<Range<usize>> {
        model_before_method(path)
    }

    fn is_stream(&self, fields: &RequestFields<'_>) -> bool {
        match self {
            Self::Generate | Self::CountTokens => false,
            Self::Stream => true,
            Self::Embed => fields.stream.is_true(),
        }
    }

    fn framing(&self, is_stream: bool, is_json: bool) -> Framing {
        match self {
            Self::Stream => Framing::JsonArray,
            Self::Generate | Self::Embed | Self::CountTokens => Framing::usual(is_stream, is_json),
        }
    }

    fn text_keys(&self, _is_document: bool) -> &'static [SearchKey] {
        if self.operation().generates() { &TEXT_KEYS } else { &[] }
    }

    fn other_output_keys(&self) -> &'static [SearchKey] {
        match self {
            Self::Generate | Self::Stream => &MEDIA_KEYS,
            Self::Embed => &VECTOR_KEYS,
            Self::CountTokens => &COUNT_KEYS,
        }
    }

    fn stop_reason_keys(&self) -> &'static [SearchKey] {
        if self.operation().generates() { &STOP_REASON_KEYS } else { &[] }
    }

    fn read_event<'a>(&self, event: &Event<'a>, findings: &mut Findings<'a>) {
        // The usage does not count searches. Each candidate lists those that were made for it.
        let queries = SEARCH_QUERIES.values(event.bytes()).flat_map(Field::items);
        let searches = queries.filter(|query| query.has_substance()).count() as u64;
        findings.counts.searches = (searches > 0).then_some(searches);
    }

    fn ends_by_closing(&self) -> bool {
        self.operation().generates()
    }

    fn bare_model<'a>(&self, model: &'a str) -> &'a str {
        model.strip_prefix(MODEL_PREFIX).unwrap_or(model)
    }

    fn path_under(&self, to: &Relocation<'_>) -> Option<String> {
        let at_vertex = to.at_vertex().and_then(|base| base.models_of(PUBLISHER, to.old_path));
        let models = at_vertex.unwrap_or_else(|| {
            let base = to.base_with_version(to.old_version().unwrap_or(DEFAULT_VERSION));
            // With an API key, Vertex AI needs no project.
            let is_vertex = to.host.is_vertex();
            if is_vertex {
                format!("{base}/publishers/{PUBLISHER}/models")
            } else {
                base + "/models"
            }
        });
        let method = self.ending_of(to.old_path)?;
        Some(self.path_with_model(&format!("{models}/_{method}"), to.model))
    }

    fn body_for(&self, to: &NewPath<'_>, body: &[u8], _headers: &mut HeaderMap) -> Option<Vec<u8>> {
        // An inner request has to name the same model as the path.
        let inner_key = match self {
            Self::Embed => Some("requests"),
            Self::CountTokens => Some("generateContentRequest"),
            Self::Generate | Self::Stream => None,
        };
        ModelInBody { prefix: MODEL_PREFIX, inner_key, ..ModelInBody::PLAIN }.rewrite(body, to)
    }

    fn own_key_header(&self) -> Option<&'static str> {
        Some(KEY_HEADER)
    }

    fn impersonal_headers(&self) -> &'static [&'static str] {
        &["api-revision"]
    }

    fn impersonal_parameters(&self) -> &'static [&'static str] {
        &["alt"]
    }

    fn reference_keys(&self) -> &'static [SearchKey] {
        &REFERENCE_KEYS
    }
}

/// Where the model stands in a path whose last segment is `MODEL:method`.
pub(super) fn model_before_method(path: &str) -> Option<Range<usize>> {
    let colon = path.rfind(':').filter(|&colon| !path[colon..].contains('/'))?;
    Some(path[..colon].rfind('/')? + 1..colon)
}

/// The names of Gemini. Its errors also come in this form on its OpenAI-compatible path.
pub(super) static VOCABULARY: Vocabulary = Vocabulary {
    request_key,
    part_key,
    read_options,
    tool_kind,
    event_keys: &[MODEL_VERSION, USAGE_METADATA, CANDIDATES],
    read_fields,
    read_kind,
    stop_reason,
    read_usage,
    read_billing,
    error_codes: ERROR_CODES,
    read_error,
    ..Vocabulary::EMPTY
};

fn request_key(key: &str) -> Option<RequestKey> {
    Some(match key {
        // A count may have a whole request.
        "generateContentRequest" => RequestKey::Prompt,
        "contents" | "systemInstruction" | "system_instruction" => RequestKey::Prompt,
        // These hold what is to be embedded, alone and in a batch.
        "content" | "requests" => RequestKey::Prompt,
        "generationConfig" | "generation_config" => RequestKey::Options,
        "cachedContent" | "cached_content" => RequestKey::StoredInput,
        "serviceTier" => RequestKey::Tier,
        _ => return None,
    })
}

fn part_key(key: &str) -> Option<PartKey> {
    Some(match key {
        "parts" => PartKey::Content,
        "args" | "response" => PartKey::ToolData,
        "inlineData" | "inline_data" => PartKey::Media,
        "fileData" => PartKey::StoredMedia,
        // Here it is an object that names a file, but OpenAI has a string of the same name.
        "file_data" => PartKey::MediaOrStored,
        "thoughtSignature" | "thought_signature" => PartKey::Sealed,
        "model" => PartKey::Ignored,
        _ => return None,
    })
}

fn read_options(options: &Object<'_>, fields: &mut RequestFields<'_>) {
    fields.note_cap(options.get("maxOutputTokens").or(options.get("max_output_tokens")));
    fields.note_choices(options.get("candidateCount").or(options.get("candidate_count")));
    fields.note_temperature(options.get("temperature"));
    for key in ["responseSchema", "response_schema", "responseJsonSchema", "response_json_schema"] {
        fields.note_schema(options.get(key));
    }
}

/// A tool has no type, and is known by its key.
fn tool_kind(key: &str) -> Option<ToolKind> {
    Some(match key {
        "functionDeclarations" | "function_declarations" => ToolKind::Own,
        "computerUse" | "computer_use" => ToolKind::Own,
        "googleSearch" | "google_search" => ToolKind::Searches,
        "googleSearchRetrieval" | "google_search_retrieval" => ToolKind::Searches,
        "enterpriseWebSearch" | "enterprise_web_search" => ToolKind::Searches,
        "googleMaps" | "google_maps" | "urlContext" | "url_context" => ToolKind::Searches,
        "fileSearch" | "file_search" | "retrieval" => ToolKind::SearchesStored,
        _ => return None,
    })
}

/// The model follows the candidates.
const MODEL_VERSION: EventKey = EventKey::near_end("modelVersion");
/// The usage follows the candidates, and every event has the total so far.
const USAGE_METADATA: EventKey = EventKey::near_end("usageMetadata");
/// The candidates are the content, which is what a clipped event lacks.
const CANDIDATES: EventKey = EventKey::if_whole("candidates");

fn read_fields<'a>(event: &Event<'a>, findings: &mut Findings<'a>) {
    findings.model = findings.model.or(event.get(MODEL_VERSION));
    findings.usage = findings.usage.or(event.get(USAGE_METADATA));
}

fn read_kind<'a>(event: &Event<'a>, findings: &mut Findings<'a>) {
    findings.is_known |= event.get(CANDIDATES).is_set() || event.get(USAGE_METADATA).is_set();
}

fn stop_reason(reason: &[u8]) -> Option<StopReason> {
    matches!(reason, b"STOP" | b"MAX_TOKENS").then_some(StopReason::Finished)
}

fn read_usage(usage: &Object<'_>) -> Counts {
    let tool_prompts = usage.get("toolUsePromptTokenCount").count();
    let input = Media::of(usage, &["promptTokensDetails", "toolUsePromptTokensDetails"]);
    let output = Media::of(usage, &["candidatesTokensDetails"]);
    Counts {
        audio_input: input.audio,
        cached_audio: Media::of(usage, &["cacheTokensDetails"]).audio,
        image_input: input.images,
        audio_output: output.audio,
        image_output: output.images,
        input: usage.get("promptTokenCount").count(),
        output: usage.get("candidatesTokenCount").count(),
        cached_within_input: usage.get("cachedContentTokenCount").count(),
        other_beside_input: tool_prompts.filter(|_| !openai_chat::counts_all_input(usage)),
        reasoning_beside_output: usage.get("thoughtsTokenCount").count(),
        ..Counts::default()
    }
}

/// The tokens of the modalities that may have prices of their own.
#[derive(Default)]
struct Media {
    audio: Option<u64>,
    images: Option<u64>,
}

impl Media {
    /// Adds up the lists under `keys`, which have a count for each modality.
    fn of(usage: &Object<'_>, keys: &[&str]) -> Self {
        let mut media = Self::default();
        for detail in keys.iter().flat_map(|key| usage.objects(key)) {
            let sum = match detail.get("modality").unescaped_text() {
                Some("AUDIO") => &mut media.audio,
                Some("IMAGE") => &mut media.images,
                _ => continue,
            };
            *sum.get_or_insert(0) += detail.get("tokenCount").count().unwrap_or(0);
        }
        media
    }
}

fn read_billing(usage: &Object<'_>, _: Vocabularies, billing: &mut Billing) {
    billing.note_tier(usage.get("serviceTier").unescaped_text());
    // Vertex AI says `ON_DEMAND_FLEX` where Gemini's own host says `flex`.
    let traffic = usage.get("trafficType").unescaped_text();
    billing.note_tier(traffic.map(|it| it.strip_prefix("ON_DEMAND_").unwrap_or(it)));
}

/// The values of `status` that decide an error which comes with no HTTP status.
const ERROR_CODES: &[ErrorCode] = &[
    ErrorCode::throttled("RESOURCE_EXHAUSTED"),
    ErrorCode::caller_error("INVALID_ARGUMENT"),
    ErrorCode::caller_error("FAILED_PRECONDITION"),
    ErrorCode::caller_error("NOT_FOUND"),
    ErrorCode::bad_credential("UNAUTHENTICATED"),
    // This one is a detail's `reason`, and comes with a 400.
    ErrorCode::bad_credential("API_KEY_INVALID"),
    ErrorCode::forbidden("PERMISSION_DENIED"),
    ErrorCode::outage("INTERNAL"),
    ErrorCode::outage("UNAVAILABLE"),
    ErrorCode::outage("DEADLINE_EXCEEDED"),
];

fn read_error<'a>(error: &Object<'a>, context: &ErrorContext, findings: &mut ErrorFindings<'a>) {
    findings.note_code(error.get("status"));
    // This delay is for the quota that was hit, so it wins over any that a gateway has added.
    findings.wait = retry_delay(error).or(findings.wait);
    findings.is_quota_spent |= has_quota_of_zero(error);
    for detail in error.objects("details") {
        findings.note_code(detail.get("reason"));
        for violation in detail.objects("violations") {
            read_violation(&violation, context.sure_input, findings);
        }
    }
}

/// A model that the account may not use at all shows as a throttle with a limit of zero.
fn has_quota_of_zero(error: &Object<'_>) -> bool {
    let message = error.get("message").text().unwrap_or_default();
    message.contains("limit: 0,") || message.lines().any(|line| line.ends_with("limit: 0"))
}

/// Daily quotas, and those too small for the call, all come with a short and misleading delay.
fn read_violation(violation: &Object<'_>, sure_input: u64, findings: &mut ErrorFindings<'_>) {
    let quota = violation.get("quotaId").text().unwrap_or_default();
    let limit = violation.get("quotaValue").count();
    findings.is_quota_spent |= quota.contains("PerDay") || limit == Some(0);
    findings.is_too_large |= quota.contains("Tokens") && limit.is_some_and(|it| it < sure_input);
}

/// The delay is rounded down to whole seconds, so the wait may be a second longer.
fn retry_delay(error: &Object<'_>) -> Option<Duration> {
    let delay = error.objects("details").find_map(|detail| detail.get("retryDelay").text())?;
    let seconds: f64 = delay.strip_suffix('s')?.parse().ok()?;
    advice::seconds(if seconds.fract() == 0.0 { seconds + 1.0 } else { seconds })
}
