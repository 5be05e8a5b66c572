//! Finding a host's addresses, through a cache if the `hickory` feature is on.

use std::net::SocketAddr;
use std::task::{Context, Poll};
use std::vec;
#[cfg(feature = "hickory")]
use std::{sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
#[cfg(feature = "hickory")]
use hickory_resolver::{
    ResolverBuilder, TokioResolver, config::LookupIpStrategy, net::NetError,
    net::runtime::TokioRuntimeProvider,
};
use hyper_util::client::legacy::connect::dns::Name;
use tower::{BoxError, Service};

#[derive(Clone)]
pub(super) enum Resolver {
    System,
    #[cfg(feature = "hickory")]
    Caching(Arc<TokioResolver>),
}

#[cfg(feature = "hickory")]
impl Resolver {
    /// A feature must not break a program that worked, so this falls back to the system's.
    pub(super) fn caching(ttl: Duration) -> Self {
        if ttl.is_zero() {
            return Self::System;
        }
        let resolver = TokioResolver::builder_tokio().and_then(|servers| Self::over(servers, ttl));
        resolver.unwrap_or_else(|error| {
            tracing::warn!(%error, "cannot read the DNS settings, so answers are not cached");
            Self::System
        })
    }

    fn over(
        mut servers: ResolverBuilder<TokioRuntimeProvider>,
        ttl: Duration,
    ) -> Result<Self, NetError> {
        let options = servers.options_mut();
        options.positive_max_ttl = Some(ttl);
        // A name that was missing for a moment must not look like an outage for minutes.
        options.negative_max_ttl = Some(ttl.min(Duration::from_secs(1)));
        // Both families, so that the connector can fall back from one to the other.
        options.ip_strategy = LookupIpStrategy::Ipv6AndIpv4;
        Ok(Self::Caching(Arc::new(servers.build()?)))
    }
}

impl Resolver {
    /// The ports are zero: the connector sets them.
    async fn resolve(self, name: Name) -> Result<vec::IntoIter<SocketAddr>, BoxError> {
        let addresses: Vec<_> = match self {
            Self::System => tokio::net::lookup_host((name.as_str(), 0)).await?.collect(),
            #[cfg(feature = "hickory")]
            Self::Caching(cache) => {
                cache.lookup_ip(name.as_str()).await?.iter().map(|ip| (ip, 0).into()).collect()
            }
        };
        Ok(addresses.into_iter())
    }
}

impl Service<Name> for Resolver {
    type Response = vec::IntoIter<SocketAddr>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, name: Name) -> Self::Future {
        Box::pin(self.clone().resolve(name))
    }
}
