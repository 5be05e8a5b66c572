//! A resolver that keeps answers, so that a burst of new connections makes one query.

use std::time::Duration;

use hickory_resolver::config::LookupIpStrategy;
use hickory_resolver::net::NetError;
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::{ResolverBuilder, TokioResolver};
use hyper_util::client::legacy::connect::dns::Name;
use tower::service_fn;

use super::system::{Resolver, system};

/// A feature must not break a program that worked, so this falls back to the system's resolver.
pub(in crate::client) fn caching(ttl: Duration) -> Resolver {
    if ttl.is_zero() {
        return system();
    }
    TokioResolver::builder_tokio().and_then(|servers| over(servers, ttl)).unwrap_or_else(|error| {
        tracing::warn!(%error, "cannot read the DNS settings, so answers are not cached");
        system()
    })
}

fn over(
    mut servers: ResolverBuilder<TokioRuntimeProvider>,
    ttl: Duration,
) -> Result<Resolver, NetError> {
    let options = servers.options_mut();
    options.positive_max_ttl = Some(ttl);
    // A name that was missing for a moment must not look like an outage for minutes.
    options.negative_max_ttl = Some(ttl.min(Duration::from_secs(1)));
    // Both families, so that the connector can fall back from one to the other.
    options.ip_strategy = LookupIpStrategy::Ipv6AndIpv4;
    let cache = servers.build()?;
    Ok(Resolver::new(service_fn(move |name: Name| {
        let cache = cache.clone();
        async move {
            let found = cache.lookup_ip(name.as_str()).await?;
            Ok(Vec::from_iter(found.iter().map(|ip| (ip, 0).into())).into_iter())
        }
    })))
}

#[cfg(test)]
mod tests {
    use std::net::{IpAddr, Ipv4Addr};

    use hickory_resolver::config::{NameServerConfig, ResolverConfig};
    use hickory_resolver::proto::op::Message;
    use hickory_resolver::proto::rr::{RData, Record, RecordType};
    use tokio::net::UdpSocket;
    use tower::ServiceExt;

    use super::*;

    /// A resolver whose server gives a new address, good for a day, each time that it is asked.
    async fn resolver(ttl: Duration) -> Resolver {
        let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let mut server = NameServerConfig::udp(Ipv4Addr::LOCALHOST.into());
        server.connections[0].port = socket.local_addr().unwrap().port();
        tokio::spawn(async move {
            let (mut packet, mut asked) = ([0; 512], 0);
            while let Ok((len, peer)) = socket.recv_from(&mut packet).await {
                let mut message = Message::from_vec(&packet[..len]).unwrap().into_response();
                let query = message.queries[0].clone();
                if query.query_type() == RecordType::A {
                    asked += 1;
                    let address = RData::A(Ipv4Addr::new(127, 0, 0, asked).into());
                    message.add_answer(Record::from_rdata(query.name().clone(), 86_400, address));
                }
                socket.send_to(&message.to_vec().unwrap(), peer).await.unwrap();
            }
        });
        let config = ResolverConfig::from_parts(None, Vec::new(), vec![server]);
        over(TokioResolver::builder_with_config(config, Default::default()), ttl).unwrap()
    }

    async fn address(resolver: &Resolver) -> IpAddr {
        resolver.clone().oneshot("api.test".parse().unwrap()).await.unwrap().next().unwrap().ip()
    }

    #[tokio::test]
    async fn an_answer_is_reused() {
        let resolver = resolver(Duration::from_secs(300)).await;
        assert_eq!(address(&resolver).await, address(&resolver).await);
    }

    #[tokio::test]
    async fn an_answer_is_kept_no_longer_than_the_setting() {
        let resolver = resolver(Duration::from_secs(1)).await;
        let first = address(&resolver).await;
        // hickory keeps the system's time.
        tokio::time::sleep(Duration::from_millis(1100)).await;
        assert_ne!(address(&resolver).await, first);
    }
}
