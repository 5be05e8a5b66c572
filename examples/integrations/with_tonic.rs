//! The layers on a tonic server and around a tonic channel.
//!
//! The service is gRPC's health service, whose generated code is published, so this needs no
//! `protoc`.

use tonic::transport::server::TcpIncoming;
use tonic::transport::{Endpoint, Server};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;
use tower::ServiceBuilder;
use tower_weir::{GrpcChannelLayer, RateLimitLayer, WeirLayer};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into())?;
    let endpoint = Endpoint::try_from(format!("http://{}", incoming.local_addr()?))?;
    let (_reporter, service) = tonic_health::server::health_reporter();

    let limit = RateLimitLayer::inbound(|_| "everyone".into()).rpm(2);
    tokio::spawn(Server::builder().layer(limit).add_service(service).serve_with_incoming(incoming));

    let channel = ServiceBuilder::new()
        .layer(WeirLayer::new())
        .layer(GrpcChannelLayer::new(tonic::body::Body::new))
        .service(endpoint.connect().await?);
    let mut client = HealthClient::new(channel);

    let request = HealthCheckRequest::default;
    println!("unary:     {:?}", client.check(request()).await?.into_inner());
    println!("streaming: {:?}", client.watch(request()).await?.into_inner().message().await?);
    println!("one more:  {:?}", client.check(request()).await.map_err(|status| status.code()));
    Ok(())
}
