//! The counts that providers report, and how they add up to a [`Usage`].
//!
//! APIs differ on whether cached input and reasoning are part of their main counts or stand beside
//! them. A vocabulary puts each number in the field that says which it is, and the sums are made
//! here.

use crate::provider::details::Details;
use crate::provider::usage::Usage;

/// Defines [`Counts`] from one list of its fields, so that its methods cannot miss any.
macro_rules! counts {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// The counts of one call. Each is absent unless the provider reported it.
        #[derive(Clone, Copy, Default)]
        pub(crate) struct Counts {
            $($(#[$doc])* pub(crate) $name: Option<u64>,)*
        }

        impl Counts {
            /// Replaces the counts that `newer` has, since counts are running totals.
            pub(crate) fn update(&mut self, newer: &Self) {
                $(if newer.$name.is_some() {
                    self.$name = newer.$name;
                })*
            }

            /// Takes the counts of `other` in place of the ones that are absent.
            pub(crate) fn fill_in(&mut self, other: &Self) {
                $(if other.$name.is_some() && self.$name.is_none() {
                    self.$name = other.$name;
                })*
            }
        }
    };
}

counts! {
    input,
    output,
    /// All input and output together.
    total,
    /// Input that was read from the prompt cache, and that `input` includes.
    cached_within_input,
    /// Input that was read from the prompt cache, and that `input` leaves out.
    cached_beside_input,
    /// Input that was written to the prompt cache, and that `input` includes.
    cache_write_within_input,
    /// Input that was written to the prompt cache, and that `input` leaves out.
    cache_write_beside_input,
    /// The part of either kind of write that is kept for an hour.
    cache_write_1h,
    /// Other input that `input` leaves out, such as the prompts of tools.
    other_beside_input,
    /// Reasoning that `output` includes.
    reasoning_within_output,
    /// Reasoning that `output` leaves out.
    reasoning_beside_output,
    /// The part of all input that was audio, cached or not.
    audio_input,
    /// The part of that audio which was read from the prompt cache.
    cached_audio,
    /// The part of all input that was images.
    image_input,
    /// The part of `output` that was audio.
    audio_output,
    /// The part of `output` that was images.
    image_output,
    /// The searches that the provider made and bills for.
    searches,
    /// The length of the audio in the input.
    audio_seconds,
}

/// Our own counts of a call, which stand in for those that the provider did not report.
#[derive(Clone, Copy, Default)]
pub(crate) struct Estimate {
    /// The tokens of the request.
    pub(crate) sent: u64,
    /// The tokens of the text that has passed in answer.
    pub(crate) passed: u64,
}

impl Counts {
    /// True if both the input and the output were reported.
    pub(crate) fn is_full(&self) -> bool {
        self.input.is_some() && self.output.is_some()
    }

    /// True if anything was reported that can be paid for.
    pub(crate) fn is_any(&self) -> bool {
        self.input.or(self.output).or(self.total).or(self.audio_seconds).is_some()
    }

    /// The usage, with `estimate` in place of what was not reported.
    ///
    /// Unless `is_final`, the reported counts may date from a stream's first event.
    pub(crate) fn usage(&self, estimate: Estimate, is_final: bool) -> Usage {
        let Estimate { sent, passed } = estimate;
        let or_zero = Option::unwrap_or_default;

        let beside = or_zero(self.cached_beside_input)
            + or_zero(self.cache_write_beside_input)
            + or_zero(self.other_beside_input);
        // A call that generates nothing may report only its total, which is then all input.
        let lone_total = self.total.filter(|_| self.output.is_none() && passed == 0);
        // A transcription may be counted in seconds, and then has no tokens.
        let lone_seconds = self.audio_seconds.map(|_| 0);
        // Some servers fill in zeros for what they do not count. No prompt is free.
        let input = self.input.map(|input| input + beside).or(lone_total).or(lone_seconds);
        let input = input.filter(|&input| input > 0 || sent == 0);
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
            .with_cached_input_tokens(cached)
            .with_details(self.details());
        if has_output && input.is_some() { usage } else { usage.into_estimate() }
    }

    fn details(&self) -> Details {
        let or_zero = Option::unwrap_or_default;
        let cache_write = self.cache_write_beside_input.or(self.cache_write_within_input);
        Details {
            cache_write_tokens: or_zero(cache_write),
            cache_write_1h_tokens: or_zero(self.cache_write_1h),
            audio_input_tokens: or_zero(self.audio_input),
            cached_audio_tokens: or_zero(self.cached_audio),
            image_input_tokens: or_zero(self.image_input),
            audio_output_tokens: or_zero(self.audio_output),
            image_output_tokens: or_zero(self.image_output),
            searches: or_zero(self.searches),
            audio_seconds: or_zero(self.audio_seconds),
        }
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
