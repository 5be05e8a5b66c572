//! What can be found in a provider's error.
//!
//! Each vocabulary picks out of an error what its API puts there. The verdict is then reached in
//! one place, `response/error.rs`, by the same rules for all.

use std::borrow::Cow;
use std::time::{Duration, SystemTime};

use crate::provider::json::Field;
use crate::provider::verdict::Verdict;

/// What one code of an error means.
pub(crate) struct ErrorCode {
    pub(crate) code: &'static str,
    pub(crate) verdict: Verdict,
}

impl ErrorCode {
    /// A code for an account that has no credit or quota left.
    pub(crate) const fn exhausted(code: &'static str) -> Self {
        Self { code, verdict: Verdict::QuotaExhausted }
    }

    /// A code that asks us to slow down.
    pub(crate) const fn throttled(code: &'static str) -> Self {
        Self { code, verdict: Verdict::Throttled }
    }

    /// A code that finds fault with the request.
    pub(crate) const fn caller_error(code: &'static str) -> Self {
        Self { code, verdict: Verdict::CallerError }
    }
}

/// What a vocabulary may need to know of the call whose error it reads.
pub(crate) struct ErrorContext {
    /// The input tokens that the request surely had.
    pub(crate) sure_input: u64,
    /// The time by the provider's own clock, if it gave one.
    pub(crate) date: Option<SystemTime>,
}

/// What the vocabularies have found in one error.
#[derive(Default)]
pub(crate) struct ErrorFindings<'a> {
    /// Every value that may be a code. Any vocabulary's `error_codes` may explain it.
    pub(crate) codes: Vec<Cow<'a, str>>,
    /// The HTTP status that the error states for itself, which counts if it came behind a 200.
    pub(crate) status: Field<'a>,
    /// The least time to wait before trying again.
    pub(crate) wait: Option<Duration>,
    /// If this is a throttle, it is one that no short wait will end.
    pub(crate) is_hopeless: bool,
    /// The key was rejected, whatever the status says.
    pub(crate) is_key_invalid: bool,
}

impl<'a> ErrorFindings<'a> {
    /// Notes a value that may be a code, if it is a string.
    pub(crate) fn note_code(&mut self, code: Field<'a>) {
        self.codes.extend(code.text());
    }
}
