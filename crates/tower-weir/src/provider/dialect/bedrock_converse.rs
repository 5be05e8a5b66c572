//! Bedrock's Converse, and the call that counts the tokens of one.
//!
//! The path names the model, as in `/model/MODEL/converse`, by its id or by an ARN. A stream is
//! AWS's binary messages. `messageStop` has the stop reason, and `metadata` follows it with the
//! usage. As at Anthropic, the count of input leaves out what was read from the prompt cache or
//! written to it. An error has its code in a header, or is a message named for its code.
//!
//! Bedrock's Invoke is addressed in the same way and has the same errors, and takes them from here.

use std::borrow::Cow;
use std::ops::Range;

use http::HeaderMap;

use crate::provider::framing::Framing;
use crate::provider::interface::{
    Counts, Dialect, ErrorCode, ErrorContext, ErrorFindings, Event, EventKey, Findings, Operation,
    PartKey, Relocation, RequestFields, RequestKey, StopReason, ToolKind, Vocabulary,
    decode_segment,
};
use crate::provider::json::{Object, SearchKey};
use crate::provider::{advice, text};

/// This API's row in the table.
pub(super) const DIALECTS: &[&dyn Dialect] =
    &[&Converse::Plain, &Converse::Stream, &Converse::CountTokens];

/// What stands before the model in a path.
const MODEL: &str = "/model/";

/// The keys of generated text or reasoning, of a tool's arguments and of a tool's name.
static TEXT_KEYS: [SearchKey; 3] =
    [SearchKey::new(r#""text""#), SearchKey::new(r#""input""#), SearchKey::new(r#""name""#)];

/// The keys of an image and of reasoning that is encrypted.
static OTHER_OUTPUT_KEYS: [SearchKey; 2] =
    [SearchKey::new(r#""bytes""#), SearchKey::new(r#""redactedContent""#)];

/// The key of the count that a call for one gets.
static COUNT_KEYS: [SearchKey; 1] = [SearchKey::new(r#""inputTokens""#)];

/// It stands in a plain answer, and in `messageStop`.
static STOP_REASON_KEYS: [SearchKey; 1] = [SearchKey::new(r#""stopReason""#)];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Converse {
    Plain,
    Stream,
    CountTokens,
}

impl Dialect for Converse {
    fn path_endings(&self) -> &'static [&'static str] {
        match self {
            Self::Plain => &["/converse"],
            Self::Stream => &["/converse-stream"],
            Self::CountTokens => &["/count-tokens"],
        }
    }

    fn has_path(&self, path: &str) -> bool {
        self.model_in_path(path).is_some()
    }

    fn operation(&self) -> Operation {
        match self {
            Self::Plain | Self::Stream => Operation::Chat,
            Self::CountTokens => Operation::CountTokens,
        }
    }

    fn own_vocabulary(&self) -> Option<&'static Vocabulary> {
        Some(&VOCABULARY)
    }

    /// The path leaves no doubt, and a call to a stored prompt has no messages.
    fn owns(&self, _fields: &RequestFields<'_>) -> bool {
        true
    }

    fn model_in_path(&self, path: &str) -> Option<Range<usize>> {
        model_before(self.ending_of(path)?, path)
    }

    fn model_name<'a>(&self, in_path: &'a str) -> Cow<'a, str> {
        model_name(in_path)
    }

    fn is_stream(&self, _fields: &RequestFields<'_>) -> bool {
        *self == Self::Stream
    }

    fn error_code_in_headers<'a>(&self, headers: &'a HeaderMap) -> Option<&'a str> {
        error_code(headers)
    }

    fn framing(&self, is_stream: bool, is_json: bool) -> Framing {
        if is_stream && !is_json { Framing::AwsEventStream } else { Framing::Document }
    }

    fn text_keys(&self, _is_document: bool) -> &'static [SearchKey] {
        &TEXT_KEYS
    }

    fn other_output_keys(&self) -> &'static [SearchKey] {
        if *self == Self::CountTokens { &COUNT_KEYS } else { &OTHER_OUTPUT_KEYS }
    }

    fn stop_reason_keys(&self) -> &'static [SearchKey] {
        &STOP_REASON_KEYS
    }

    fn path_under(&self, to: &Relocation<'_>) -> Option<String> {
        path_under(self, to)
    }
}

/// Where the model stands in a path that ends with `/model/MODEL` and `ending`.
pub(super) fn model_before(ending: &str, path: &str) -> Option<Range<usize>> {
    let before = path.trim_end_matches('/').strip_suffix(ending)?;
    let start = before.rfind(MODEL)? + MODEL.len();
    let model = &before[start..];
    // The slash in an ARN is meant to be escaped, but some proxies undo that.
    let is_one_name = model.starts_with("arn") || !model.contains('/');
    (is_one_name && !model.is_empty()).then_some(start..before.len())
}

/// A model's id, however the path spells it.
///
/// The ARN of one of AWS's own models or profiles ends with the id, and shares the id's quota and
/// price. Any other ARN is of something that the account has made, and is its only name.
pub(super) fn model_name(in_path: &str) -> Cow<'_, str> {
    let name = decode_segment(in_path);
    let mut kinds = [":foundation-model/", ":inference-profile/"].into_iter();
    match kinds.find_map(|kind| name.split_once(kind)) {
        Some((_, id)) => id.to_owned().into(),
        None => name,
    }
}

/// The path of a call to `dialect` under another base URL.
pub(super) fn path_under(dialect: &dyn Dialect, to: &Relocation<'_>) -> Option<String> {
    let ending = dialect.ending_of(to.old_path)?;
    Some(dialect.path_with_model(&format!("{}{MODEL}_{ending}", to.base), to.model))
}

