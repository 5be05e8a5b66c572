//! Keeps a token to model calls.
//!
//! All tenants share the provider's account, so its files, stored responses and batches are those
//! of other tenants too. Whatever is not known to leave them alone is refused.

use http::{Method, Request, Response};
use tower::{BoxError, ServiceExt};
use tower_weir::{Body, InnerService, Refusal, RefusalKind, RequestInfo};

/// The ends of the paths of model calls that the layers do not read. None can name a stored file.
const UNREAD_MODEL_CALLS: [&str; 5] = [
    "/audio/speech",
    "/audio/transcriptions",
    "/audio/translations",
    "/images/generations",
    "/moderations",
];

/// The account's collections whose own paths can end as a model call's or the list of models does.
const COLLECTIONS: [&str; 8] = [
    "batches",
    "containers",
    "conversations",
    "files",
    "sessions",
    "threads",
    "uploads",
    "vector_stores",
];

/// A request extension for a call whose plan does not reach the account.
#[derive(Clone, Copy)]
pub(super) struct ModelCallsOnly;

pub(crate) async fn guard(
    inner: InnerService,
    request: Request<Body>,
) -> Result<Response<Body>, BoxError> {
    if request.extensions().get::<ModelCallsOnly>().is_some() && !is_model_call(&request) {
        let cause = "this token reaches only model calls that use nothing which the provider \
                     stores, such as a file or an earlier response";
        return Ok(Refusal::new(RefusalKind::Denied, cause).respond_to(&request));
    }
    inner.oneshot(request).await
}

fn is_model_call(request: &Request<Body>) -> bool {
    let path = request.uri().path();
    let is_self_contained = request.extensions().get().is_some_and(RequestInfo::is_self_contained);
    let is_known = match *request.method() {
        Method::POST => {
            is_self_contained || UNREAD_MODEL_CALLS.iter().any(|end| path.ends_with(end))
        }
        // Many clients ask for the list before anything else.
        Method::GET => path.ends_with("/models"),
        _ => false,
    };
    is_known && is_plain(path)
}

/// APIs are told by the end of a path. So the provider must not be able to find another end in it.
fn is_plain(path: &str) -> bool {
    // A model's name in a path may have an escaped colon or slash, as Bedrock's do.
    let path = path.to_ascii_lowercase().replace("%3a", ":").replace("%2f", "/");
    let is_usual = |c: char| c.is_ascii_alphanumeric() || "/-_.:@".contains(c);
    let is_suspect = |segment| matches!(segment, "." | "..") || COLLECTIONS.contains(&segment);
    path.chars().all(is_usual) && !path.split('/').any(is_suspect)
}
