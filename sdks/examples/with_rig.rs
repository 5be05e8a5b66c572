//! The layers under rig, as a middleware in its reqwest-middleware client.

use futures_util::TryStreamExt;
use rig_core::completion::CompletionRequest;
use rig_core::providers::openai::OpenAIConfig;
use rig_core::streaming::{Item, StreamEvent};
use rig_reqwest::ReqwestMiddlewareClient;
use tower_weir::WeirLayer;
use tower_weir_reqwest::WeirMiddleware;
use weir_sdk_examples::provider;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let provider = provider().await?;
    let config = OpenAIConfig::new("none").with_base_url(format!("{}/v1", provider.url()));

    let http = reqwest_middleware::ClientBuilder::new(reqwest::Client::new())
        .with(WeirMiddleware::new(WeirLayer::new()))
        .build();
    let openai = config.connect(ReqwestMiddlewareClient::from(http));

    let mut stream =
        openai.chat("sim").stream(CompletionRequest::new("What holds a river back?"))?;
    while let Some(item) = stream.try_next().await? {
        if let Item::Event(StreamEvent::Text { text, .. }) = item {
            print!("{text}");
        }
    }
    println!();
    Ok(())
}
