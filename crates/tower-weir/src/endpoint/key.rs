//! The name of the lane, circuit or budget that a call belongs to.
//!
//! These names are shown in logs and snapshots, and a shared store's keys are digests of them. So
//! they must have no secret in them, and they are part of the stored format.

use std::borrow::Cow;

use crate::call::{Call, KeyFn, Member};
use crate::provider::{Summary, headers};

/// The name that all keys share once a table is full.
pub(crate) const OVERFLOW: &str = "(overflow)";

/// The name of limits or a budget that all calls share.
pub(crate) const GLOBAL: &str = "(global)";

/// A key is kept for callbacks up to this many bytes. That is enough for any id, and bounds the
/// memory of an entry whose key comes from a request.
const MAX_KEY_BYTES: usize = 256;

/// What one call's entry is looked up by.
pub(crate) struct Key<'a> {
    name: Cow<'a, str>,
    /// What the user's closure gave, of which `name` is the digest.
    given: Option<String>,
}

/// What an entry is called.
pub(crate) struct EntryName {
    /// Safe to show.
    pub(crate) shown: Box<str>,
    /// For the user's callbacks alone, since their closure may have made it from a credential.
    pub(crate) key: Box<str>,
}

impl<'a> Key<'a> {
    pub(crate) fn named(name: impl Into<Cow<'a, str>>) -> Self {
        Self { name: name.into(), given: None }
    }

    /// The host and the model that `call` goes to.
    pub(crate) fn of_endpoint(call: &'a Call) -> Self {
        Self::named(call.summary().host_and_model())
    }

    /// A member of a group, where `request` has its host and model. No host has an `@` in it, so no
    /// model's name can make another call's key the same.
    pub(crate) fn of_member(member: &Member, request: &Summary) -> Self {
        Self::named(format!("{}@{}", member.name, request.host_and_model()))
    }

    /// What the user's closure says of `call`.
    pub(crate) fn given_by(closure: &KeyFn, call: &Call) -> Self {
        Self::given(closure.0(&call.head))
    }

    /// A key from the user, who may have made it from a credential.
    pub(crate) fn given(given: String) -> Self {
        Self { name: disguise(given.as_bytes()).into(), given: Some(given) }
    }

    /// The same key, but another for each credential, or for each account where that shows.
    pub(crate) fn per_credential(mut self, call: &Call) -> Self {
        let account = headers::account(&call.head).map(str::as_bytes);
        let holder = account.or_else(|| call.credential()).unwrap_or_default();
        self.name.to_mut().push_str(&disguise(holder));
        self
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// The name of a new entry, which a table has made under `name`: this key's, or [`OVERFLOW`].
    pub(crate) fn entry_name(&self, name: &str) -> EntryName {
        let key = self.given.as_deref().filter(|_| name != OVERFLOW).unwrap_or(name);
        EntryName { shown: name.into(), key: key[..key.floor_char_boundary(MAX_KEY_BYTES)].into() }
    }
}

/// Stands in for a text that may be a credential, and of any length.
pub(crate) fn disguise(text: &[u8]) -> String {
    format!("#{}", &blake3::hash(text).to_hex()[..32])
}
