//! The parts of a call's usage that have prices of their own.

use serde::Serialize;

/// Counts that a [`Usage`](super::Usage) has beside its totals. Most calls have none of them, so
/// those that are zero are left out when it is serialised.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub(crate) struct Details {
    /// Input that was written to the prompt cache, for any lifetime.
    #[serde(skip_serializing_if = "is_zero")]
    pub(crate) cache_write_tokens: u64,
    /// The part of those writes that is kept for an hour.
    #[serde(skip_serializing_if = "is_zero")]
    pub(crate) cache_write_1h_tokens: u64,
    /// Input that was audio, cached or not.
    #[serde(skip_serializing_if = "is_zero")]
    pub(crate) audio_input_tokens: u64,
    /// The part of that audio which was read from the prompt cache.
    #[serde(skip_serializing_if = "is_zero")]
    pub(crate) cached_audio_tokens: u64,
    #[serde(skip_serializing_if = "is_zero")]
    pub(crate) image_input_tokens: u64,
    #[serde(skip_serializing_if = "is_zero")]
    pub(crate) audio_output_tokens: u64,
    #[serde(skip_serializing_if = "is_zero")]
    pub(crate) image_output_tokens: u64,
    #[serde(skip_serializing_if = "is_zero")]
    pub(crate) searches: u64,
    /// The length of the audio in the input.
    #[serde(skip_serializing_if = "is_zero")]
    pub(crate) audio_seconds: u64,
}

impl Details {
    /// Every count. Cache entries store them in this order, so it must not change.
    pub(crate) fn counts_mut(&mut self) -> [&mut u64; 9] {
        [
            &mut self.cache_write_tokens,
            &mut self.cache_write_1h_tokens,
            &mut self.audio_input_tokens,
            &mut self.cached_audio_tokens,
            &mut self.image_input_tokens,
            &mut self.audio_output_tokens,
            &mut self.image_output_tokens,
            &mut self.searches,
            &mut self.audio_seconds,
        ]
    }

    pub(super) fn map(mut self, change: impl Fn(u64) -> u64) -> Self {
        for count in self.counts_mut() {
            *count = change(*count);
        }
        self
    }

    pub(super) fn add(&mut self, more: &Self) {
        let mut more = *more;
        for (count, more) in self.counts_mut().into_iter().zip(more.counts_mut()) {
            *count = count.saturating_add(*more);
        }
    }
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}
