//! The tokens that a call used, and the units in which quotas count them.
//!
//! Providers differ on what their counts include. A [`Usage`] has one meaning for all of them.

use serde::Serialize;

use super::details::Details;

/// No call is this large. Counts are held below it, so that their sums cannot overflow.
pub(super) const MAX_COUNT: u64 = 1 << 32;

/// What a quota counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unit {
    Requests,
    Tokens,
    InputTokens,
    OutputTokens,
}

impl Unit {
    /// Every unit, in the order of their discriminants, which index arrays.
    pub const ALL: [Self; 4] =
        [Self::Requests, Self::Tokens, Self::InputTokens, Self::OutputTokens];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Requests => "requests",
            Self::Tokens => "tokens",
            Self::InputTokens => "input_tokens",
            Self::OutputTokens => "output_tokens",
        }
    }

    pub fn counts_output(self) -> bool {
        matches!(self, Self::Tokens | Self::OutputTokens)
    }
}

/// The tokens that a call used, with one meaning across providers.
///
/// The input and the output are totals, over all the passes that the provider made for the call.
/// The other counts of tokens are parts of those two.
///
/// Two usages are equal if their input, output, cached input and reasoning are, and both or neither
/// are estimated. So a usage that a provider reported equals the one that you build from those.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Usage {
    input_tokens: u64,
    output_tokens: u64,
    cached_input_tokens: u64,
    reasoning_tokens: u64,
    is_estimated: bool,
    #[serde(flatten)]
    details: Details,
}

impl Usage {
    /// Usage as a provider reported it.
    pub fn new(input_tokens: u64, output_tokens: u64) -> Self {
        Self {
            input_tokens: input_tokens.min(MAX_COUNT),
            output_tokens: output_tokens.min(MAX_COUNT),
            ..Self::default()
        }
    }

    /// Says how much of the input was read from the provider's prompt cache.
    #[must_use]
    pub fn with_cached_input_tokens(self, tokens: u64) -> Self {
        Self { cached_input_tokens: tokens.min(self.input_tokens), ..self }
    }

    /// Says how much of the output was reasoning.
    #[must_use]
    pub fn with_reasoning_tokens(self, tokens: u64) -> Self {
        Self { reasoning_tokens: tokens.min(self.output_tokens), ..self }
    }

    /// All tokens of the prompt, cached ones included.
    pub fn input_tokens(&self) -> u64 {
        self.input_tokens
    }

    /// All tokens generated, reasoning included.
    pub fn output_tokens(&self) -> u64 {
        self.output_tokens
    }

    /// The part of the input that was read from the provider's prompt cache.
    pub fn cached_input_tokens(&self) -> u64 {
        self.cached_input_tokens
    }

    /// The part of the output that was reasoning.
    pub fn reasoning_tokens(&self) -> u64 {
        self.reasoning_tokens
    }

    /// The part of the input that was written to the provider's prompt cache, for any lifetime.
    pub fn cache_write_tokens(&self) -> u64 {
        self.details.cache_write_tokens
    }

    /// The part of those writes that the provider keeps for an hour.
    pub fn cache_write_1h_tokens(&self) -> u64 {
        self.details.cache_write_1h_tokens
    }

    /// The part of the input that was audio, where the provider says so.
    pub fn audio_input_tokens(&self) -> u64 {
        self.details.audio_input_tokens
    }

    /// The part of the input that was images, where the provider says so.
    pub fn image_input_tokens(&self) -> u64 {
        self.details.image_input_tokens
    }

    /// The part of the output that was audio.
    pub fn audio_output_tokens(&self) -> u64 {
        self.details.audio_output_tokens
    }

    /// The part of the output that was images.
    pub fn image_output_tokens(&self) -> u64 {
        self.details.image_output_tokens
    }

    /// How many times the provider searched the web for the call.
    pub fn searches(&self) -> u64 {
        self.details.searches
    }

    /// The length of the audio in the input, rounded up, where the provider counts that.
    pub fn audio_seconds(&self) -> u64 {
        self.details.audio_seconds
    }

    /// True if the provider did not report all of this, and the rest is estimated from what passed.
    pub fn is_estimated(&self) -> bool {
        self.is_estimated
    }

    pub(crate) fn details(&self) -> Details {
        self.details
    }

    /// Sets the details, each cut down to the total that it is a part of. Set the cached input
    /// first.
    pub(crate) fn with_details(self, details: Details) -> Self {
        let Self { input_tokens: input, output_tokens: output, .. } = self;
        let cache_write_tokens = details.cache_write_tokens.min(input - self.cached_input_tokens);
        let audio_input_tokens = details.audio_input_tokens.min(input);
        let audio_output_tokens = details.audio_output_tokens.min(output);
        let most_cached_audio = audio_input_tokens.min(self.cached_input_tokens);
        let details = Details {
            cache_write_tokens,
            cache_write_1h_tokens: details.cache_write_1h_tokens.min(cache_write_tokens),
            audio_input_tokens,
            cached_audio_tokens: details.cached_audio_tokens.min(most_cached_audio),
            image_input_tokens: details.image_input_tokens.min(input - audio_input_tokens),
            audio_output_tokens,
            image_output_tokens: details.image_output_tokens.min(output - audio_output_tokens),
            searches: details.searches.min(MAX_COUNT),
            audio_seconds: details.audio_seconds.min(MAX_COUNT),
        };
        Self { details, ..self }
    }

    /// True if there is nothing to pay for.
    pub(crate) fn is_nothing(&self) -> bool {
        self.input_tokens == 0 && self.output_tokens == 0 && self.details == Details::default()
    }

    pub(crate) fn into_estimate(self) -> Self {
        Self { is_estimated: true, ..self }
    }

    pub(crate) fn add(&mut self, more: &Self) {
        self.input_tokens = self.input_tokens.saturating_add(more.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(more.output_tokens);
        self.cached_input_tokens =
            self.cached_input_tokens.saturating_add(more.cached_input_tokens);
        self.reasoning_tokens = self.reasoning_tokens.saturating_add(more.reasoning_tokens);
        self.is_estimated |= more.is_estimated;
        self.details.add(&more.details);
    }
}

impl PartialEq for Usage {
    fn eq(&self, other: &Self) -> bool {
        self.input_tokens == other.input_tokens
            && self.output_tokens == other.output_tokens
            && self.cached_input_tokens == other.cached_input_tokens
            && self.reasoning_tokens == other.reasoning_tokens
            && self.is_estimated == other.is_estimated
    }
}

impl Eq for Usage {}
