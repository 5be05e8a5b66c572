//! The layers over the ready pooled client, warmed by a health check.

use futures_util::future::try_join_all;
use tower::{Layer, ServiceExt};
use tower_weir::WeirLayer;
use tower_weir::client::Client;
use weir_integration_examples::chat_request;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let provider = weir_sim::Sim::new().serve().await?;

    let pool = Client::builder().max_connections_per_host(8).build()?;
    let health = pool.health_check(format!("{}/v1", provider.url())).warm(8).run().await?;
    println!("the provider answered {} in {:.0?}", health.status(), health.latency());
    let client = WeirLayer::new().layer(pool.clone());

    try_join_all((0..24).map(async |n| {
        let request = chat_request(&provider, &format!("Question {n}"))?;
        anyhow::Ok(client.clone().oneshot(request).await?.into_body().bytes().await?)
    }))
    .await?;
    let connections = pool.connections();
    println!("{} connections opened, reused {} times", connections.opened(), connections.reused());
    Ok(())
}
