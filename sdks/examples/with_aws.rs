//! The layers under the AWS SDK for Bedrock.

use aws_sdk_bedrockruntime::types::{
    ContentBlock, ConversationRole, InferenceConfiguration, Message,
};
use tower_weir::{RateLimitLayer, WeirLayer};
use weir_sdk_examples::bedrock::Bedrock;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    // It fails its first call, which the layers hide.
    let server = Bedrock::start(1).await?;
    // A real program has `Config::new(&aws_config::load_from_env().await)` here.
    let config = server.config().build();

    let weir = WeirLayer::new().with_rate_limit(RateLimitLayer::new().tpm(200_000).burndown(5.0));
    let bedrock = tower_weir_aws::client(config, weir);

    let question = ContentBlock::Text("What holds a river back?".into());
    let mut answer = bedrock
        .converse_stream()
        .model_id("us.anthropic.claude-sonnet-4-5-20250929-v1:0")
        .messages(Message::builder().role(ConversationRole::User).content(question).build()?)
        .inference_config(InferenceConfiguration::builder().max_tokens(500).build())
        .send()
        .await?;
    while let Some(event) = answer.stream.recv().await? {
        let delta = event.as_content_block_delta().ok().and_then(|event| event.delta());
        if let Some(text) = delta.and_then(|delta| delta.as_text().ok()) {
            print!("{text}");
        }
    }
    println!();
    Ok(())
}
