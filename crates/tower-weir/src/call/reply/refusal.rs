//! The responses that the layers make themselves.

use std::fmt;
use std::time::Duration;

use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, Response, StatusCode};

use crate::body::Body;
use crate::provider::{Advice, Verdict, grpc};

/// A response extension that marks a response as made by one of the layers, and says why.
///
/// The response also says so in a JSON error, or in a gRPC status, which SDKs show as they would
/// the provider's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    kind: RefusalKind,
    message: String,
    retry_after: Option<Duration>,
}

/// The kinds of [`Refusal`], each with its HTTP status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RefusalKind {
    /// 400: the request's body could not be read.
    UnreadableRequest,
    /// 413: the input is larger than a whole quota.
    TooLarge,
    /// 429: too many calls are waiting.
    QueueFull,
    /// 429: quota did not, or would not, come free in time.
    RateLimited,
    /// 429: the budget is spent, or held by calls in flight.
    BudgetExceeded,
    /// 429: the model has no price, so a budget cannot count it.
    Unpriced,
    /// 502: a call that this one shared failed, and another caller got the error itself.
    SharedCallFailed,
    /// 503: the circuit is open.
    CircuitOpen,
    /// 503: the shared store cannot be reached, and is set to refuse when so.
    StoreUnavailable,
    /// 504: the provider did not answer an attempt in time.
    Timeout,
    /// 504: the call's deadline passed.
    Deadline,
}

impl RefusalKind {
    /// The `code` in the response's body, and the name in metrics and logs.
    pub fn as_str(self) -> &'static str {
        self.traits().0
    }

    fn traits(self) -> (&'static str, StatusCode) {
        match self {
            Self::UnreadableRequest => ("unreadable_request", StatusCode::BAD_REQUEST),
            Self::TooLarge => ("too_large", StatusCode::PAYLOAD_TOO_LARGE),
            Self::QueueFull => ("queue_full", StatusCode::TOO_MANY_REQUESTS),
            Self::RateLimited => ("rate_limited", StatusCode::TOO_MANY_REQUESTS),
            Self::BudgetExceeded => ("budget_exceeded", StatusCode::TOO_MANY_REQUESTS),
            Self::Unpriced => ("unpriced", StatusCode::TOO_MANY_REQUESTS),
            Self::SharedCallFailed => ("shared_call_failed", StatusCode::BAD_GATEWAY),
            Self::CircuitOpen => ("circuit_open", StatusCode::SERVICE_UNAVAILABLE),
            Self::StoreUnavailable => ("store_unavailable", StatusCode::SERVICE_UNAVAILABLE),
            Self::Timeout => ("timeout", StatusCode::GATEWAY_TIMEOUT),
            Self::Deadline => ("deadline", StatusCode::GATEWAY_TIMEOUT),
        }
    }
}

impl fmt::Display for RefusalKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// The official SDKs obey a hint of up to about this. Beyond it, some retry within a second.
const SDK_PATIENCE: Duration = Duration::from_secs(60);

impl Refusal {
    /// Why the call was refused.
    pub fn kind(&self) -> RefusalKind {
        self.kind
    }

    /// How long to wait before trying again, where that is known to help.
    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }

    pub(crate) fn new(kind: RefusalKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), retry_after: None }
    }

    pub(crate) fn deadline() -> Self {
        Self::new(RefusalKind::Deadline, "the call's deadline passed")
    }

    /// Tells of an error that only one caller can have. Errors often quote the URL, so whatever
    /// may be a query or a password is left out.
    pub(crate) fn shared_failure(error: &dyn fmt::Display) -> Self {
        let text = error.to_string();
        let words = text.split(' ').map(|word| {
            let word = word.split_once('?').map_or(word, |(before, _)| before);
            word.rsplit('@').next().unwrap_or(word)
        });
        Self::new(RefusalKind::SharedCallFailed, words.collect::<Vec<_>>().join(" "))
    }

    pub(crate) fn after(self, wait: Duration) -> Self {
        Self { retry_after: Some(wait), ..self }
    }

    /// Two kinds stand for a failure of the provider's.
    pub(crate) fn verdict(&self) -> Verdict {
        match self.kind {
            RefusalKind::Timeout | RefusalKind::SharedCallFailed => Verdict::Failed,
            _ => Verdict::Refused,
        }
    }

    fn advice(&self) -> Advice {
        use RefusalKind::{Deadline, TooLarge, Unpriced, UnreadableRequest};
        let is_final = matches!(self.kind, UnreadableRequest | TooLarge | Unpriced | Deadline)
            || self.retry_after > Some(SDK_PATIENCE);
        Advice {
            wait: self.retry_after,
            should_retry: is_final.then_some(false),
            ..Advice::default()
        }
    }

    pub(super) fn into_response(self, is_grpc: bool) -> Response<Body> {
        let ((code, status), advice) = (self.kind.traits(), self.advice());
        let mut response = Response::new(Body::empty());
        let content_type = if is_grpc {
            // A pushback has no upper bound, so only a refusal that no wait cures forbids a retry.
            let should_retry = advice.should_retry.filter(|_| advice.wait.is_none());
            let advice = Advice { should_retry, ..advice };
            *response.headers_mut() = grpc::failure(status, &self.to_string(), advice);
            "application/grpc"
        } else {
            let error = serde_json::json!({
                "type": "error",
                "error": { "type": "weir_refusal", "code": code, "message": self.to_string() },
            });
            *response.body_mut() = error.to_string().into();
            *response.status_mut() = status;
            let headers = response.headers_mut();
            if let Some(wait) = advice.wait {
                headers.insert(RETRY_AFTER, (wait.as_secs_f64().ceil().max(1.0) as u64).into());
            }
            if advice.should_retry == Some(false) {
                headers.insert("x-should-retry", HeaderValue::from_static("false"));
            }
            "application/json"
        };
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        response.extensions_mut().insert(self);
        response
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "tower-weir: {}", self.message)
    }
}

impl std::error::Error for Refusal {}
