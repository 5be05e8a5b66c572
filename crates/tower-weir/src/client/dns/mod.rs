//! Finding a host's addresses, through a cache if the `hickory` feature is on.

#[cfg(feature = "hickory")]
mod cache;

use std::net::SocketAddr;
use std::vec;

use hyper_util::client::legacy::connect::dns::Name;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, service_fn};

#[cfg(feature = "hickory")]
pub(super) use cache::caching;

/// The ports of its answers are zero: the connector sets them.
pub(super) type Resolver = BoxCloneSyncService<Name, vec::IntoIter<SocketAddr>, BoxError>;

pub(super) fn system() -> Resolver {
    Resolver::new(service_fn(|name: Name| async move {
        Ok(Vec::from_iter(tokio::net::lookup_host((name.as_str(), 0)).await?).into_iter())
    }))
}