/// The code in a header such as `ThrottlingException:http://…`. A namespace may stand before it.
pub(super) fn error_code(headers: &HeaderMap) -> Option<&str> {
    advice::header(headers, "x-amzn-errortype")?.split(':').next()?.rsplit('#').next()
}

/// The names of Converse. Amazon's Nova models also use them under Invoke.
pub(super) static VOCABULARY: Vocabulary = Vocabulary {
    request_key,
    part_key,
    read_options,
    event_keys: &[METADATA, SERVICE_TIER],
    nested_keys: &[METADATA],
    read_fields,
    read_kind,
    stop_reason,
    read_usage,
    error_codes: ERROR_CODES,
    read_error,
    ..Vocabulary::EMPTY
};

pub(super) fn request_key(key: &str) -> Option<RequestKey> {
    Some(match key {
        "promptVariables" => RequestKey::Prompt,
        "inferenceConfig" | "toolConfig" | "additionalModelRequestFields" => RequestKey::Options,
        "outputConfig" => RequestKey::Schema,
        // A guardrail is kept in one account and region.
        "guardrailConfig" => RequestKey::StoredInput,
        _ => return None,
    })
}

pub(super) fn part_key(key: &str) -> Option<PartKey> {
    Some(match key {
        "bytes" => PartKey::Data,
        "input" | "json" => PartKey::ToolData,
        "s3Location" => PartKey::StoredMedia,
        "cachePoint" => PartKey::CacheMark,
        "format" | "toolUseId" | "redactedContent" => PartKey::Ignored,
        _ => return None,
    })
}

/// The temperature is read by the shared vocabularies.
pub(super) fn read_options(options: &Object<'_>, fields: &mut RequestFields<'_>) {
    fields.note_cap(options.get("maxTokens"));
    fields.prompt.text += text::weight(options.get("tools").raw().as_bytes());
    for tool in options.objects("tools") {
        // Only a system tool runs at the provider.
        fields.note_tool(match tool.object("systemTool").get("name").text().as_deref() {
            None => ToolKind::Own,
            Some("nova_grounding") => ToolKind::Searches,
            Some(_) => ToolKind::Acts,
        });
    }
}

/// The last event of a stream, which has the usage.
pub(super) const METADATA: EventKey = EventKey::if_whole("metadata");
/// The tier that answered, which stands beside the usage.
const SERVICE_TIER: EventKey = EventKey::near_end("serviceTier");

fn read_fields<'a>(event: &Event<'a>, findings: &mut Findings<'a>) {
    findings.tier = Object::of(event.get(SERVICE_TIER)).get("type");
}

/// An event's first key is its name.
pub(super) fn read_kind<'a>(event: &Event<'a>, findings: &mut Findings<'a>) {
    let name = event.bytes().split(|&byte| byte == b'"').nth(1).unwrap_or_default();
    findings.is_terminal |= name == b"metadata";
    findings.is_known |= matches!(name, b"messageStart" | b"messageStop" | b"metadata")
        || name.starts_with(b"contentBlock");
}

/// The other reasons are a guardrail's, a filter's, or those of output that is malformed.
pub(super) fn stop_reason(reason: &[u8]) -> Option<StopReason> {
    let is_finished = matches!(reason, b"end_turn" | b"tool_use" | b"stop_sequence")
        || matches!(reason, b"max_tokens" | b"model_context_window_exceeded");
    is_finished.then_some(StopReason::Finished)
}

fn read_usage(usage: &Object<'_>) -> Counts {
    let mut lifetimes = usage.objects("cacheDetails");
    let hour = lifetimes.find(|lifetime| lifetime.get("ttl").unescaped_text() == Some("1h"));
    Counts {
        input: usage.get("inputTokens").count(),
        output: usage.get("outputTokens").count(),
        cached_beside_input: usage.get("cacheReadInputTokens").count(),
        cache_write_beside_input: usage.get("cacheWriteInputTokens").count(),
        cache_write_1h: hour.and_then(|hour| hour.get("inputTokens").count()),
        ..Counts::default()
    }
}

/// The codes that say more than a status does, or that come within a stream where there is none.
/// A header spells them with a capital, and a stream without.
pub(super) const ERROR_CODES: &[ErrorCode] = &[
    ErrorCode::exhausted("ServiceQuotaExceededException"),
    // These have the status 424. The model has failed, though perhaps only on this prompt.
    ErrorCode::unexplained("ModelErrorException"),
    ErrorCode::unexplained("ModelStreamErrorException"),
    ErrorCode::throttled("throttlingException"),
    ErrorCode::caller_error("validationException"),
    ErrorCode::outage("internalServerException"),
    ErrorCode::outage("serviceUnavailableException"),
    ErrorCode::outage("modelTimeoutException"),
];

/// Only its message tells the daily quota from that of a minute.
const DAILY_QUOTA_MESSAGES: &[&str] = &["Too many tokens per day"];

pub(super) fn read_error<'a>(
    error: &Object<'a>,
    _context: &ErrorContext,
    findings: &mut ErrorFindings<'a>,
) {
    let mut message = error.get("message");
    if let Some(known) = ERROR_CODES.iter().find(|known| error.get(known.code).is_set()) {
        findings.codes.push(known.code.into());
        message = error.object(known.code).get("message");
    }
    findings.is_quota_spent |= message.starts_with_any(DAILY_QUOTA_MESSAGES);
}
