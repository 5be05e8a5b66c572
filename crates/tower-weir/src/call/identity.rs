//! What makes two calls the same call.

use std::fmt;
use std::hash::{Hash, Hasher};

use super::{Call, Scope};
use crate::provider::headers;

/// A cryptographic digest of all that can change a call's answer, or who may see it.
///
/// It is displayed as 64 hexadecimal digits, and reveals no credential or prompt.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Identity([u8; 32]);

impl Identity {
    /// The digest.
    pub fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }
}

impl From<[u8; 32]> for Identity {
    fn from(digest: [u8; 32]) -> Self {
        Self(digest)
    }
}

impl Hash for Identity {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write(&self.0[..8]);
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        blake3::Hash::from(self.0).fmt(f)
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Identity({self})")
    }
}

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
        rest.extend_from_slice(&(body.len() as u64).to_le_bytes());
        // The body goes first, since BLAKE3 is fastest on long input that starts a chunk.
        Identity(blake3::Hasher::new().update(body).update(&rest).finalize().into())
    }

    /// True if the identity tells this caller from others. A credential that is added below the
    /// layers does not show in it.
    pub(crate) fn names_its_caller(&self) -> bool {
        headers::credential(&self.head).is_some()
            || self.intake.inspection().scope.is_some()
            || self.head.extensions.get::<Scope>().is_some()
    }
}
