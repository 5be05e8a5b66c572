//! One set of prices, with one for each part of a usage.

use std::fmt;

use crate::support::setting::Amount;

/// A part of a usage that may have a price of its own. The parts do not overlap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Part {
    Input,
    CachedInput,
    CacheWrite,
    CacheWrite1h,
    AudioInput,
    CachedAudioInput,
    ImageInput,
    Output,
    Reasoning,
    AudioOutput,
    ImageOutput,
    Search,
    AudioSecond,
}

impl Part {
    /// Every part, in the order of their discriminants, which index arrays.
    pub(super) const ALL: [Self; 13] = [
        Self::Input,
        Self::CachedInput,
        Self::CacheWrite,
        Self::CacheWrite1h,
        Self::AudioInput,
        Self::CachedAudioInput,
        Self::ImageInput,
        Self::Output,
        Self::Reasoning,
        Self::AudioOutput,
        Self::ImageOutput,
        Self::Search,
        Self::AudioSecond,
    ];

    /// Its key in a `[prices]` table, and its name in messages.
    pub(super) fn key(self) -> &'static str {
        match self {
            Self::Input => "input",
            Self::CachedInput => "cached_input",
            Self::CacheWrite => "cache_write",
            Self::CacheWrite1h => "cache_write_1h",
            Self::AudioInput => "audio_input",
            Self::CachedAudioInput => "cached_audio_input",
            Self::ImageInput => "image_input",
            Self::Output => "output",
            Self::Reasoning => "reasoning",
            Self::AudioOutput => "audio_output",
            Self::ImageOutput => "image_output",
            Self::Search => "per_search",
            Self::AudioSecond => "per_audio_second",
        }
    }

    /// The part whose price this one's follows from one tier to another. `None` unless it counts
    /// tokens.
    pub(super) fn side(self) -> Option<Self> {
        match self {
            Self::Search | Self::AudioSecond => None,
            Self::Output | Self::Reasoning | Self::AudioOutput | Self::ImageOutput => {
                Some(Self::Output)
            }
            _ => Some(Self::Input),
        }
    }

    /// How many of this part a price is given for.
    pub(super) fn quantity(self) -> f64 {
        if self.side().is_some() { 1e6 } else { 1.0 }
    }

    /// What one of this part costs at `price`, in trillionths.
    pub(super) fn picos_each(self, price: f64) -> u128 {
        (price * (1e12 / self.quantity())).round() as u128
    }
}

/// What one model costs. Prices of tokens are for a million of them, and six decimals count.
///
/// A part with no price of its own is booked at the nearest one, and the cost is then
/// [approximate](crate::Outcome::is_cost_approximate).
#[derive(Clone, Copy, PartialEq)]
pub struct Price([Option<Amount>; Part::ALL.len()]);

/// Defines a builder method for each part, named like its key.
macro_rules! parts {
    ($($(#[$doc:meta])* $name:ident: $part:ident;)*) => {$(
        $(#[$doc])*
        #[must_use]
        #[track_caller]
        pub fn $name(self, price: f64) -> Self {
            self.with(Part::$part, Some(Amount::of(Part::$part.key(), price)))
        }
    )*};
}

impl Price {
    pub(super) const EMPTY: Self = Self([None; Part::ALL.len()]);

    /// The prices of input and of output.
    ///
    /// # Panics
    ///
    /// If a price is negative, not a number, or above a billion.
    #[track_caller]
    pub fn new(input: f64, output: f64) -> Self {
        Self::EMPTY
            .with(Part::Input, Some(Amount::of("input", input)))
            .with(Part::Output, Some(Amount::of("output", output)))
    }

    parts! {
        /// The price of input that is read from the provider's prompt cache. The default is `input`.
        cached_input: CachedInput;
        /// The price of input that is written to the prompt cache. The default is 1.25 times
        /// `input` for Claude, and otherwise `input`.
        cache_write: CacheWrite;
        /// The price of input that is written to the prompt cache for an hour. The default is twice
        /// `input` for Claude, and otherwise `cache_write`.
        cache_write_1h: CacheWrite1h;
        /// The price of audio in the input. The default is `input`.
        audio_input: AudioInput;
        /// The price of images in the input. The default is `input`.
        image_input: ImageInput;
        /// The price of audio in the output. The default is `output`.
        audio_output: AudioOutput;
        /// The price of images in the output. The default is `output`.
        image_output: ImageOutput;
        /// The price of one use of the provider's search tool.
        per_search: Search;
        /// The price of one second of audio, for a model that counts seconds and not tokens.
        per_audio_second: AudioSecond;
    }

    pub(super) fn with(mut self, part: Part, price: Option<Amount>) -> Self {
        self.0[part as usize] = price;
        self
    }

    pub(super) fn get(&self, part: Part) -> Option<f64> {
        self.0[part as usize].map(|price| price.0)
    }

    /// Every price, multiplied by `factor`. Fees that do not count tokens stay as they are.
    pub(super) fn times(mut self, factor: f64) -> Self {
        for part in Part::ALL.into_iter().filter(|part| part.side().is_some()) {
            self.0[part as usize] = self.get(part).map(|price| Amount(price * factor));
        }
        self
    }

    /// The parts whose price is above zero, and yet too small to count.
    pub(super) fn rounded_to_zero(&self) -> impl Iterator<Item = Part> {
        let is_lost = |part: Part, price: f64| price > 0.0 && part.picos_each(price) == 0;
        Part::ALL
            .into_iter()
            .filter(move |&part| self.get(part).is_some_and(|it| is_lost(part, it)))
    }

    /// True if every price that is given is zero.
    pub(super) fn is_free(&self) -> bool {
        self.0.iter().flatten().all(|price| price.0 == 0.0)
    }
}

impl fmt::Debug for Price {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Price");
        for part in Part::ALL {
            if let Some(price) = self.get(part) {
                fields.field(part.key(), &price);
            }
        }
        fields.finish()
    }
}
