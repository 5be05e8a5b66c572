//! The layers as one middleware in a reqwest-middleware chain.

use futures_util::future::BoxFuture;
use http::Extensions;
use reqwest::{Request, Response};
use reqwest_middleware::{ClientBuilder, Next};
use tower_weir::WeirLayer;
use tower_weir_reqwest::WeirMiddleware;
use weir_integration_examples::{chat, chat_url, provider};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let provider = provider().await?;

    let client = ClientBuilder::new(reqwest::Client::new())
        .with(WeirMiddleware::new(WeirLayer::new()))
        .with(log_attempt)
        .build();

    let response = client.post(chat_url(&provider)).json(&chat("Hello")).send().await?;
    println!("{}", response.error_for_status()?.text().await?);
    Ok(())
}

/// It comes after the layers, so it sees each of their attempts.
fn log_attempt<'a>(
    request: Request,
    extensions: &'a mut Extensions,
    next: Next<'a>,
) -> BoxFuture<'a, reqwest_middleware::Result<Response>> {
    Box::pin(async move {
        let response = next.run(request, extensions).await?;
        println!("an attempt got {}", response.status());
        Ok(response)
    })
}
