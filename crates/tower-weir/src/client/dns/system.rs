//! The system's resolver, which keeps no answers.

use std::net::SocketAddr;
use std::vec;

use hyper_util::client::legacy::connect::dns::Name;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, service_fn};

/// The ports of its answers are zero: the connector sets them.
pub(in crate::client) type Resolver =
    BoxCloneSyncService<Name, vec::IntoIter<SocketAddr>, BoxError>;

pub(in crate::client) fn system() -> Resolver {
    Resolver::new(service_fn(|name: Name| async move {
        Ok(Vec::from_iter(tokio::net::lookup_host((name.as_str(), 0)).await?).into_iter())
    }))
}
