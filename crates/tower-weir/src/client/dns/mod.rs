//! Finding a host's addresses, through a cache if the `hickory` feature is on.

#[cfg(feature = "hickory")]
mod cache;
mod system;

#[cfg(feature = "hickory")]
pub(super) use cache::caching;
pub(super) use system::Resolver;
#[cfg(not(feature = "hickory"))]
pub(super) use system::system;
