//! The classes of outcome that the layers act on.
//!
//! A verdict is what users see of a `Judgement`, which also says whose fault the outcome is.

use std::fmt;

use serde::Serialize;

/// What became of a call. Every layer acts on the same verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Verdict {
    /// The provider answered.
    Success,
    /// The provider is healthy, and asks us to slow down.
    Throttled,
    /// A short wait will not help: no credit, a spent daily quota, or a call larger than the quota.
    QuotaExhausted,
    /// The provider is overloaded, failed, timed out or could not be reached.
    Failed,
    /// The provider found fault with the request.
    CallerError,
    /// One of these layers refused the call. The response has a [`Refusal`](crate::Refusal).
    Refused,
    /// The caller left, or its deadline passed, before the response ended.
    Cancelled,
}

impl Verdict {
    /// The name in metrics, logs and snapshots.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Success => "success",
            Self::Throttled => "throttled",
            Self::QuotaExhausted => "quota_exhausted",
            Self::Failed => "failed",
            Self::CallerError => "caller_error",
            Self::Refused => "refused",
            Self::Cancelled => "cancelled",
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}
