//! The layers as a middleware for Anthropic's own SDK.

use anthropic::types::messages::{MessageCreateParams, MessageParam};
use tower_weir::WeirLayer;
use tower_weir_anthropic::WeirMiddleware;
use weir_sdk_examples::provider;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let provider = provider().await?;

    let client = anthropic::Client::builder()
        .middleware(WeirMiddleware::new(WeirLayer::new()))
        .max_retries(0)
        .base_url(provider.url())
        .api_key("none")
        .build()?;

    let question = MessageParam::user("What holds a river back?");
    let params = MessageCreateParams::new("claude-sonnet-4-5", [question], 500);
    let mut stream = client.messages().create_stream(params).accumulate().await?;
    while let Some(event) = stream.try_next().await? {
        print!("{}", event.text_delta().unwrap_or_default());
    }
    println!();
    Ok(())
}
