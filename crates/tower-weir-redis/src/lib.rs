//! One quota, one budget and one cache for any number of processes, on Redis or Valkey.
//!
//! ```no_run
//! # async fn run(config: tower_weir::Config) -> Result<(), tower::BoxError> {
//! use tower_weir::WeirLayer;
//! use tower_weir_redis::RedisStore;
//!
//! let redis = RedisStore::connect("redis://127.0.0.1").await?;
//! let layer = WeirLayer::from_config(config)?.with_store(redis);
//! # Ok(())
//! # }
//! ```
//!
//! `CacheLayer`, `RateLimitLayer` and `BudgetLayer` also each take a [`RedisStore`] in `store`.
//!
//! While Redis fails, the cache misses and each process keeps to its share of the limits. Sharing
//! resumes by itself. `docs/fleet.md` has the details, the format of the keys, and measurements.

mod builder;
mod cache;
mod connection;
mod counts;
mod health;
mod keys;
mod server;

use std::fmt;
use std::sync::Arc;

pub use builder::{ConnectError, RedisStoreBuilder, WhenDown};

/// A connection to a Redis server or Cluster, for the layers to share their state through.
///
/// Clones are cheap, and count as one process of the fleet. It works for as long as the runtime on
/// which it was connected.
#[derive(Clone)]
pub struct RedisStore {
    server: Arc<server::Server>,
    leases: Arc<cache::Leases>,
}

impl RedisStore {
    /// Connects to `redis://[[user]:password@]host[:port][/database]`, or with `rediss://` over
    /// TLS. For a Cluster, name any of its nodes.
    ///
    /// # Errors
    ///
    /// If the URL is not valid, the server cannot be reached, or it refuses the credentials.
    pub async fn connect(url: impl AsRef<str>) -> Result<Self, ConnectError> {
        Self::builder().connect(url).await
    }

    /// Sets up a store with other than the defaults.
    pub fn builder() -> RedisStoreBuilder {
        RedisStoreBuilder::default()
    }
}

impl fmt::Debug for RedisStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RedisStore").field(&self.server.settings).finish()
    }
}
