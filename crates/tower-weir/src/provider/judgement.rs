//! What became of a call, and whose fault that is.
//!
//! Every outcome but a success has one [`Owner`], and only the owner pays for it. That is decided
//! here and nowhere else, so the retries, the routes, the breaker and the limiter cannot disagree.
//! A status, an error's code and a gRPC result are each reduced to a [`Problem`], and
//! [`Judgement::of`] has one row for each problem.

use std::time::Duration;

use http::StatusCode;

use super::advice::Advice;
use super::verdict::Verdict;

/// Quotas that callers share are for a minute, so their pauses are shorter than this. A longer one
/// is about one account's plan.
const LONGEST_SHARED_PAUSE: Duration = Duration::from_secs(120);

/// What became of a call, whose fault that is, and what the provider said about trying again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Judgement {
    pub(crate) verdict: Verdict,
    pub(crate) advice: Advice,
    /// `None` for a success.
    pub(crate) fault: Option<Fault>,
}

/// Who answers for an outcome that is no success, and what the provider took for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Fault {
    pub(crate) owner: Owner,
    /// False if the owner is a guess, as with an error code that we do not know. Such a fault must
    /// not be held against other callers unless they meet it too.
    pub(crate) is_sure: bool,
    pub(crate) refund: Refund,
    /// The call is too long for this model, though it may suit another.
    pub(crate) is_prompt_too_long: bool,
}

/// The faults of attempts that got no response.
impl Fault {
    /// The provider could not be reached, or hung up.
    pub(crate) const OUTAGE: Self = Self {
        owner: Owner::Endpoint,
        is_sure: true,
        refund: Refund::Nothing,
        is_prompt_too_long: false,
    };
    /// The caller's own upload broke or stalled.
    pub(crate) const UPLOAD: Self = Self { owner: Owner::Call, ..Self::OUTAGE };
    /// The connection broke while a large body was being sent, which is how some servers refuse one.
    pub(crate) const MAYBE_TOO_LARGE: Self = Self { is_sure: false, ..Self::UPLOAD };
}

/// Whose fault an outcome is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Owner {
    /// The request, or its caller. No other call is affected, and another attempt would fail too.
    Call,
    /// The key or its account. Only calls with the same credential are affected.
    Credential,
    /// The host or the model. Its circuit and its lane may be affected.
    Endpoint,
    /// These layers, or the service that they wrap. It says nothing about the provider.
    Us,
}

/// What a call gets back because the provider turned it away without charge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Refund {
    /// The provider did some of the work, or may have.
    Nothing,
    /// Its tokens and its money. The provider has still counted the request.
    Tokens,
    /// Its request too, since the provider found no account to count it against.
    TokensAndRequest,
}

/// What went wrong, in terms that are the same for every API.
///
/// An error may have several codes, such as a general type and a particular code. Of the problems
/// that they stand for, the one that is listed last here counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Problem {
    /// Something failed that we do not understand, and that the request may have caused.
    Unexplained,
    /// The provider failed, timed out or is overloaded.
    Outage,
    /// The provider has no room for calls of this kind, though it may have for others.
    NoCapacity,
    /// The call ran into another one, such as over a lock.
    Conflict,
    /// The request is malformed, or against the provider's policy.
    BadRequest,
    /// The prompt is longer than the model's context.
    PromptTooLong,
    /// The credential may not make this call.
    Forbidden,
    /// The credential is missing, wrong or expired.
    BadCredential,
    /// Calls are coming too fast.
    Throttle,
    /// The call is larger than a whole quota.
    LargerThanQuota,
    /// The account has no credit left, or has spent a quota of a day or longer.
    EmptyAccount,
}

impl Problem {
    /// What a status means, unless it is no error's.
    pub(super) fn of_status(status: StatusCode) -> Option<Self> {
        Some(match status.as_u16() {
            401 => Self::BadCredential,
            402 => Self::EmptyAccount,
            403 => Self::Forbidden,
            409 => Self::Conflict,
            429 => Self::Throttle,
            // Groq says with this that its flex tier is full.
            498 => Self::NoCapacity,
            // These are about what the request asks for, although SDKs try them again.
            501 | 505 => Self::Unexplained,
            408 | 500.. => Self::Outage,
            400.. => Self::BadRequest,
            _ => return None,
        })
    }
}

