//! The responses that the layers make themselves.
//!
//! A layer never returns an error of its own, since that would change the stack's error type. It
//! answers as a provider would, with a status and an error that SDKs can show.

use std::fmt;
use std::time::Duration;

use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, Request, Response, StatusCode};

use crate::body::Body;
use crate::provider::{Advice, Verdict, grpc};
use crate::support::telemetry;

/// A response extension that marks a response as made by a layer and not by the provider, and says
/// why.
///
/// The response also says so in a JSON error, or in a gRPC status, which SDKs show as they would
/// the provider's.
///
/// A layer of your own can refuse a call too. The layers above it then know that the request was
/// not sent: they charge nothing for it, do not retry it, and report it as
/// [`Verdict::Refused`].
///
/// ```
/// use http::{Request, Response};
/// use tower_weir::{Body, Refusal, RefusalKind, RequestInfo};
///
/// fn refuse_if_long(request: &Request<Body>) -> Option<Response<Body>> {
///     let tokens = request.extensions().get::<RequestInfo>()?.input_tokens();
///     let refusal = Refusal::new(RefusalKind::TooLarge, "prompts may have 8,000 tokens at most");
///     (tokens > 8000).then(|| refusal.respond_to(request))
/// }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    kind: RefusalKind,
    message: String,
    retry_after: Option<Duration>,
    is_by_plan: bool,
}

/// The kinds of [`Refusal`], each with its HTTP status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RefusalKind {
    /// 400: the request's body, or the name of its tenant, could not be read.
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
    /// 403: a layer of your own does not allow the call.
    Denied,
    /// 500: a layer of your own, within a [`WeirLayer`](crate::WeirLayer), returned an error that
    /// was not the inner service's.
    LayerFailed,
    /// 503: a target's [closure](crate::Target::api_key_from) gave no key.
    CredentialUnavailable,
    /// 401: the provider keeps rejecting this credential, so only a few calls with it are sent.
    CredentialRejected,
    /// 503: the [lookup](crate::TenantLayer::lookup) of the tenant's plan failed.
    PlanUnavailable,
}

