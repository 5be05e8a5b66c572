//! The store as a user holds it. `cache` and `counts` implement what the layers ask of it.

use std::fmt;
use std::sync::Arc;

use crate::bid::Leases;
use crate::builder::{ConnectError, RedisStoreBuilder};
use crate::server::Server;

/// A connection to a Redis server or Cluster, for the layers to share their state through.
///
/// Clones are cheap, and count as one process of the fleet. It works for as long as the runtime on
/// which it was connected.
#[derive(Clone)]
pub struct RedisStore {
    pub(crate) server: Arc<Server>,
    pub(crate) leases: Arc<Leases>,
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

impl RedisStoreBuilder {
    /// Connects, as [`RedisStore::connect`] does.
    ///
    /// # Errors
    ///
    /// If the URL is not valid, the server cannot be reached, or it refuses the credentials.
    pub async fn connect(self, url: impl AsRef<str>) -> Result<RedisStore, ConnectError> {
        let server = Server::start(url.as_ref().trim(), self).await.map_err(ConnectError)?;
        Ok(RedisStore { server, leases: Default::default() })
    }
}

impl fmt::Debug for RedisStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RedisStore").field(&self.server.settings).finish()
    }
}
