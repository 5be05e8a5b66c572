//! Where cached answers are kept: in memory, in a store of the user's, or on disk.
//!
//! `tiers` is what the layers use. `shared` has the trait that a user's store implements, and the
//! envelope that lets a damaged entry be told from a good one.

#[cfg(feature = "disk")]
pub(crate) mod disk;
mod identity;
mod shared;
mod tiers;

pub use identity::Identity;
pub use shared::{CacheStore, Lease};
pub(crate) use shared::{DynStore, Version};
pub(crate) use tiers::{Disk, Found, Key, Reach, SharedStore, Store, StoreLimits};
