//! Single layers, mixed with those of tower and tower-http.

use std::time::Duration;

use http::HeaderValue;
use http::header::AUTHORIZATION;
use tower::{ServiceBuilder, ServiceExt};
use tower_http::request_id::{MakeRequestUuid, SetRequestIdLayer};
use tower_http::set_header::SetRequestHeaderLayer;
use tower_weir::client::Client;
use tower_weir::{CacheLayer, CircuitBreakerLayer, JitterRetryLayer, RateLimitLayer};
use weir_integration_examples::{chat_request, provider};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let provider = provider().await?;

    let key = HeaderValue::from_static("Bearer any key");
    let client = ServiceBuilder::new()
        .concurrency_limit(64)
        // Above the cache, which keeps apart the answers to different keys.
        .layer(SetRequestHeaderLayer::overriding(AUTHORIZATION, key))
        .layer(CacheLayer::new(Duration::from_secs(300)))
        .layer(JitterRetryLayer::new())
        // Below the retries, so that each attempt has an id of its own.
        .layer(SetRequestIdLayer::x_request_id(MakeRequestUuid))
        .layer(CircuitBreakerLayer::new())
        .layer(RateLimitLayer::new().rpm(500).tpm(200_000))
        .service(Client::new()?);

    for _ in 0..2 {
        let response = client.clone().oneshot(chat_request(&provider, "Hello")?).await?;
        println!("{}, {:?}", response.status(), response.headers()["cache-status"]);
        response.into_body().bytes().await?;
    }
    Ok(())
}
