//! What can be found in a provider's error.
//!
//! Each vocabulary picks out of an error what its API puts there. `response/error.rs` then weighs
//! those findings, by the same rules for all.

use std::borrow::Cow;
use std::time::{Duration, SystemTime};

use crate::provider::json::Field;
use crate::provider::judgement::Problem;

/// What one code of an error means.
pub(crate) struct ErrorCode {
    /// With a `*` at one end, it stands for all codes that begin or end like it.
    pub(crate) code: &'static str,
    pub(crate) problem: Problem,
}

impl ErrorCode {
    /// A code for an account that has no credit or quota left.
    pub(crate) const fn exhausted(code: &'static str) -> Self {
        Self { code, problem: Problem::EmptyAccount }
    }

    /// A code that asks us to slow down.
    pub(crate) const fn throttled(code: &'static str) -> Self {
        Self { code, problem: Problem::Throttle }
    }

    /// A code that finds fault with the request.
    pub(crate) const fn caller_error(code: &'static str) -> Self {
        Self { code, problem: Problem::BadRequest }
    }

    /// A code for a prompt that is longer than the model's context.
    pub(crate) const fn too_long(code: &'static str) -> Self {
        Self { code, problem: Problem::PromptTooLong }
    }

    /// A code for a key that is missing, wrong or expired.
    pub(crate) const fn bad_credential(code: &'static str) -> Self {
        Self { code, problem: Problem::BadCredential }
    }

    /// A code for a key that may not make this call.
    pub(crate) const fn forbidden(code: &'static str) -> Self {
        Self { code, problem: Problem::Forbidden }
    }

    /// A code with which the provider owns up to a failure. One that nobody lists is a failure too,
    /// but is not held against other callers.
    pub(crate) const fn outage(code: &'static str) -> Self {
        Self { code, problem: Problem::Outage }
    }

    /// A code for a failure that the call itself may have caused, whatever its status says.
    pub(crate) const fn unexplained(code: &'static str) -> Self {
        Self { code, problem: Problem::Unexplained }
    }

    pub(crate) fn matches(&self, code: &str) -> bool {
        self.code == code
            || self.code.strip_suffix('*').is_some_and(|start| code.starts_with(start))
            || self.code.strip_prefix('*').is_some_and(|end| code.ends_with(end))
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
    /// If this is a throttle, it is for a quota that no short wait will renew.
    pub(crate) is_quota_spent: bool,
    /// If this is a throttle, the call is larger than the whole quota.
    pub(crate) is_too_large: bool,
    /// What the error's message or details show. It counts as one more code.
    pub(crate) problem: Option<Problem>,
}

impl<'a> ErrorFindings<'a> {
    /// Notes a value that may be a code, if it is a string.
    pub(crate) fn note_code(&mut self, code: Field<'a>) {
        self.codes.extend(code.text());
    }
}
