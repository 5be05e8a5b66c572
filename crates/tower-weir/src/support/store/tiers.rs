//! The memory cache, and behind it a user's store and a file on disk.
//!
//! A value is written to memory at once. If it may be shared, a task then writes it to the user's
//! store and removes it from memory, so that all processes see the same answer and no caller waits.
//! The disk gets a copy in the background, and is the last place that is looked in.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use quick_cache::sync::Cache;
use quick_cache::{OptionsBuilder, Weighter};
use tokio::time::{Instant, sleep_until, timeout};

use super::identity::Identity;
use super::shared::{self, DynStore, Lease, Stamped, Version};
use crate::support::backlog::Backlog;
use crate::support::clock::{Clock, Time};
use crate::support::setting::Count;

/// What an entry costs in memory beside its value.
const OVERHEAD: u64 = 160;

/// A sweep visits every entry, so even the shortest life gets no more than one in this time.
const SWEEP_EVERY: Duration = Duration::from_secs(10);
/// A store that denies a lease at once is asked no more often than this.
const LEASE_EVERY: Duration = Duration::from_millis(10);

/// More shards than this would not lessen the contention on any machine that we know.
const MAX_SHARDS: u64 = 64;
/// The size of a usual answer, by which the memory cache's tables are sized at first.
const USUAL_ENTRY_BYTES: u64 = 4096;

/// How long a store keeps values, and how much of them.
pub(crate) struct StoreLimits {
    /// How long a value is fresh.
    pub(crate) ttl: Duration,
    /// How long it is kept after that.
    pub(crate) stale_for: Duration,
    pub(crate) max_bytes: u64,
    pub(crate) max_entry_bytes: u64,
}

pub(crate) struct Store {
    /// How long a value is fresh.
    pub(crate) ttl: Duration,
    /// How long a value is of any use.
    life: Duration,
    /// No larger value is kept.
    pub(crate) max_entry_bytes: usize,
    memory: Cache<Identity, Kept, ByLength>,
    /// In seconds.
    next_sweep: AtomicU64,
    shared: Option<SharedStore>,
    disk: Option<Box<dyn Disk>>,
    /// A value has been kept off the disk, and the log has said why.
    has_warned: AtomicBool,
    clock: Clock,
}

/// A value in memory.
#[derive(Clone)]
struct Kept {
    since: Time,
    /// Its age at that time. One from the disk may be older than the clock.
    age_then: Duration,
    value: Bytes,
}

impl Kept {
    fn age(&self, now: Time) -> Duration {
        self.age_then + now.saturating_sub(self.since)
    }
}

/// The cache on disk, which never fails but misses.
pub(crate) trait Disk: Send + Sync {
    fn get(&self, identity: Identity) -> BoxFuture<'_, Option<Bytes>>;

    /// Returns at once. `expires` is since the Unix epoch.
    fn put(&self, identity: Identity, entry: Bytes, expires: Duration);
}

/// A store of the user's, which may be slow or dead.
pub(crate) struct SharedStore {
    store: Arc<dyn DynStore>,
    /// For each operation.
    timeout: Duration,
    /// The values that are on their way there.
    writes: Backlog,
}

impl SharedStore {
    pub(crate) fn new(store: Arc<dyn DynStore>, timeout: Duration, max_bytes: Count) -> Self {
        Self { store, timeout, writes: Backlog::new(max_bytes) }
    }
}

/// Where a value belongs.
#[derive(Clone, Copy)]
pub(crate) struct Key {
    pub(crate) identity: Identity,
    pub(crate) reach: Reach,
}

/// How far a value may be shared.
///
/// Other processes may have credentials of their own below the layers, which an identity does not
/// show. They must not get each other's answers.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reach {
    /// Nothing tells this call from another process's.
    Process,
    /// It goes to a server on this machine, which needs no credential.
    Machine,
    /// The identity says who asked.
    Fleet,
}

pub(crate) struct Found {
    pub(crate) age: Duration,
    pub(crate) value: Bytes,
}

#[derive(Clone, Default)]
struct ByLength;

impl Weighter<Identity, Kept> for ByLength {
    fn weight(&self, _: &Identity, entry: &Kept) -> u64 {
        entry.value.len() as u64 + OVERHEAD
    }
}

impl Store {
    pub(crate) fn new(
        limits: StoreLimits,
        shared: Option<SharedStore>,
        disk: Option<Box<dyn Disk>>,
    ) -> Self {
        let StoreLimits { ttl, stale_for, max_bytes, max_entry_bytes } = limits;
        // An entry must fit in one shard, with room to spare.
        let shards =
            (max_bytes / max_entry_bytes.saturating_add(max_entry_bytes / 4)).clamp(1, MAX_SHARDS);
        let options = OptionsBuilder::new()
            .shards(1 << shards.ilog2())
            .weight_capacity(max_bytes)
            .estimated_items_capacity((max_bytes / USUAL_ENTRY_BYTES).clamp(64, 1 << 16) as usize)
            .build()
            .expect("the capacities are given");
        Self {
            ttl,
            life: ttl + stale_for,
            max_entry_bytes: max_entry_bytes.try_into().unwrap_or(usize::MAX),
            memory: Cache::with_options(options, ByLength, Default::default(), Default::default()),
            next_sweep: 0.into(),
            shared,
            disk,
            has_warned: false.into(),
            clock: Clock::start(),
        }
    }

