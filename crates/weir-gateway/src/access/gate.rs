//! Turns a call's token into its tenant.

use std::sync::Arc;

use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use http::request::Parts;
use http::{HeaderValue, StatusCode};
use parking_lot::RwLock;
use tower::{Service, ServiceExt};
use tower_weir::Scope;

use super::credential;
use super::guard::ModelCallsOnly;
use super::policy::Policy;
use crate::error;

/// The policy in force, which a reload replaces.
#[derive(Clone)]
pub(crate) struct Gate(Arc<RwLock<Policy>>);

impl Gate {
    pub(crate) fn new(policy: Policy) -> Self {
        Self(Arc::new(RwLock::new(policy)))
    }

    pub(crate) fn replace(&self, policy: Policy) {
        *self.0.write() = policy;
    }

    pub(crate) fn has_tokens(&self) -> bool {
        self.0.read().has_tokens()
    }

    /// Passes a call to `inner`, or answers it with a 401 before any of its body is read.
    pub(crate) async fn call<S>(self, inner: S, request: Request) -> Result<Response, S::Error>
    where
        S: Service<Request, Response: IntoResponse>,
    {
        let (mut head, body) = request.into_parts();
        if !self.admit(&mut head) {
            let cause = "the API key is not a token of this gateway";
            let mut response = error::response(StatusCode::UNAUTHORIZED, cause);
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
            return Ok(response);
        }
        Ok(inner.oneshot(Request::from_parts(head, body)).await?.into_response())
    }

    fn admit(&self, head: &mut Parts) -> bool {
        let policy = self.0.read();
        if !policy.has_tokens() && !policy.has_upstream_key() {
            return true;
        }
        let mut credentials = credential::take_all(head);
        if policy.has_tokens() {
            credentials.retain(|credential| policy.holder_of(&credential.secret).is_some());
            let holder = credentials.first().and_then(|token| policy.holder_of(&token.secret));
            let Some(holder) = holder else { return false };
            head.extensions.insert(holder.tenant.clone());
            if !holder.reaches_account {
                head.extensions.insert(ModelCallsOnly);
            }
            // With its token gone, a call would have nothing that lets Redis or the disk cache it.
            head.extensions.insert(Scope::new("weir-gateway"));
        }
        if let Some(key) = &policy.upstream_key {
            key.put(head, credentials.into_iter().next().map_or(AUTHORIZATION, |own| own.header));
        }
        true
    }
}
