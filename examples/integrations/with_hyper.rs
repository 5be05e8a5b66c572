//! The layers over your own hyper-util client.

use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use tower::{Layer, ServiceExt};
use tower_weir::{RateLimitLayer, WeirLayer};
use weir_integration_examples::{chat_request, provider};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let provider = provider().await?;

    let hyper = Client::builder(TokioExecutor::new()).build_http();
    let weir = WeirLayer::new().with_rate_limit(RateLimitLayer::new().rpm(500).tpm(200_000));
    let client = weir.layer(hyper);

    // This request's body is a `String`. Any other body type would do.
    let response = client.oneshot(chat_request(&provider, "Hello")?).await?;
    anyhow::ensure!(response.status().is_success(), "the call got {}", response.status());
    println!("{}", String::from_utf8_lossy(&response.into_body().bytes().await?));
    Ok(())
}
