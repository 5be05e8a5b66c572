//! A simulated provider to point your own program at. It prints its base URL, and serves until
//! it is stopped.

#[tokio::main]
async fn main() -> std::io::Result<()> {
    let provider = weir_integration_examples::provider().await?;
    println!("{}/v1", provider.url());
    std::future::pending().await
}
