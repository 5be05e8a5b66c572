//! Bedrock's Invoke, whose bodies are each model's own.
//!
//! Paths and errors are as in Converse. What is the same for all models stands around the body: a
//! plain answer has its usage in headers, and a stream has it in its last event. The events of a
//! stream come in base64, within AWS's binary messages.
//!
//! Claude's and OpenAI's bodies are read by the shared vocabularies, and Nova's by Converse's. This
//! file has the names of Titan, Llama, Mistral, Cohere and AI21. A model with other names is still
//! counted by its usage.

use std::borrow::Cow;
use std::ops::Range;

use http::HeaderMap;

use super::{bedrock_converse as converse, cohere};
use crate::provider::advice;
use crate::provider::framing::Framing;
use crate::provider::interface::{
    Counts, Dialect, Event, EventKey, Findings, Operation, PartKey, Relocation, RequestFields,
    RequestKey, StopReason, Vocabulary,
};
use crate::provider::json::{Field, Object, SearchKey};

/// This API's row in the table.
pub(super) const DIALECTS: &[&dyn Dialect] =
    &[&Invoke::Embed, &Invoke::Rerank, &Invoke::Generate, &Invoke::Stream];

/// The header in which a call asks for a service tier, and its answer names the one that it got.
const SERVICE_TIER: &str = "x-amzn-bedrock-service-tier";

