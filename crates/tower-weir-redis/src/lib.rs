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
//! resumes by itself. The guide `docs/fleet.md` in the repository has the details.

mod bid;
mod builder;
mod cache;
mod connection;
mod counts;
mod health;
mod keys;
mod server;
mod store;

pub use builder::{ConnectError, RedisStoreBuilder, WhenDown};
pub use store::RedisStore;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/fleet.md")]
struct FleetGuide;
