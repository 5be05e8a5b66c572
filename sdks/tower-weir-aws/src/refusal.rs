//! Local refusals, in the form of Bedrock's own errors.
//!
//! The SDK looks for an error's code in a header, and for its message at the top of the body. It
//! would show a refusal in the usual form as an unknown error with no message.

use http::{HeaderValue, Response};
use tower_weir::{Body, Refusal, RefusalKind};

/// `response` as the SDK can read it. A response that is no refusal stays as it is.
pub(crate) fn restate(mut response: Response<Body>) -> Response<Body> {
    let Some(refusal) = response.extensions().get::<Refusal>() else { return response };
    let code = match (refusal.kind(), response.status().as_u16()) {
        // Unlike a throttle, these do not pass after a short wait.
        (RefusalKind::BudgetExceeded | RefusalKind::Unpriced, _) => "ServiceQuotaExceededException",
        (_, 429) => "ThrottlingException",
        (_, 401 | 403) => "AccessDeniedException",
        (_, 400..500) => "ValidationException",
        (_, 503) => "ServiceUnavailableException",
        (_, 504) => "ModelTimeoutException",
        _ => "InternalServerException",
    };
    *response.body_mut() = serde_json::json!({ "message": refusal.to_string() }).to_string().into();
    response.headers_mut().insert("x-amzn-errortype", HeaderValue::from_static(code));
    response
}
