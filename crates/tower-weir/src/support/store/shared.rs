//! A store that outlives the process, or that processes share.

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use futures_util::future::BoxFuture;

use super::identity::Identity;

/// A place to keep cached answers, other than this process's memory.
///
/// An entry is opaque and checks itself, so a store may lose or damage one: that is a miss. A
/// store that fails should miss too, and soon: each operation is dropped after the cache's
/// [`store_timeout`](crate::CacheLayer::store_timeout). Entries hold answers in the clear.
///
/// Any method that a later release adds will have a default. To keep a handle on your store, or to
/// give it to several caches, put it in an [`Arc`].
///
/// ```
/// use std::collections::HashMap;
/// use std::sync::Mutex;
/// use std::time::Duration;
/// use bytes::Bytes;
/// use tower_weir::{CacheLayer, CacheStore, Identity};
///
/// #[derive(Default)]
/// struct Unbounded(Mutex<HashMap<Identity, Bytes>>);
///
/// impl CacheStore for Unbounded {
///     async fn get(&self, key: Identity) -> Option<Bytes> {
///         self.0.lock().unwrap().get(&key).cloned()
///     }
///
///     async fn put(&self, key: Identity, entry: Bytes, _ttl: Duration) {
///         self.0.lock().unwrap().insert(key, entry);
///     }
/// }
///
/// let cache = CacheLayer::new(Duration::from_secs(300)).store(Unbounded::default());
/// ```
pub trait CacheStore: Send + Sync + 'static {
    /// The entry under `key`, if there is one.
    fn get(&self, key: Identity) -> impl Future<Output = Option<Bytes>> + Send;

    /// Keeps an entry, which is of no use after `ttl`. No caller waits for this.
    fn put(&self, key: Identity, entry: Bytes, ttl: Duration) -> impl Future<Output = ()> + Send;

    /// Asks for leave to fetch the answer for `key`, so that many processes make one call.
    ///
    /// If another process has the lease, wait a while and return `None`: the cache then looks for
    /// the entry, and asks again. After 10 minutes, or half the time to its deadline, a call goes
    /// on without one. Calls within one process should share a lease. By default every call gets
    /// one.
    fn lease(&self, key: Identity) -> impl Future<Output = Option<Lease>> + Send {
        _ = key;
        async { Some(Lease::new(())) }
    }
}

impl<S: CacheStore> CacheStore for Arc<S> {
    fn get(&self, key: Identity) -> impl Future<Output = Option<Bytes>> + Send {
        <S as CacheStore>::get(self, key)
    }

    fn put(&self, key: Identity, entry: Bytes, ttl: Duration) -> impl Future<Output = ()> + Send {
        <S as CacheStore>::put(self, key, entry, ttl)
    }

    fn lease(&self, key: Identity) -> impl Future<Output = Option<Lease>> + Send {
        <S as CacheStore>::lease(self, key)
    }
}

/// Leave to fetch an answer, from [`CacheStore::lease`].
pub struct Lease {
    _guard: Box<dyn Any + Send + Sync>,
}

impl Lease {
    /// `guard` is dropped once the answer has been put, or when there will be none.
    pub fn new(guard: impl Send + Sync + 'static) -> Self {
        Self { _guard: Box::new(guard) }
    }
}

impl fmt::Debug for Lease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lease").finish_non_exhaustive()
    }
}

/// [`CacheStore`] as an object.
pub(crate) trait DynStore: Send + Sync {
    fn get(&self, key: Identity) -> BoxFuture<'_, Option<Bytes>>;
    fn put(&self, key: Identity, entry: Bytes, ttl: Duration) -> BoxFuture<'_, ()>;
    fn lease(&self, key: Identity) -> BoxFuture<'_, Option<Lease>>;
}

impl<S: CacheStore> DynStore for S {
    fn get(&self, key: Identity) -> BoxFuture<'_, Option<Bytes>> {
        Box::pin(CacheStore::get(self, key))
    }

    fn put(&self, key: Identity, entry: Bytes, ttl: Duration) -> BoxFuture<'_, ()> {
        Box::pin(CacheStore::put(self, key, entry, ttl))
    }

    fn lease(&self, key: Identity) -> BoxFuture<'_, Option<Lease>> {
        Box::pin(CacheStore::lease(self, key))
    }
}

/// The format of all that follows it in an entry. Users keep entries from one release to the
/// next, so every released version must stay readable.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Version {
    First = 1,
    /// It adds the parts of an answer's bill beyond its four totals. To an earlier release, such an
    /// entry is a miss.
    Second = 2,
}

/// The bytes of the digest that are kept, which are plenty to notice damage.
const CHECK_LEN: usize = 16;

/// A value, and when it was stored.
pub(super) struct Stamped {
    /// Since the Unix epoch.
    pub(super) stored: Duration,
    pub(super) value: Bytes,
}

/// The version, a check, the time in milliseconds since the epoch, and the value.
pub(super) fn seal(key: Identity, version: Version, stored: Duration, value: &[u8]) -> Bytes {
    let millis = stored.as_millis() as u64;
    let mut entry = Vec::with_capacity(1 + CHECK_LEN + 8 + value.len());
    entry.put_u8(version as u8);
    entry.put_slice(&check(key, millis, value).as_bytes()[..CHECK_LEN]);
    entry.put_u64(millis);
    entry.put_slice(value);
    entry.into()
}

pub(super) fn unseal(key: Identity, mut entry: Bytes) -> Option<Stamped> {
    let mut found = [0; CHECK_LEN];
    let known = Version::First as u8..=Version::Second as u8;
    entry.try_get_u8().ok().filter(|version| known.contains(version))?;
    entry.try_copy_to_slice(&mut found).ok()?;
    let millis = entry.try_get_u64().ok()?;
    let is_intact = check(key, millis, &entry).as_bytes().starts_with(&found);
    is_intact.then(|| Stamped { stored: Duration::from_millis(millis), value: entry })
}

/// Covers the key too, so that an entry under the wrong one is a miss.
fn check(key: Identity, millis: u64, value: &[u8]) -> blake3::Hash {
    blake3::Hasher::new_keyed(key.as_bytes()).update(value).update(&millis.to_be_bytes()).finalize()
}
