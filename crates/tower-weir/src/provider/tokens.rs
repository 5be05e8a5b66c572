//! A size that the caller states for a call, which spares us from estimating it.

use super::usage::MAX_COUNT;

/// A request extension that states a call's size, in place of the estimate.
///
/// The usage that the provider reports still corrects it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tokens {
    pub(super) input: u64,
    pub(super) output: u64,
}

impl Tokens {
    /// The tokens of the prompt, and those expected in answer.
    pub fn new(input: u64, output: u64) -> Self {
        Self { input: input.min(MAX_COUNT), output: output.min(MAX_COUNT) }
    }
}
