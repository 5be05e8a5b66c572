//! Whose call it is.
//!
//! A call's tenant is named once, as the call enters its first chain, and from then on travels in
//! the request's extensions. So every layer sees the same name, on either side of a foreign layer.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, LazyLock};

use http::HeaderName;
use http::request::Parts;

use super::extensions::Priority;
use crate::provider::signature_covers;
use crate::support::setting::Hook;

/// Room for any id or address. Names are kept in tables, whose memory this bounds.
pub(crate) const MAX_NAME_BYTES: usize = 256;

/// A request extension that says which of your customers a call is for.
///
/// Wherever calls wait, tenants get fair shares, and they never share an answer. Calls with no
/// name, or an empty one, are one tenant.
///
/// The name is shown in spans and outcomes, so do not make it from a secret. A call whose name is
/// longer than 256 bytes is refused.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Tenant {
    id: TenantId,
    name: Arc<str>,
}

impl Tenant {
    /// The tenant of this name. Capitals count.
    pub fn new(name: impl AsRef<str>) -> Self {
        static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        let name = name.as_ref();
        let id = if name.is_empty() { TenantId::UNNAMED } else { TenantId(KEY.hash_one(name) | 1) };
        Self { id, name: name.into() }
    }

    /// The name.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn id(&self) -> TenantId {
        self.id
    }

    /// The tenant that a call with this name has: `None` if it is empty.
    pub(crate) fn checked(&self) -> Result<Option<Self>, BadName> {
        if self.name.len() > MAX_NAME_BYTES {
            return Err(BadName::TooLong);
        }
        Ok((self.id != TenantId::UNNAMED).then(|| self.clone()))
    }
}

impl fmt::Debug for Tenant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Tenant").field(&self.name).finish()
    }
}

/// Stands for a tenant in queues. It is a hash under a key that is random for each process, so
/// nobody can choose a name whose id is another's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct TenantId(u64);

impl TenantId {
    /// The calls that have no name. The id of every name is odd.
    pub(crate) const UNNAMED: Self = Self(0);
}

/// What a tenant's plan says of its place in every queue.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Standing {
    pub(crate) weight: f64,
    pub(crate) max_priority: Priority,
}

/// That of a tenant with no plan.
impl Default for Standing {
    fn default() -> Self {
        Self { weight: 1.0, max_priority: Priority::MAX }
    }
}

/// A user's way to tell a request's tenant.
pub(crate) type NameFn = Hook<dyn Fn(&Parts) -> Option<Tenant> + Send + Sync>;

/// How a layer names the calls that have no [`Tenant`] yet.
#[derive(Clone, Debug, Default)]
pub(crate) struct Naming {
    pub(crate) closure: Option<NameFn>,
    pub(crate) header: Option<HeaderName>,
    /// The name is no part of a call's identity.
    pub(crate) shares_answers: bool,
}

/// Why a call's tenant cannot be told. Guessing could charge one tenant for another.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(crate) enum BadName {
    #[error("the header that names the tenant is given more than once")]
    Repeated,
    #[error("the header that names the tenant is not UTF-8")]
    NotText,
    #[error("the tenant's name is longer than {MAX_NAME_BYTES} bytes")]
    TooLong,
}

impl Naming {
    /// The tenant by the extension, or else by the closure, or else by the header.
    pub(crate) fn tenant_of(&self, head: &Parts) -> Result<Option<Tenant>, BadName> {
        let by_closure = || self.closure.as_ref().and_then(|closure| closure.0(head));
        if let Some(tenant) = head.extensions.get().cloned().or_else(by_closure) {
            return Ok(Some(tenant));
        }
        let mut values = self.header.iter().flat_map(|header| head.headers.get_all(header));
        let Some(value) = values.next() else { return Ok(None) };
        // A proxy that adds its header, and does not replace the caller's, leaves two.
        if values.next().is_some() {
            return Err(BadName::Repeated);
        }
        let name = str::from_utf8(value.as_bytes()).map_err(|_| BadName::NotText)?;
        Ok(Some(Tenant::new(name.trim())))
    }
}

/// Names the request's tenant, by the first of `namings` that can. The extension then stands in
/// place of their headers, which the provider must not see. `None` for a call with no name.
pub(super) fn settle(head: &mut Parts, namings: &[Arc<Naming>]) -> Result<Option<Tenant>, BadName> {
    for naming in namings {
        if let Some(tenant) = naming.tenant_of(head)? {
            head.extensions.insert(tenant);
        }
        if let Some(header) = naming.header.as_ref().filter(|it| !signature_covers(head, it)) {
            head.headers.remove(header);
        }
    }
    head.extensions.get().map_or(Ok(None), Tenant::checked)
}