impl Judgement {
    /// The judgement on a problem that the provider reported with this advice.
    pub(super) fn of(problem: Problem, advice: Advice) -> Self {
        use Owner::{Call, Credential, Endpoint};
        use Refund::{Nothing, Tokens, TokensAndRequest};
        use Verdict::{CallerError, Failed, QuotaExhausted, Throttled};

        let sure = |verdict, owner, refund| Self::new(verdict, owner, refund);
        let unsure = |verdict, owner, refund| Self::new(verdict, owner, refund).unsure();
        let judgement = match problem {
            Problem::Unexplained => unsure(Failed, Endpoint, Nothing),
            Problem::Outage => sure(Failed, Endpoint, Nothing),
            Problem::NoCapacity => unsure(Failed, Endpoint, Tokens),
            Problem::Conflict => unsure(CallerError, Endpoint, Tokens),
            Problem::BadRequest | Problem::PromptTooLong => sure(CallerError, Call, Tokens),
            // Some providers forbid a prompt, and not a key, with the same status.
            Problem::Forbidden => unsure(CallerError, Credential, TokensAndRequest),
            Problem::BadCredential => sure(CallerError, Credential, TokensAndRequest),
            Problem::Throttle => match advice.wait {
                Some(wait) if wait > LONGEST_SHARED_PAUSE => sure(Throttled, Credential, Tokens),
                Some(_) => sure(Throttled, Endpoint, Tokens),
                // A feature that the plan lacks is refused in this way too.
                None => unsure(Throttled, Endpoint, Tokens),
            },
            Problem::LargerThanQuota => sure(QuotaExhausted, Call, Tokens),
            Problem::EmptyAccount => sure(QuotaExhausted, Credential, Tokens),
        };
        let is_prompt_too_long = problem == Problem::PromptTooLong;
        let fault = judgement.fault.map(|fault| Fault { is_prompt_too_long, ..fault });
        Self { advice, fault, ..judgement }
    }

    /// The judgement on an outcome of which only the verdict is known, such as a broken connection.
    pub(crate) fn bare(verdict: Verdict) -> Self {
        let owner = match verdict {
            Verdict::Success => return Self { verdict, advice: Advice::default(), fault: None },
            Verdict::Failed | Verdict::Throttled => Owner::Endpoint,
            Verdict::QuotaExhausted => Owner::Credential,
            Verdict::CallerError | Verdict::Cancelled => Owner::Call,
            Verdict::Refused => Owner::Us,
        };
        Self::new(verdict, owner, Refund::Nothing)
    }

    /// Whose fault the outcome is, unless it is a success.
    pub(crate) fn owner(&self) -> Option<Owner> {
        self.fault.map(|fault| fault.owner)
    }

    pub(crate) fn is_prompt_too_long(&self) -> bool {
        self.fault.is_some_and(|fault| fault.is_prompt_too_long)
    }

    /// What the call gets back.
    pub(crate) fn refund(&self) -> Refund {
        self.fault.map_or(Refund::Nothing, |fault| fault.refund)
    }

    /// The same judgement on a call that the provider had begun to work on, and so charges for.
    pub(super) fn charged(self) -> Self {
        Self { fault: self.fault.map(|fault| Fault { refund: Refund::Nothing, ..fault }), ..self }
    }

    fn new(verdict: Verdict, owner: Owner, refund: Refund) -> Self {
        let fault = Fault { owner, is_sure: true, refund, is_prompt_too_long: false };
        Self { verdict, advice: Advice::default(), fault: Some(fault) }
    }

    fn unsure(self) -> Self {
        Self { fault: self.fault.map(|fault| Fault { is_sure: false, ..fault }), ..self }
    }
}
