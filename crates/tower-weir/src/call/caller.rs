//! Telling callers apart, so that one's faults are not held against another.
//!
//! An id is a hash under a key that is random for each process. It reveals no credential, nobody
//! can choose a credential whose id is another's, and it means nothing outside this process.

use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::LazyLock;

use super::extensions::Scope;
use super::request::Call;
use crate::provider::headers;

/// Stands for one source of calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct CallerId(u64);

/// Stands for one credential, as the provider sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct CredentialId(u64);

impl CredentialId {
    /// Stands for a member's own credential, which is the only one that its lane sees.
    pub(crate) const OF_MEMBER: Self = Self(0);
}

impl Call {
    /// Signatures and tokens change, so they go by what stays the same: the account if the request
    /// shows it, and else the lasting part of the credential.
    pub(crate) fn credential_id(&self) -> CredentialId {
        let account = headers::account(&self.head).map(str::as_bytes);
        CredentialId(hash(account.or_else(|| self.credential())))
    }

    /// Who makes the call. Callers differ if their tenants or their scopes do, even where a route
    /// sends them all under one key. Calls with no tenant differ by their own credentials too.
    pub(crate) fn caller(&self) -> CallerId {
        let own_credential = headers::credential(&self.head).filter(|_| self.tenant.is_none());
        let scope = self.head.extensions.get::<Scope>();
        // The provider mostly sees the caller's own credential, which need not be hashed twice.
        let other_credential = Some(self.credential()).filter(|&seen| seen != own_credential);
        CallerId(hash((self.tenant_id(), own_credential, other_credential, scope)))
    }
}

fn hash(value: impl Hash) -> u64 {
    static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    KEY.hash_one(value)
}
