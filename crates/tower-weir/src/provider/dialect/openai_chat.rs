//! OpenAI's chat completions, and the many servers that are compatible with them.
//!
//! Later APIs took most of their names from this one, so its vocabulary also has the names that
//! all share, such as `model`, `usage` and `error`. It has the additions of the compatible servers
//! too: Azure, DeepSeek, Groq, Mistral, OpenRouter and vLLM.
//!
//! A stream is server-sent events. Its last choice has a `finish_reason`, an event with the usage
//! may follow, and `[DONE]` ends it.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::provider::advice;
use crate::provider::bill::Billing;
use crate::provider::interface::{
    Counts, Dialect, ErrorCode, ErrorContext, ErrorFindings, Event, EventKey, Findings, Operation,
    PartKey, RequestFields, RequestKey, StopReason, ToolKind, Vocabularies, Vocabulary,
};
use crate::provider::json::{Object, SearchKey};
use crate::provider::judgement::Problem;

/// This API's row in the table.
pub(super) const DIALECTS: &[&dyn Dialect] = &[&Chat];

/// The keys of generated text. Tools count too, since their names and arguments are generated.
pub(super) static TEXT_KEYS: [SearchKey; 7] = [
    // With no opening quote, this also finds `reasoning_content`.
    SearchKey::new(r#"content""#),
    SearchKey::new(r#""arguments""#),
    SearchKey::new(r#""reasoning""#),
    SearchKey::new(r#""refusal""#),
    SearchKey::new(r#""text""#),
    SearchKey::new(r#""transcript""#),
    SearchKey::new(r#""name""#),
];

/// The keys of audio, and of the images that OpenRouter returns.
static OTHER_OUTPUT_KEYS: [SearchKey; 2] =
    [SearchKey::new(r#""data""#), SearchKey::new(r#""images""#)];

/// Each choice has its own reason to stop.
pub(super) static STOP_REASON_KEYS: [SearchKey; 1] = [SearchKey::new(r#""finish_reason""#)];

/// A model that declines to answer says so under this key, and stops as usual.
static REFUSAL: SearchKey = SearchKey::new(r#""refusal""#);

/// Only a request names a file, so its account is learned from the first that accepts it.
static REFERENCE_KEYS: [SearchKey; 1] = [SearchKey::new(r#""file_id""#)];

#[derive(Debug)]
struct Chat;

impl Dialect for Chat {
    fn path_endings(&self) -> &'static [&'static str] {
        &["/chat/completions"]
    }

    fn operation(&self) -> Operation {
        Operation::Chat
    }

    fn note_prompt_key(&self, key: &str, fields: &mut RequestFields<'_>) {
        fields.has_own_prompt |= key == "messages";
    }

    fn text_keys(&self, _is_document: bool) -> &'static [SearchKey] {
        &TEXT_KEYS
    }

    fn other_output_keys(&self) -> &'static [SearchKey] {
        &OTHER_OUTPUT_KEYS
    }

    fn streams_usage_only_if_asked(&self) -> bool {
        true
    }

    fn stop_reason_keys(&self) -> &'static [SearchKey] {
        &STOP_REASON_KEYS
    }

    fn read_event<'a>(&self, event: &Event<'a>, findings: &mut Findings<'a>) {
        findings.is_withheld |= has_refusal(event);
    }

    fn impersonal_headers(&self) -> &'static [&'static str] {
        &["openai-beta"]
    }

    fn reference_keys(&self) -> &'static [SearchKey] {
        &REFERENCE_KEYS
    }
}

/// True if the model has declined to answer.
pub(super) fn has_refusal(event: &Event<'_>) -> bool {
    REFUSAL.strings(event.bytes()).next().is_some()
}

/// The names of chat completions.
pub(super) static VOCABULARY: Vocabulary = Vocabulary {
    request_key,
    part_key,
    read_options,
    tool_kind,
    is_search_model,
    event_keys: &[ERROR, MODEL, USAGE, TIER, CHOICES, GROQ, OBJECT, CODE, MESSAGE, DETAIL],
    nested_keys: &[GROQ],
    read_fields,
    read_kind,
    end_marker: Some(b"[DONE]"),
    stop_reason,
    read_usage,
    read_billing,
    error_codes: ERROR_CODES,
    read_error,
    ..Vocabulary::EMPTY
};

fn request_key(key: &str) -> Option<RequestKey> {
    Some(match key {
        "messages" => RequestKey::Prompt,
        "model" => RequestKey::Model,
        "stream" => RequestKey::Stream,
        "max_tokens" | "max_completion_tokens" => RequestKey::OutputCap,
        "n" => RequestKey::Choices,
        "prompt_cache_key" => RequestKey::CacheKey,
        "temperature" => RequestKey::Temperature,
        "prompt_cache_options" | "stream_options" => RequestKey::Options,
        "service_tier" => RequestKey::Tier,
        // OpenRouter falls back on these.
        "models" => RequestKey::OtherModels,
        "tools" | "functions" => RequestKey::Tools,
        "response_format" => RequestKey::Schema,
        // These are OpenAI's, xAI's, Alibaba's and OpenRouter's ways to ask for a search.
        "web_search_options" | "search_parameters" | "enable_search" | "plugins" => {
            RequestKey::Search
        }
        _ => return None,
    })
}

fn part_key(key: &str) -> Option<PartKey> {
    Some(match key {
        "content" | "text" => PartKey::Content,
        "role" => PartKey::Role,
        "type" => PartKey::Type,
        "image_url" | "video_url" | "audio_url" | "input_audio" => PartKey::Media,
        "file_id" => PartKey::StoredMedia,
        // Here it is the file itself, but Gemini has an object of the same name.
        "file_data" => PartKey::MediaOrStored,
        "id" => PartKey::Id,
        // An assistant's earlier recording is given by its id alone.
        "audio" => PartKey::Item,
        _ => return None,
    })
}

fn read_options(options: &Object<'_>, fields: &mut RequestFields<'_>) {
    fields.is_perishable |= options.get("prewarm").is_true();
    fields.asks_for_usage |= options.get("include_usage").is_true();
}

fn tool_kind(name: &str) -> Option<ToolKind> {
    Some(match name {
        "function" | "custom" => ToolKind::Own,
        // These are OpenRouter's, xAI's and Groq's.
        "openrouter:web_search" | "openrouter:web_fetch" => ToolKind::Searches,
        "x_search" | "live_search" | "browser_search" => ToolKind::Searches,
        _ => return None,
    })
}

/// Perplexity's `sonar`, Groq's `compound`, OpenAI's search models, and OpenRouter's `:online`.
fn is_search_model(model: &str) -> bool {
    let name = model.rsplit('/').next().unwrap_or(model);
    let family = name.split('-').next().unwrap_or(name);
    matches!(family, "sonar" | "compound")
        || name.ends_with(":online")
        || name.split('-').any(|word| word == "search")
}

/// An error takes the place of the content, or comes before it.
const ERROR: EventKey = EventKey::near_start("error");
/// The model follows the vectors in an answer with embeddings.
const MODEL: EventKey = EventKey::near_either_end("model");
/// The usage is known only when the content is complete.
const USAGE: EventKey = EventKey::near_end("usage");
/// The service tier that answered, which may not be the one that was asked for.
const TIER: EventKey = EventKey::near_end("service_tier");
/// The choices are the content, which is what a clipped event lacks.
const CHOICES: EventKey = EventKey::if_whole("choices");
/// Groq puts a stream's usage and errors in an object of its own.
const GROQ: EventKey = EventKey::if_whole("x_groq");
/// Says what kind of answer this is. Only its presence matters, which shows the answer's format.
const OBJECT: EventKey = EventKey::if_whole("object");
/// Some gateways send an error's code and message with no `error` around them.
const CODE: EventKey = EventKey::if_whole("code");
const MESSAGE: EventKey = EventKey::if_whole("message");
/// Servers that are built on FastAPI put an error's text here.
const DETAIL: EventKey = EventKey::if_whole("detail");

fn read_fields<'a>(event: &Event<'a>, findings: &mut Findings<'a>) {
    let error = event.get(ERROR);
    if error.has_substance() {
        findings.fail(error);
    }
    findings.model = findings.model.or(event.get(MODEL));
    findings.usage = findings.usage.or(event.get(USAGE));
    findings.tier = findings.tier.or(event.get(TIER));
}

fn read_kind<'a>(event: &Event<'a>, findings: &mut Findings<'a>) {
    findings.is_known |= event.get(CHOICES).is_set() || event.get(USAGE).is_set();
    let has_code = event.get(CODE).has_substance() && event.get(MESSAGE).text().is_some();
    findings.may_be_error |=
        (has_code || event.get(DETAIL).has_substance()) && !event.get(CHOICES).is_set();
}

fn stop_reason(reason: &[u8]) -> Option<StopReason> {
    match reason {
        b"stop" | b"length" | b"tool_calls" | b"function_call" => Some(StopReason::Finished),
        // These are compatible servers' words for `stop` and `length`.
        b"eos" | b"model_length" => Some(StopReason::Finished),
        b"error" => Some(StopReason::Failed),
        _ => None,
    }
}

/// True if `usage` has this API's count of input, which leaves nothing out.
///
/// Some compatible servers copy another API's counts beside it, which must not be added again.
pub(super) fn counts_all_input(usage: &Object<'_>) -> bool {
    usage.get("prompt_tokens").is_set()
}

fn read_usage(usage: &Object<'_>) -> Counts {
    // Mistral and Writer spell these in the singular.
    let details = |plural, singular| Object::of(usage.get(plural).or(usage.get(singular)));
    let input_details = details("prompt_tokens_details", "prompt_token_details");
    let output_details = details("completion_tokens_details", "completion_token_details");
    // The other names are DeepSeek's, Mistral's and Together's.
    let cached = (input_details.get("cached_tokens").count().filter(|&cached| cached > 0))
        .or_else(|| usage.get("prompt_cache_hit_tokens").count())
        .or_else(|| usage.get("num_cached_tokens").count())
        .or_else(|| usage.get("cached_tokens").count());
    // A server that translates Claude's answers may keep Anthropic's word for reasoning.
    let reasoning =
        output_details.get("reasoning_tokens").or(output_details.get("thinking_tokens"));
    // These are OpenRouter's and Perplexity's.
    let searches = (usage.object("server_tool_use_details").get("web_search_requests"))
        .or(usage.get("num_search_queries"));
    let mut counts = Counts {
        input: usage.get("prompt_tokens").count(),
        output: usage.get("completion_tokens").count(),
        total: usage.get("total_tokens").count(),
        cached_within_input: cached,
        cache_write_within_input: input_details.get("cache_write_tokens").count(),
        reasoning_within_output: reasoning.count(),
        audio_input: input_details.get("audio_tokens").count(),
        image_input: input_details.get("image_tokens").count(),
        audio_output: output_details.get("audio_tokens").count(),
        image_output: output_details.get("image_tokens").count(),
        searches: searches.count(),
        audio_seconds: usage.get("prompt_audio_seconds").count(),
        ..Counts::default()
    };
    find_audio_beside_input(&mut counts);
    find_cached_beside_input(&mut counts);
    counts
}

/// Mistral counts audio in the total alone, where it would pass for reasoning.
fn find_audio_beside_input(counts: &mut Counts) {
    let (Some(input), Some(total)) = (counts.input, counts.total) else { return };
    let unlisted = total.saturating_sub(input + counts.output.unwrap_or(0));
    let has_seconds = counts.audio_seconds.is_some_and(|seconds| seconds > 0);
    if unlisted > 0 && (has_seconds || counts.audio_input == Some(unlisted)) {
        counts.other_beside_input = Some(unlisted);
        counts.audio_input = Some(unlisted);
    }
}

/// Grok on Azure leaves cached input out of both the prompt and the total. That shows when more is
/// cached than the prompt has.
fn find_cached_beside_input(counts: &mut Counts) {
    let (Some(input), Some(cached)) = (counts.input, counts.cached_within_input) else { return };
    if cached > input + counts.other_beside_input.unwrap_or(0) {
        counts.cached_beside_input = counts.cached_within_input.take();
        counts.total = counts.total.map(|total| total + cached);
    }
}

/// xAI states a cost in ticks, of which this many make a dollar.
const TICKS_IN_A_DOLLAR: f64 = 1e10;

/// Reads the cost that OpenRouter, Perplexity and xAI state.
fn read_billing(usage: &Object<'_>, _: Vocabularies, billing: &mut Billing) {
    let cost = usage.get("cost");
    let mut stated = (cost.number())
        .or_else(|| Object::of(cost).get("total_cost").number())
        .or_else(|| Some(usage.get("cost_in_usd_ticks").number()? / TICKS_IN_A_DOLLAR));
    // With the customer's own key, OpenRouter's cost is only its fee, and the maker bills the rest.
    if usage.get("is_byok").is_true() {
        let upstream = usage.object("cost_details").get("upstream_inference_cost").number();
        stated = stated.map(|fee| fee + upstream.unwrap_or(0.0));
    }
    billing.note_stated_cost(stated);
}

/// The codes that say more than a status does, or that come behind a 200 where there is none.
const ERROR_CODES: &[ErrorCode] = &[
    ErrorCode::exhausted("insufficient_quota"),
    ErrorCode::exhausted("credit_balance_exhausted"),
    ErrorCode::exhausted("billing_not_active"),
    ErrorCode::exhausted("organization_spend_limit_exceeded"),
    ErrorCode::exhausted("project_spend_limit_exceeded"),
    ErrorCode::exhausted("api_key_spend_limit_exceeded"),
    ErrorCode::exhausted("organization_usage_limit_exceeded"),
    ErrorCode::throttled("rate_limit_exceeded"),
    ErrorCode::throttled("slow_down"),
    ErrorCode::throttled("RateLimitReached"),
    ErrorCode::bad_credential("invalid_api_key"),
    // Providers keep adding codes that blame the request, and name them in these ways.
    ErrorCode::caller_error("invalid_*"),
    ErrorCode::caller_error("unsupported_*"),
    ErrorCode::caller_error("*_policy"),
    ErrorCode::caller_error("*_policy_violation"),
    ErrorCode::caller_error("*_not_found"),
    ErrorCode::caller_error("*_too_large"),
    ErrorCode::caller_error("content_filter"),
    ErrorCode::too_long("context_length_exceeded"),
    ErrorCode::outage("server_error"),
    ErrorCode::outage("server_is_overloaded"),
    ErrorCode::outage("internal_*"),
    ErrorCode::outage("service_unavailable*"),
    ErrorCode::outage("unavailable_error"),
];

/// Few providers have a code for a prompt that is longer than the model's context, and each has
/// words of its own. Every API's errors are read with this vocabulary, so all are listed here.
const TOO_LONG_MESSAGES: &[&str] = &[
    // OpenAI's chat, vLLM, DeepSeek, Mistral and OpenRouter.
    "maximum context length",
    // OpenAI's Responses.
    "exceeds the context window",
    // Anthropic, on any cloud.
    "prompt is too long",
    "exceed context limit",
    // Gemini.
    "exceeds the maximum number of tokens",
    // Bedrock.
    "Input is too long",
    // llama.cpp.
    "exceeds the available context size",
];

fn read_error<'a>(error: &Object<'a>, context: &ErrorContext, findings: &mut ErrorFindings<'a>) {
    findings.note_code(error.get("code"));
    findings.note_code(error.get("type"));
    // Several compatible servers put the status where OpenAI has a word.
    findings.status = findings.status.or(error.get("status_code")).or(error.get("code"));
    let message = error.get("message").text().unwrap_or_default();
    // Only the message tells these from a throttle that a short wait will end.
    findings.is_too_large |= message.contains("Request too large");
    findings.is_quota_spent |= message.contains("free-models-per-day");
    if TOO_LONG_MESSAGES.iter().any(|words| message.contains(words)) {
        findings.problem = findings.problem.max(Some(Problem::PromptTooLong));
    }
    findings.wait = findings.wait.or_else(|| openrouter_reset(error, context.date));
}

/// The wait until OpenRouter's reset, which it gives in milliseconds since the epoch.
fn openrouter_reset(error: &Object<'_>, date: Option<SystemTime>) -> Option<Duration> {
    let millis = error.object("metadata").object("headers").get("X-RateLimit-Reset").number()?;
    let since_epoch = Duration::try_from_secs_f64(millis / 1000.0).ok()?;
    advice::until(UNIX_EPOCH.checked_add(since_epoch)?, date)
}