impl RefusalKind {
    /// The `code` in the response's body, and the name in metrics and logs.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::UnreadableRequest => "unreadable_request",
            Self::Denied => "denied",
            Self::TooLarge => "too_large",
            Self::QueueFull => "queue_full",
            Self::RateLimited => "rate_limited",
            Self::BudgetExceeded => "budget_exceeded",
            Self::Unpriced => "unpriced",
            Self::LayerFailed => "layer_failed",
            Self::SharedCallFailed => "shared_call_failed",
            Self::CircuitOpen => "circuit_open",
            Self::StoreUnavailable => "store_unavailable",
            Self::CredentialRejected => "credential_rejected",
            Self::CredentialUnavailable => "credential_unavailable",
            Self::PlanUnavailable => "plan_unavailable",
            Self::Timeout => "timeout",
            Self::Deadline => "deadline",
        }
    }

    fn status(self) -> StatusCode {
        match self {
            Self::UnreadableRequest => StatusCode::BAD_REQUEST,
            Self::CredentialRejected => StatusCode::UNAUTHORIZED,
            Self::Denied => StatusCode::FORBIDDEN,
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::QueueFull | Self::RateLimited | Self::BudgetExceeded | Self::Unpriced => {
                StatusCode::TOO_MANY_REQUESTS
            }
            Self::LayerFailed => StatusCode::INTERNAL_SERVER_ERROR,
            Self::SharedCallFailed => StatusCode::BAD_GATEWAY,
            Self::CircuitOpen
            | Self::StoreUnavailable
            | Self::CredentialUnavailable
            | Self::PlanUnavailable => StatusCode::SERVICE_UNAVAILABLE,
            Self::Timeout | Self::Deadline => StatusCode::GATEWAY_TIMEOUT,
        }
    }

    /// The gRPC status of a kind that would otherwise be `UNAVAILABLE`, which tells a client that
    /// the server is down and that it should try again.
    fn own_grpc_status(self) -> Option<u16> {
        const PERMISSION_DENIED: u16 = 7;
        const INTERNAL: u16 = 13;
        const UNAUTHENTICATED: u16 = 16;
        match self {
            Self::CredentialRejected => Some(UNAUTHENTICATED),
            Self::Denied => Some(PERMISSION_DENIED),
            Self::LayerFailed => Some(INTERNAL),
            _ => None,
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

    /// True if the cause is a limit or a budget in the tenant's own [`Plan`](crate::Plan), and false
    /// if it is one that tenants share, or anything else. The JSON error then has `"scope": "plan"`.
    pub fn is_by_plan(&self) -> bool {
        self.is_by_plan
    }

    /// A refusal for a layer of your own to make. The caller sees `message`, which is not logged.
    ///
    /// Two kinds stand for a failure of the provider's, and are treated as one:
    /// [`Timeout`](RefusalKind::Timeout) and [`SharedCallFailed`](RefusalKind::SharedCallFailed).
    pub fn new(kind: RefusalKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), retry_after: None, is_by_plan: false }
    }

    /// Tells the caller how long to wait before trying again.
    #[must_use]
    pub fn with_retry_after(self, wait: Duration) -> Self {
        Self { retry_after: Some(wait), ..self }
    }

    /// The response that refuses `request`: a JSON error, or a status if it is a gRPC call.
    ///
    /// Return it in place of passing the request on. To replace an answer that the provider has
    /// already given, use an ordinary response, so that the answer is still paid for.
    pub fn respond_to<B>(self, request: &Request<B>) -> Response<Body> {
        self.respond(grpc::is_grpc(request.headers()))
    }

    /// The response to a refusal that a user's layer has made or caused.
    pub(crate) fn respond(self, is_grpc: bool) -> Response<Body> {
        self.announce(false);
        self.into_response(is_grpc)
    }

    /// The same refusal, for a call that has waited for its tenant's plan.
    pub(crate) fn of_plan(self) -> Self {
        use RefusalKind::{BudgetExceeded, QueueFull, RateLimited, TooLarge};
        let is_by_plan = matches!(self.kind, BudgetExceeded | QueueFull | RateLimited | TooLarge);
        Self { is_by_plan, ..self }
    }

    pub(crate) fn deadline() -> Self {
        Self::new(RefusalKind::Deadline, "the call's deadline passed")
    }

    /// For a call whose candidates have all been ruled out, which a route does not pass down.
    pub(crate) fn no_member() -> Self {
        Self::new(RefusalKind::CircuitOpen, "no member of the group can take the call")
    }

    pub(crate) fn unreadable() -> Self {
        Self::new(RefusalKind::UnreadableRequest, "the request's body could not be read to its end")
    }

    /// Tells of an error that cannot be returned as it is. Errors often quote the URL, so whatever
    /// may be a query or a password is left out.
    pub(crate) fn quoting(kind: RefusalKind, error: &dyn fmt::Display) -> Self {
        let text = error.to_string();
        let words = text.split(' ').map(|word| {
            let word = word.split_once('?').map_or(word, |(before, _)| before);
            word.rsplit('@').next().unwrap_or(word)
        });
        Self::new(kind, words.collect::<Vec<_>>().join(" "))
    }

    /// Logs and counts the refusal. A message that is not our own may quote a prompt.
    pub(super) fn announce(&self, is_message_ours: bool) {
        let code = self.kind.as_str();
        match self.kind {
            RefusalKind::SharedCallFailed => tracing::info!(code, "a shared call failed"),
            RefusalKind::LayerFailed => tracing::info!(code, "a layer failed"),
            _ if is_message_ours => tracing::info!(code, "{self}"),
            _ => tracing::info!(code, "a layer refused the call"),
        }
        telemetry::REFUSALS.add(&[("code", code)], 1);
    }

    /// Two kinds stand for a failure of the provider's.
    pub(crate) fn verdict(&self) -> Verdict {
        match self.kind {
            RefusalKind::Timeout | RefusalKind::SharedCallFailed => Verdict::Failed,
            _ => Verdict::Refused,
        }
    }

    fn advice(&self) -> Advice {
        use RefusalKind::{Deadline, Denied, TooLarge, Unpriced, UnreadableRequest};
        let is_final =
            matches!(self.kind, UnreadableRequest | Denied | TooLarge | Unpriced | Deadline)
                || self.retry_after > Some(SDK_PATIENCE);
        Advice { wait: self.retry_after, should_retry: is_final.then_some(false) }
    }

    pub(crate) fn into_response(self, is_grpc: bool) -> Response<Body> {
        let (code, status, advice) = (self.kind.as_str(), self.kind.status(), self.advice());
        let mut response = Response::new(Body::empty());
        let content_type = if is_grpc {
            // A pushback has no upper bound, so only a refusal that no wait cures forbids a retry.
            let should_retry = advice.should_retry.filter(|_| advice.wait.is_none());
            let advice = Advice { should_retry, ..advice };
            *response.headers_mut() = grpc::failure(status, &self.to_string(), advice);
            if let Some(status) = self.kind.own_grpc_status() {
                response.headers_mut().insert("grpc-status", status.into());
            }
            "application/grpc"
        } else {
            let mut error = serde_json::json!({
                "type": "error",
                "error": { "type": "weir_refusal", "code": code, "message": self.to_string() },
            });
            if self.is_by_plan {
                error["error"]["scope"] = "plan".into();
            }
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
