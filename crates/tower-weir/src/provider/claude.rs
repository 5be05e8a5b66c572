//! What holds for Claude wherever it is served, and in whichever API.
//!
//! Anthropic, the clouds and the aggregators each name the models in their own way, but all of
//! those names have the word `claude`.

/// Claude is given a prompt of its own on how to use tools. In recorded calls, this was the median
/// of the input tokens beyond the text of the request.
const TOOL_PROMPT_TOKENS: u64 = 550;

/// The input tokens that `model` adds to any call that has tools.
pub(super) fn tokens_added_for_tools(model: &str) -> u64 {
    if is_claude(model) { TOOL_PROMPT_TOKENS } else { 0 }
}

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
