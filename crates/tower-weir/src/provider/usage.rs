//! The tokens that a call used, and the units in which quotas count them.
//!
//! Providers differ on what their counts include. A [`Usage`] has one meaning for all of them.

use serde::Serialize;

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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Usage {
    input_tokens: u64,
    output_tokens: u64,
    cached_input_tokens: u64,
    reasoning_tokens: u64,
    is_estimated: bool,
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

    /// True if the provider did not report all of this, and the rest is estimated from what passed.
    pub fn is_estimated(&self) -> bool {
        self.is_estimated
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
    }
}
