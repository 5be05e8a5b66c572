//! Where calls are sent.

use std::str::FromStr;

use anyhow::{Context, Error, Result, ensure};
use axum::body::Body;
use axum::response::Response;
use http::{Request, StatusCode, Uri};
use tower::{BoxError, ServiceExt};
use tower_weir::InnerService;

use crate::error;

/// The host of calls while there is no `--upstream`. The name is reserved, and is never looked up.
const NO_HOST: &str = "no-upstream.invalid";

/// A provider's base URL, with or without a path.
#[derive(Clone, Debug)]
pub struct Upstream(Uri);

impl Upstream {
    /// For a gateway whose routes name every host.
    pub(crate) fn none() -> Self {
        format!("http://{NO_HOST}").parse().expect("a reserved name makes a valid URL")
    }

    /// Takes only the path and the query from `target`, so that no caller can choose the host.
    pub(crate) fn join(&self, target: &Uri) -> Option<Uri> {
        let path = target.path_and_query().filter(|path| path.as_str().starts_with('/'))?;
        let mut parts = self.0.clone().into_parts();
        parts.path_and_query = Some(match self.0.path().trim_end_matches('/') {
            "" => path.clone(),
            prefix => format!("{prefix}{path}").try_into().ok()?,
        });
        Uri::from_parts(parts).ok()
    }
}

impl FromStr for Upstream {
    type Err = Error;

    fn from_str(url: &str) -> Result<Self> {
        let is_http = |uri: &Uri| matches!(uri.scheme_str(), Some("http" | "https"));
        let uri = url.parse().ok().filter(is_http);
        let uri = uri.context("expected a URL such as https://api.openai.com")?;
        let has_user = uri.authority().is_some_and(|authority| authority.as_str().contains('@'));
        ensure!(
            !has_user && uri.query().is_none(),
            "the URL can have no user and no query; callers send their own credentials"
        );
        Ok(Self(uri))
    }
}

/// A layer for attempts, which answers a call that no route has given a host.
pub(crate) async fn require_host(
    inner: InnerService,
    request: Request<tower_weir::Body>,
) -> Result<Response, BoxError> {
    if request.uri().host() == Some(NO_HOST) {
        let cause = "no route of this gateway takes this call's model, and it has no --upstream";
        return Ok(error::response(StatusCode::NOT_FOUND, cause));
    }
    Ok(inner.oneshot(request).await?.map(Body::new))
}
