//! What makes two calls the same call.

use super::{Call, Scope};
use crate::provider::headers;
use crate::support::store::Identity;

impl Call {
    /// The identity of a call with this head and `body`.
    ///
    /// Stores keep answers under it, so a change here empties every user's cache.
    pub(crate) fn identity_with(&self, body: &[u8]) -> Identity {
        let (head, inspection) = (&self.head, self.intake.inspection());
        let mut rest = Vec::with_capacity(512);
        let mut field = |bytes: &[u8]| {
            rest.extend_from_slice(&(bytes.len() as u32).to_le_bytes());
            rest.extend_from_slice(bytes);
        };
        field(head.method.as_str().as_bytes());
        field(head.uri.scheme_str().unwrap_or_default().as_bytes());
        field(head.uri.authority().map_or("", |authority| authority.as_str()).as_bytes());
        field(head.uri.path_and_query().map_or("", |path| path.as_str()).as_bytes());
        for scope in [inspection.scope.as_ref(), head.extensions.get::<Scope>()] {
            field(scope.map_or("", |scope| &scope.0).as_bytes());
        }
        let counts = |name: &http::HeaderName| {
            !headers::is_noise(name.as_str())
                && self.intake.priority_header.as_ref() != Some(name)
                && !inspection.ignore_headers.iter().any(|ignored| ignored.0 == name)
        };
        let mut headers: Vec<_> = head.headers.iter().filter(|(name, _)| counts(name)).collect();
        headers.sort_by_key(|(name, _)| name.as_str());
        for (name, value) in headers {
            field(name.as_str().as_bytes());
            field(value.as_bytes());
        }
        let conditions: Vec<_> = self.conditions().into_iter().map(u8::from).collect();
        if !conditions.is_empty() {
            field(&conditions);
        }
        rest.extend_from_slice(&(body.len() as u64).to_le_bytes());
        // The body goes first, since BLAKE3 is fastest on long input that starts a chunk.
        Identity::from(*blake3::Hasher::new().update(body).update(&rest).finalize().as_bytes())
    }

    /// Whether it meets each of the conditions on the targets of its route.
    pub(crate) fn conditions(&self) -> Vec<bool> {
        self.intake.conditions.iter().flat_map(|conditions| conditions(self)).collect()
    }

    /// True if the identity tells this caller from others. A credential that is added below the
    /// layers does not show in it.
    pub(crate) fn names_its_caller(&self) -> bool {
        headers::credential(&self.head).is_some()
            || self.intake.inspection().scope.is_some()
            || self.head.extensions.get::<Scope>().is_some()
    }
}
