//! What holds for Claude wherever it is served, and in whichever API.
//!
//! Anthropic, the clouds and the aggregators each name the models in their own way, but all of
//! those names have the word `claude`.

/// What writing to the prompt cache costs, as multiples of the price of input.
#[derive(Clone, Copy)]
pub(crate) struct CacheWriteFactors {
    pub(crate) five_minutes: f64,
    pub(crate) one_hour: f64,
}

impl CacheWriteFactors {
    /// The factors that the maker of `model` documents for all of its models, if it does.
    pub(crate) fn of(model: &str) -> Option<Self> {
        is_claude(model).then_some(Self { five_minutes: 1.25, one_hour: 2.0 })
    }
}

fn is_claude(model: &str) -> bool {
    const NAME: &[u8] = b"claude";
    model.as_bytes().windows(NAME.len()).any(|part| part.eq_ignore_ascii_case(NAME))
}
