//! The gateway's own error responses.

use std::fmt::Display;

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use serde_json::json;

/// An error in the form that both OpenAI's and Anthropic's SDKs show.
pub(crate) fn response(status: StatusCode, cause: impl Display) -> Response {
    let error = json!({ "type": "gateway_error", "message": cause.to_string() });
    (status, Json(json!({ "type": "error", "error": error }))).into_response()
}
