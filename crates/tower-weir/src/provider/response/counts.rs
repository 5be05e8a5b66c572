//! The providers' many ways to report usage, brought to one meaning.

use serde::Deserialize;

use crate::provider::Usage;
use crate::provider::json::Field;

/// A `usage` or `usageMetadata` object, or the details within one.
#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Reported<'a> {
    prompt_tokens: Field<'a>,
    input_tokens: Field<'a>,
    completion_tokens: Field<'a>,
    output_tokens: Field<'a>,
    total_tokens: Field<'a>,
    prompt_tokens_details: Field<'a>,
    input_tokens_details: Field<'a>,
    completion_tokens_details: Field<'a>,
    output_tokens_details: Field<'a>,
    cached_tokens: Field<'a>,
    prompt_cache_hit_tokens: Field<'a>,
    cache_read_input_tokens: Field<'a>,
    cache_creation_input_tokens: Field<'a>,
    reasoning_tokens: Field<'a>,
    thinking_tokens: Field<'a>,
    #[serde(rename = "promptTokenCount")]
    prompt_count: Field<'a>,
    #[serde(rename = "toolUsePromptTokenCount")]
    tool_use_count: Field<'a>,
    #[serde(rename = "cachedContentTokenCount")]
    cached_count: Field<'a>,
    #[serde(rename = "candidatesTokenCount")]
    candidates_count: Field<'a>,
    #[serde(rename = "thoughtsTokenCount")]
    thoughts_count: Field<'a>,
}

/// The latest value of each count. They are running totals, so a new one replaces the old.
#[derive(Clone, Copy, Default)]
pub(super) struct Counts {
    pub(super) input: Option<u64>,
    pub(super) output: Option<u64>,
    total: Option<u64>,
    /// Within `input`.
    cached: Option<u64>,
    /// Within `output`.
    reasoning: Option<u64>,
    /// Beside `input`: Anthropic's cache reads and writes, and Gemini's tool prompts.
    cache_reads: Option<u64>,
    more_input: Option<u64>,
    /// Beside `output`: Gemini's thoughts.
    thoughts: Option<u64>,
}

impl Counts {
    pub(super) fn update(&mut self, usage: Field<'_>) {
        let Some(new) = usage.parse::<Reported<'_>>() else { return };
        let set = |count: &mut Option<u64>, field: Field<'_>| *count = field.count().or(*count);
        set(&mut self.input, new.prompt_tokens.or(new.input_tokens).or(new.prompt_count));
        set(&mut self.output, new.completion_tokens.or(new.output_tokens).or(new.candidates_count));
        set(&mut self.total, new.total_tokens);
        set(&mut self.cached, new.prompt_cache_hit_tokens.or(new.cached_count));
        set(&mut self.thoughts, new.thoughts_count);
        // Some compatible servers copy Anthropic's fields beside a `prompt_tokens` that has them.
        if !new.prompt_tokens.is_set() {
            set(&mut self.cache_reads, new.cache_read_input_tokens);
            set(&mut self.more_input, new.cache_creation_input_tokens.or(new.tool_use_count));
        }
        let input = new.prompt_tokens_details.or(new.input_tokens_details);
        if let Some(input) = input.parse::<Reported<'_>>() {
            set(&mut self.cached, input.cached_tokens);
        }
        let output = new.completion_tokens_details.or(new.output_tokens_details);
        if let Some(output) = output.parse::<Reported<'_>>() {
            set(&mut self.reasoning, output.reasoning_tokens.or(output.thinking_tokens));
        }
    }

    pub(super) fn replace(&mut self, usage: Usage) {
        *self = Self {
            input: Some(usage.input_tokens()),
            output: Some(usage.output_tokens()),
            cached: Some(usage.cached_input_tokens()),
            reasoning: Some(usage.reasoning_tokens()),
            ..Self::default()
        };
    }

    /// True if both the input and the output were reported.
    pub(super) fn is_full(&self) -> bool {
        self.input.is_some() && self.output.is_some()
    }

    /// The usage, with our own counts in place of those that were not reported.
    ///
    /// Unless `is_final`, the reported counts may date from a stream's first event.
    pub(super) fn usage(&self, sent: u64, passed: u64, is_final: bool) -> Usage {
        let or_zero = Option::unwrap_or_default;
        let beside = or_zero(self.cache_reads) + or_zero(self.more_input);
        // Some servers fill in zeros for what they do not count. No prompt is free.
        let input = self.input.map(|input| input + beside).filter(|&input| input > 0 || sent == 0);
        let listed = or_zero(self.output) + or_zero(self.thoughts);
        // Gemini's OpenAI-compatible endpoint shows its reasoning only in the total.
        let unlisted = input.map_or(0, |input| or_zero(self.total).saturating_sub(input + listed));
        let reasoning = or_zero(self.thoughts.or(self.reasoning)).max(unlisted);
        let reported = listed + unlisted;
        let is_counted = self.output.is_some() && input.is_some();
        let has_output = is_final && (is_counted || reported > 0 || passed == 0);
        let output = if has_output { reported } else { reported.max(passed) };
        let usage = Usage::new(input.unwrap_or(sent), output)
            .with_reasoning_tokens(reasoning)
            .with_cached_input_tokens(or_zero(self.cache_reads.or(self.cached)));
        if has_output && input.is_some() { usage } else { usage.into_estimate() }
    }
}