    /// The value under `key`, which may be stale.
    pub(crate) async fn get(&self, key: Key) -> Option<Found> {
        let is_fresh = |found: &Option<Found>| found.as_ref().is_some_and(|it| self.is_fresh(it));
        let mut found = self.in_memory(key.identity);
        if let Some(shared) = self.shared_for(key)
            && !is_fresh(&found)
        {
            found = Box::pin(self.fetch(shared, key.identity)).await.or(found);
        }
        if let Some(disk) = self.disk_for(key)
            && !is_fresh(&found)
        {
            let loaded = Box::pin(self.load(disk, key.identity)).await;
            found = found.into_iter().chain(loaded).min_by_key(|found| found.age);
        }
        found.filter(|found| found.age < self.life)
    }

    fn in_memory(&self, identity: Identity) -> Option<Found> {
        let kept = self.memory.get(&identity)?;
        Some(Found { age: kept.age(self.clock.now()), value: kept.value })
    }

    async fn fetch(&self, shared: &SharedStore, identity: Identity) -> Option<Found> {
        let entry = timeout(shared.timeout, shared.store.get(identity)).await.ok()??;
        self.unseal(identity, entry)
    }

    async fn load(&self, disk: &dyn Disk, identity: Identity) -> Option<Found> {
        let loaded = disk.get(identity).await.and_then(|entry| self.unseal(identity, entry));
        // Another call may have been answered while the disk was read.
        if let Some(answered) = self.in_memory(identity).filter(|found| self.is_fresh(found)) {
            return Some(answered);
        }
        let loaded = loaded?;
        // A copy in memory would hide a newer answer that the fleet has.
        if self.shared.is_none() && self.is_fresh(&loaded) {
            let value = loaded.value.clone();
            self.memory
                .insert(identity, Kept { since: self.clock.now(), age_then: loaded.age, value });
        }
        Some(loaded)
    }

    fn unseal(&self, identity: Identity, entry: Bytes) -> Option<Found> {
        let Stamped { stored, value } = shared::unseal(identity, entry)?;
        Some(Found { age: self.clock.unix(self.clock.now()).saturating_sub(stored), value })
    }

    pub(crate) fn is_fresh(&self, found: &Found) -> bool {
        found.age < self.ttl
    }

    /// Waits until this process may fetch the value, or until another has done so.
    pub(crate) async fn lease(&self, key: Key) -> Result<Option<Lease>, Found> {
        let Some(shared) = self.shared_for(key) else { return Ok(None) };
        loop {
            let again = Instant::now() + LEASE_EVERY;
            let Ok(lease) = timeout(shared.timeout, shared.store.lease(key.identity)).await else {
                return Ok(None);
            };
            match self.get(key).await.filter(|found| self.is_fresh(found)) {
                Some(found) => return Err(found),
                None if lease.is_some() => return Ok(lease),
                None => sleep_until(again).await,
            }
        }
    }

    /// `value` must own no more memory than its length. `lease` is kept until all can see it.
    pub(crate) fn put(
        self: &Arc<Self>,
        key: Key,
        value: Bytes,
        version: Version,
        lease: Option<Arc<Lease>>,
    ) {
        let now = self.clock.now();
        self.sweep(now);
        self.put_on_disk(key, &value, version, now);
        // Until the shared store has the value, this process finds it in memory.
        let shared = self.shared_for(key).map(|shared| (shared, value.clone()));
        self.memory.insert(key.identity, Kept { since: now, age_then: Duration::ZERO, value });
        let Some((shared, value)) = shared else { return };
        let (Some(place), Ok(runtime)) =
            (shared.writes.enter(value.len()), tokio::runtime::Handle::try_current())
        else {
            return;
        };
        let (this, store, patience) = (self.clone(), shared.store.clone(), shared.timeout);
        runtime.spawn(async move {
            let entry = shared::seal(key.identity, version, this.clock.unix(now), &value);
            if timeout(patience, store.put(key.identity, entry, this.life)).await.is_ok() {
                this.memory.remove_if(&key.identity, |kept| kept.value.as_ptr() == value.as_ptr());
            }
            drop((lease, place));
        });
    }

    fn put_on_disk(&self, key: Key, value: &[u8], version: Version, now: Time) {
        if let Some(disk) = self.disk_for(key) {
            let stored = self.clock.unix(now);
            let entry = shared::seal(key.identity, version, stored, value);
            disk.put(key.identity, entry, stored + self.life);
        } else if self.disk.is_some() && !self.has_warned.swap(true, Relaxed) {
            tracing::warn!(
                "a call with no credential in sight is not cached on disk, since nothing tells it \
                 from another account's; add the key above the cache, or set a `scope`"
            );
        }
    }

    /// The cache evicts by use alone, and would keep dead values at the cost of new ones.
    fn sweep(&self, now: Time) {
        let after = || (now + SWEEP_EVERY.max(self.life / 2)).as_secs();
        let claim_sweep = |next| (next <= now.as_secs()).then(after);
        if self.next_sweep.try_update(Relaxed, Relaxed, claim_sweep).is_ok() {
            self.memory.retain(|_, entry| entry.age(now) < self.life);
        }
    }

    /// True if other processes see the value under `key` too.
    pub(crate) fn is_shared(&self, key: Key) -> bool {
        self.shared_for(key).is_some()
    }

    /// True if a look for `key` may go further than memory.
    pub(crate) fn is_kept_elsewhere(&self, key: Key) -> bool {
        self.is_shared(key) || self.disk_for(key).is_some()
    }

    fn disk_for(&self, key: Key) -> Option<&dyn Disk> {
        self.disk.as_deref().filter(|_| key.reach >= Reach::Machine)
    }

    fn shared_for(&self, key: Key) -> Option<&SharedStore> {
        self.shared.as_ref().filter(|_| key.reach == Reach::Fleet)
    }
}
