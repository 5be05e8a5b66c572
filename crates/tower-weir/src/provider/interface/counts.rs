//! The counts that providers report, and how they add up to a [`Usage`].
//!
//! APIs differ on whether cached input and reasoning are part of their main counts or stand beside
//! them. A vocabulary puts each number in the field that says which it is, and the sums are made
//! here.

use crate::provider::usage::Usage;

/// The counts of one call. Each is absent unless the provider reported it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Counts {
    pub(crate) input: Option<u64>,
    pub(crate) output: Option<u64>,
    /// All input and output together.
    pub(crate) total: Option<u64>,
    /// Input that was read from the prompt cache, and that `input` includes.
    pub(crate) cached_within_input: Option<u64>,
    /// Input that was read from the prompt cache, and that `input` leaves out.
    pub(crate) cached_beside_input: Option<u64>,
    /// Other input that `input` leaves out, such as cache writes or the prompts of tools.
    pub(crate) other_beside_input: Option<u64>,
    /// Reasoning that `output` includes.
    pub(crate) reasoning_within_output: Option<u64>,
    /// Reasoning that `output` leaves out.
    pub(crate) reasoning_beside_output: Option<u64>,
}

/// Our own counts of a call, which stand in for those that the provider did not report.
#[derive(Clone, Copy)]
pub(crate) struct Estimate {
    /// The tokens of the request.
    pub(crate) sent: u64,
    /// The tokens of the text that has passed in answer.
    pub(crate) passed: u64,
}

impl Counts {
    /// These counts, with those of `other` in place of the ones that are absent.
    ///
    /// Counts are running totals, so `newer.or(older)` brings them up to date.
    pub(crate) fn or(self, other: Self) -> Self {
        Self {
            input: self.input.or(other.input),
            output: self.output.or(other.output),
            total: self.total.or(other.total),
            cached_within_input: self.cached_within_input.or(other.cached_within_input),
            cached_beside_input: self.cached_beside_input.or(other.cached_beside_input),
            other_beside_input: self.other_beside_input.or(other.other_beside_input),
            reasoning_within_output: self.reasoning_within_output.or(other.reasoning_within_output),
            reasoning_beside_output: self.reasoning_beside_output.or(other.reasoning_beside_output),
        }
    }

    /// True if both the input and the output were reported.
    pub(crate) fn is_full(&self) -> bool {
        self.input.is_some() && self.output.is_some()
    }

    /// The usage, with `estimate` in place of what was not reported.
    ///
    /// Unless `is_final`, the reported counts may date from a stream's first event.
    pub(crate) fn usage(&self, estimate: Estimate, is_final: bool) -> Usage {
        let Estimate { sent, passed } = estimate;
        let or_zero = Option::unwrap_or_default;

        let beside = or_zero(self.cached_beside_input) + or_zero(self.other_beside_input);
        // Some servers fill in zeros for what they do not count. No prompt is free.
        let input = self.input.map(|input| input + beside).filter(|&input| input > 0 || sent == 0);
        let cached = or_zero(self.cached_beside_input.or(self.cached_within_input));

        let listed = or_zero(self.output) + or_zero(self.reasoning_beside_output);
        // Some compatible servers show their reasoning only in the total.
        let unlisted = input.map_or(0, |input| or_zero(self.total).saturating_sub(input + listed));
        let reasoning = or_zero(self.reasoning_beside_output.or(self.reasoning_within_output));
        let reported = listed + unlisted;
        let is_counted = self.output.is_some() && input.is_some();
        let has_output = is_final && (is_counted || reported > 0 || passed == 0);
        let output = if has_output { reported } else { reported.max(passed) };

        let usage = Usage::new(input.unwrap_or(sent), output)
            .with_reasoning_tokens(reasoning.max(unlisted))
            .with_cached_input_tokens(cached);
        if has_output && input.is_some() { usage } else { usage.into_estimate() }
    }
}

impl From<Usage> for Counts {
    fn from(usage: Usage) -> Self {
        Self {
            input: Some(usage.input_tokens()),
            output: Some(usage.output_tokens()),
            cached_within_input: Some(usage.cached_input_tokens()),
            reasoning_within_output: Some(usage.reasoning_tokens()),
            ..Self::default()
        }
    }
}
