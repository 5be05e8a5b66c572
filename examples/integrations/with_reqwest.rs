//! A reqwest client whose calls pass through the layers.

use std::time::Duration;

use tower_weir::{RateLimitLayer, WeirLayer};
use weir_integration_examples::{chat, chat_url, provider};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let provider = provider().await?;

    let weir = WeirLayer::new().with_rate_limit(RateLimitLayer::new().rpm(500).tpm(200_000));
    let client = tower_weir_reqwest::Client::new(reqwest::Client::new(), weir);

    let request = client.post(chat_url(&provider)).bearer_auth("any key").json(&chat("Hello"));
    let response = request.timeout(Duration::from_secs(30)).send().await?.error_for_status()?;
    println!("from {}:", response.url());
    println!("{}", response.text().await?);
    Ok(())
}
