//! Where cached answers are kept: in memory, or in a store of the user's.

mod shared;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use quick_cache::sync::Cache;
use quick_cache::{OptionsBuilder, Weighter};

use crate::call::Identity;
use crate::clock::{Clock, Time};
pub(crate) use shared::DynStore;
pub use shared::{CacheStore, Lease};

/// What an entry costs in memory beside its value.
const OVERHEAD: u64 = 160;

pub(crate) struct Store {
    /// How long a value is fresh.
    pub(crate) ttl: Duration,
    /// How long a value is of any use.
    life: Duration,
    /// No larger value is kept.
    pub(crate) max_entry_bytes: usize,
    memory: Cache<Identity, (Time, Bytes), ByLength>,
    shared: Option<Arc<dyn DynStore>>,
    clock: Clock,
}

/// Where a value belongs.
#[derive(Clone, Copy)]
pub(crate) struct Key {
    pub(crate) identity: Identity,
    /// Other processes may have credentials of their own below the layers. So a value is shared
    /// with them only if the identity says who asked.
    pub(crate) names_its_caller: bool,
}

pub(crate) struct Found {
    pub(crate) age: Duration,
    pub(crate) value: Bytes,
}

#[derive(Clone, Default)]
struct ByLength;

impl Weighter<Identity, (Time, Bytes)> for ByLength {
    fn weight(&self, _: &Identity, (_, value): &(Time, Bytes)) -> u64 {
        value.len() as u64 + OVERHEAD
    }
}

impl Store {
    pub(crate) fn new(
        ttl: Duration,
        stale_for: Duration,
        (max_bytes, max_entry_bytes): (u64, u64),
        shared: Option<Arc<dyn DynStore>>,
    ) -> Self {
        // An entry must fit in one shard, with room to spare.
        let shards = (max_bytes / max_entry_bytes.saturating_add(max_entry_bytes / 4)).clamp(1, 64);
        let options = OptionsBuilder::new()
            .shards(1 << shards.ilog2())
            .weight_capacity(max_bytes)
            .estimated_items_capacity((max_bytes / 4096).clamp(64, 1 << 16) as usize)
            .build()
            .expect("the capacities are given");
        Self {
            ttl,
            life: ttl + stale_for,
            max_entry_bytes: max_entry_bytes.try_into().unwrap_or(usize::MAX),
            memory: Cache::with_options(options, ByLength, Default::default(), Default::default()),
            shared,
            clock: Clock::start(),
        }
    }

    /// The value under `key`, which may be stale.
    pub(crate) async fn get(&self, key: Key) -> Option<Found> {
        let found = match (self.memory.get(&key.identity), self.shared_for(key)) {
            (Some((stored, value)), _) => Found { age: self.clock.now() - stored, value },
            (None, Some(shared)) => {
                let (stored, value) =
                    shared::unseal(key.identity, shared.get(key.identity).await?)?;
                Found { age: self.clock.unix(self.clock.now()).saturating_sub(stored), value }
            }
            (None, None) => return None,
        };
        (found.age < self.life).then_some(found)
    }

    /// `value` must own no more memory than its length. `lease` is kept until all can see it.
    pub(crate) fn put(self: &Arc<Self>, key: Key, value: Bytes, lease: Option<Arc<Lease>>) {
        let now = self.clock.now();
        self.memory.insert(key.identity, (now, value.clone()));
        let (Some(shared), Ok(runtime)) =
            (self.shared_for(key).cloned(), tokio::runtime::Handle::try_current())
        else {
            return;
        };
        // Until the shared store has the value, this process finds it in memory.
        let store = self.clone();
        runtime.spawn(async move {
            let entry = shared::seal(key.identity, store.clock.unix(now), &value);
            shared.put(key.identity, entry, store.life).await;
            store.memory.remove_if(&key.identity, |(_, kept)| kept.as_ptr() == value.as_ptr());
            drop(lease);
        });
    }

    /// The store that other processes see too, if `key` may go there.
    pub(crate) fn shared_for(&self, key: Key) -> Option<&Arc<dyn DynStore>> {
        self.shared.as_ref().filter(|_| key.names_its_caller)
    }
}
