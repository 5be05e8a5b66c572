//! Hiding who a request is from, when it goes to another host or account.

use std::sync::Arc;

use http::HeaderMap;

use super::key::{Credential, KeyClosure, KeySource};
use crate::provider::dialect::table;
use crate::provider::interface::KeyHeader;

/// The standard request headers that say what is asked, and nothing of who asks. The dialects name
/// more. Any other header may be a credential that we do not know.
const IMPERSONAL: &[&str] =
    &["accept", "content-encoding", "content-length", "content-type", "user-agent"];

/// Takes the caller's headers out of a request, and gives it another credential instead.
#[derive(Clone)]
pub(crate) struct Mask(Option<Arc<NewCredential>>);

enum NewCredential {
    Known(Credential),
    /// It is fetched only as the request is sent, since a token can expire in a queue.
    ToFetch {
        closure: Arc<KeyClosure>,
        header: KeyHeader,
    },
}

impl Mask {
    pub(super) fn new(key: Option<&KeySource>, header: KeyHeader) -> Self {
        Self(key.map(|key| {
            Arc::new(match key {
                KeySource::Fixed(key) => NewCredential::Known(key.credential(header)),
                KeySource::Fetched(closure) => {
                    NewCredential::ToFetch { closure: closure.clone(), header }
                }
            })
        }))
    }

    /// Removes every header that may tell who is calling, and adds the new credential if it is known.
    pub(crate) fn apply(&self, headers: &mut HeaderMap) {
        let kept = headers.iter().filter(|(name, _)| is_impersonal(name.as_str()));
        *headers = kept.map(|(name, value)| (name.clone(), value.clone())).collect();
        if let Some(NewCredential::Known(Credential { name, value })) = self.0.as_deref() {
            headers.insert(name.clone(), value.clone());
        }
    }

    /// If the credential must be fetched, a future that does so. That gives `None` if it fails.
    pub(crate) fn fetch(&self) -> Option<impl Future<Output = Option<Credential>> + use<>> {
        let NewCredential::ToFetch { closure, header } = self.0.as_deref()? else { return None };
        let (closure, header) = (closure.clone(), *header);
        Some(Box::pin(async move { Some(closure.fetch().await?.credential(header)) }))
    }

    /// What tells the new credential from others.
    pub(crate) fn credential(&self) -> Option<&[u8]> {
        Some(match self.0.as_deref()? {
            NewCredential::Known(credential) => credential.value.as_bytes(),
            NewCredential::ToFetch { closure, .. } => &closure.id,
        })
    }
}

fn is_impersonal(header: &str) -> bool {
    IMPERSONAL.contains(&header)
        || table::dialects().any(|dialect| dialect.impersonal_headers().contains(&header))
}
