//! Spreading calls over three accounts, of which one fails for a while.

use std::time::Duration;

use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use tokio::task::JoinSet;
use tower::{Layer, ServiceExt};
use tower_weir::{RouteLayer, Target, WeirLayer};
use weir_integration_examples::chat_request;
use weir_sim::{Fault, Sim};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let outage = Fault::status(503).during(..Duration::from_millis(500));
    let east = Sim::builder().rpm(300).fault(outage).build().serve().await?;
    let west = Sim::builder().rpm(200).build().serve().await?;
    let north = Sim::builder().rpm(100).build().serve().await?;

    // Each member's quota is learned from its responses.
    let members = [("east", &east), ("west", &west), ("north", &north)].map(|(name, account)| {
        let base_url = format!("{}/v1", account.url());
        Target::new("sim").name(name).base_url(base_url).api_key("any key").group("regions")
    });
    let weir = WeirLayer::new().with_route(RouteLayer::new().route("sim", members));
    let client = weir.layer(Client::builder(TokioExecutor::new()).build_http());

    let mut calls = JoinSet::new();
    for number in 0..120 {
        // The route replaces the request's host, so it does not matter which it names.
        let call = client.clone().oneshot(chat_request(&east, &format!("Question {number}"))?);
        calls.spawn(async {
            let response = call.await?;
            anyhow::ensure!(response.status().is_success(), "a call got {}", response.status());
            Ok(response.into_body().bytes().await?)
        });
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
    calls.join_all().await.into_iter().collect::<anyhow::Result<Vec<_>>>()?;

    println!("All calls were answered.");
    for member in weir.snapshot().members() {
        println!(
            "{:>5}: {} attempts, {} failed",
            member.name(),
            member.attempts(),
            member.failures()
        );
    }
    Ok(())
}
