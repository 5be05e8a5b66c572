//! async-openai's typed client on top of the layers, plain and streamed.

use std::io::{Write, stdout};

use async_openai::config::OpenAIConfig;
use async_openai::types::chat::{
    ChatCompletionRequestUserMessage as UserMessage, CreateChatCompletionRequestArgs,
};
use clap::Parser;
use futures_util::TryStreamExt;
use tower_weir::WeirLayer;
use weir_integration_examples::provider;

#[derive(Parser)]
struct Args {
    /// An OpenAI-compatible API, whose key is in OPENAI_API_KEY [default: a simulated one]
    #[arg(long)]
    base_url: Option<String>,
    #[arg(long, default_value = "sim")]
    model: String,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let (args, simulated) = (Args::parse(), provider().await?);
    let config = OpenAIConfig::new().with_api_base(args.base_url.unwrap_or(simulated.url()));

    // A service given here takes the place of async-openai's own retries.
    let http = tower_weir_reqwest::Client::new(reqwest::Client::new(), WeirLayer::new());
    let openai = async_openai::Client::with_config(config).with_http_service(http);

    let request = CreateChatCompletionRequestArgs::default()
        .model(args.model)
        .messages([UserMessage::from("What is a weir?").into()])
        .max_completion_tokens(40u32)
        .build()?;

    for choice in openai.chat().create(request.clone()).await?.choices {
        println!("plain:    {}", choice.message.content.unwrap_or_default());
    }

    print!("streamed: ");
    let mut stream = openai.chat().create_stream(request).await?;
    while let Some(chunk) = stream.try_next().await? {
        print!("{}", String::from_iter(chunk.choices.into_iter().filter_map(|c| c.delta.content)));
        stdout().flush()?;
    }
    println!();
    Ok(())
}