/// The keys of generated text, reasoning and tool calls, in each model's words.
static TEXT_KEYS: [SearchKey; 10] = [
    SearchKey::new(r#""text""#),
    SearchKey::new(r#""partial_json""#),
    SearchKey::new(r#""thinking""#),
    SearchKey::new(r#"content""#),
    SearchKey::new(r#""generation""#),
    SearchKey::new(r#""outputText""#),
    SearchKey::new(r#""completion""#),
    SearchKey::new(r#""arguments""#),
    SearchKey::new(r#""input""#),
    SearchKey::new(r#""name""#),
];

/// The key of the images that a model draws.
static IMAGE_KEYS: [SearchKey; 1] = [SearchKey::new(r#""images""#)];

/// The keys of the reason to stop, in each model's words.
static STOP_REASON_KEYS: [SearchKey; 4] = [
    SearchKey::new(r#""stop_reason""#),
    SearchKey::new(r#""stopReason""#),
    SearchKey::new(r#""finish_reason""#),
    SearchKey::new(r#""completionReason""#),
];

/// All of these have one path, so it is the model's id that says what a call does.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Invoke {
    Embed,
    Rerank,
    Generate,
    Stream,
}

impl Dialect for Invoke {
    fn path_endings(&self) -> &'static [&'static str] {
        if *self == Self::Stream { &["/invoke-with-response-stream"] } else { &["/invoke"] }
    }

    fn has_path(&self, path: &str) -> bool {
        self.model_in_path(path).is_some_and(|model| match self {
            Self::Embed => path[model].contains("embed"),
            Self::Rerank => path[model].contains("rerank"),
            Self::Generate | Self::Stream => true,
        })
    }

    fn operation(&self) -> Operation {
        match self {
            Self::Embed => Operation::Embeddings,
            Self::Rerank => Operation::Rerank,
            Self::Generate | Self::Stream => Operation::Chat,
        }
    }

    fn own_vocabulary(&self) -> Option<&'static Vocabulary> {
        Some(&VOCABULARY)
    }

    /// A body may have any names at all.
    fn owns(&self, _fields: &RequestFields<'_>) -> bool {
        true
    }

    fn model_in_path(&self, path: &str) -> Option<Range<usize>> {
        converse::model_before(self.ending_of(path)?, path)
    }

    fn model_name<'a>(&self, in_path: &'a str) -> Cow<'a, str> {
        converse::model_name(in_path)
    }

    fn is_stream(&self, _fields: &RequestFields<'_>) -> bool {
        *self == Self::Stream
    }

    fn error_code_in_headers<'a>(&self, headers: &'a HeaderMap) -> Option<&'a str> {
        converse::error_code(headers)
    }

    fn usage_in_headers(&self, headers: &HeaderMap) -> Counts {
        let count = |name| Field::at_start_of(headers.get(name)?.as_bytes()).count();
        let read = count("x-amzn-bedrock-cache-read-input-token-count");
        let written = count("x-amzn-bedrock-cache-write-input-token-count");
        // The body may have a count of input that includes these, and that count replaces ours. So
        // they are added here, and are not left to be added to whichever count is the last.
        let of_cache = read.unwrap_or(0) + written.unwrap_or(0);
        Counts {
            input: count("x-amzn-bedrock-input-token-count").map(|input| input + of_cache),
            output: count("x-amzn-bedrock-output-token-count"),
            cached_within_input: read,
            cache_write_within_input: written,
            ..Counts::default()
        }
    }

    fn tier_in_headers<'a>(&self, headers: &'a HeaderMap) -> Option<&'a str> {
        advice::header(headers, SERVICE_TIER)
    }

    fn framing(&self, is_stream: bool, is_json: bool) -> Framing {
        if is_stream && !is_json { Framing::AwsChunks } else { Framing::Document }
    }

    fn text_keys(&self, _is_document: bool) -> &'static [SearchKey] {
        if self.operation().generates() { &TEXT_KEYS } else { &[] }
    }

    fn other_output_keys(&self) -> &'static [SearchKey] {
        match self {
            Self::Embed => &cohere::VECTOR_KEYS,
            Self::Rerank => &cohere::RANKING_KEYS,
            Self::Generate | Self::Stream => &IMAGE_KEYS,
        }
    }

    fn stop_reason_keys(&self) -> &'static [SearchKey] {
        &STOP_REASON_KEYS
    }

    fn read_event<'a>(&self, event: &Event<'a>, findings: &mut Findings<'a>) {
        let is_guarded = event.get(GUARDRAIL_ACTION).unescaped_text() == Some("INTERVENED");
        findings.is_withheld |= is_guarded;
        findings.is_terminal |= event.get(METRICS).is_set();
        // These models' events have no type, and are known by their text. Bedrock adds its metrics
        // to the last of them, so a stream without those was cut short. But when a guardrail blocks
        // the prompt, one event with the guardrail's text is all that comes.
        let has_text = || TEXT_KEYS.iter().any(|key| key.occurs_in(event.bytes()));
        findings.is_known |= findings.is_terminal || (!is_guarded && has_text());
    }

    fn path_under(&self, to: &Relocation<'_>) -> Option<String> {
        converse::path_under(self, to)
    }

    /// A call that names a guardrail must not go to another account without it.
    fn impersonal_headers(&self) -> &'static [&'static str] {
        &[
            "x-amzn-bedrock-accept",
            "x-amzn-bedrock-guardrailidentifier",
            "x-amzn-bedrock-guardrailversion",
            "x-amzn-bedrock-performanceconfig-latency",
            SERVICE_TIER,
            "x-amzn-bedrock-trace",
        ]
    }
}

/// The names of the models, together with those of Converse.
static VOCABULARY: Vocabulary = Vocabulary {
    request_key,
    part_key,
    read_options,
    event_keys: &[converse::METADATA, METRICS, GUARDRAIL_ACTION, TITAN_INPUT, TITAN_OUTPUT],
    nested_keys: &[converse::METADATA],
    read_fields,
    read_kind: converse::read_kind,
    stop_reason,
    read_usage,
    error_codes: converse::ERROR_CODES,
    read_error: converse::read_error,
    ..Vocabulary::EMPTY
};

fn request_key(key: &str) -> Option<RequestKey> {
    Some(match key {
        "inputText" | "singleEmbeddingParams" => RequestKey::Prompt,
        "maxTokens" | "max_gen_len" | "max_tokens_to_sample" => RequestKey::OutputCap,
        "textGenerationConfig" => RequestKey::Options,
        _ => return converse::request_key(key).or_else(|| cohere::request_key(key)),
    })
}

fn part_key(key: &str) -> Option<PartKey> {
    match key {
        "embeddingPurpose" | "embeddingDimension" | "truncationMode" => Some(PartKey::Ignored),
        _ => converse::part_key(key),
    }
}

fn read_options(options: &Object<'_>, fields: &mut RequestFields<'_>) {
    fields.note_cap(options.get("maxTokenCount").or(options.get("max_new_tokens")));
    converse::read_options(options, fields);
}

/// Bedrock adds the usage to a stream's last event.
const METRICS: EventKey = EventKey::near_end("amazon-bedrock-invocationMetrics");
/// It adds this too, if the call names a guardrail.
const GUARDRAIL_ACTION: EventKey = EventKey::near_end("amazon-bedrock-guardrailAction");

/// Titan has counts of its own. They are all that a stream has if a guardrail blocks its prompt.
const TITAN_INPUT: EventKey = EventKey::if_whole("inputTextTokenCount");
const TITAN_OUTPUT: EventKey = EventKey::if_whole("totalOutputTextTokenCount");

fn read_fields<'a>(event: &Event<'a>, findings: &mut Findings<'a>) {
    if event.get(METRICS).is_object() {
        let metrics = Object::of(event.get(METRICS));
        findings.counts = Counts {
            input: metrics.get("inputTokenCount").count(),
            output: metrics.get("outputTokenCount").count(),
            ..counts_of_cache(&metrics)
        };
    } else {
        findings.counts.input = event.get(TITAN_INPUT).count();
        findings.counts.output = event.get(TITAN_OUTPUT).count();
    }
}

fn stop_reason(reason: &[u8]) -> Option<StopReason> {
    match reason {
        // These are Titan's words.
        b"FINISH" | b"FINISHED" | b"LENGTH" | b"STOP_CRITERIA_MET" => Some(StopReason::Finished),
        _ => converse::stop_reason(reason).or_else(|| cohere::stop_reason(reason)),
    }
}

/// Nova's usage.
fn read_usage(usage: &Object<'_>) -> Counts {
    Counts {
        input: usage.get("inputTokens").count(),
        output: usage.get("outputTokens").count(),
        ..counts_of_cache(usage)
    }
}

fn counts_of_cache(counts: &Object<'_>) -> Counts {
    Counts {
        cached_beside_input: counts.get("cacheReadInputTokenCount").count(),
        cache_write_beside_input: counts.get("cacheWriteInputTokenCount").count(),
        ..Counts::default()
    }
}
