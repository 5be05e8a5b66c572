//! Where cached answers are kept: in memory, or in a store of the user's.
//!
//! `tiers` is what the layers use. `shared` has the trait that a user's store implements, and the
//! envelope that lets a damaged entry be told from a good one.

mod identity;
mod shared;
mod tiers;

pub use identity::Identity;
pub use shared::{CacheStore, Lease};
pub(crate) use shared::{DynStore, Version};
pub(crate) use tiers::{Found, Key, SharedStore, Store, StoreLimits};
