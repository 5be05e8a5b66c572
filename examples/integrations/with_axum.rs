//! An axum server that limits each tenant on the way in, and streams answers on from a provider.

use axum::Router;
use axum::extract::State;
use axum::response::IntoResponse;
use axum::routing::post;
use http::request::Parts;
use http::{Request, StatusCode};
use tower::{Layer, ServiceExt};
use tower_weir::client::{self, Client};
use tower_weir::{RateLimitLayer, Weir, WeirLayer};
use weir_integration_examples::{chat, chat_url, provider};

#[derive(Clone)]
struct Provider {
    client: Weir<client::Error>,
    url: String,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let provider = provider().await?;

    let client = WeirLayer::new().layer(Client::new()?);
    let app = Router::new()
        .route("/ask", post(ask))
        .layer(RateLimitLayer::inbound(tenant).rpm(2))
        .with_state(Provider { client, url: chat_url(&provider) });

    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/ask", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, app).into_future());

    let browser = reqwest::Client::new();
    for tenant in ["acme", "acme", "acme", "globex"] {
        let response = browser.post(&url).header("x-tenant", tenant).body("Hello").send().await?;
        let (status, text) = (response.status(), response.text().await?);
        println!("{tenant}: {status}, {} events", text.matches("data:").count());
    }
    Ok(())
}

/// A real server takes this from its authentication, so that no caller can make a tenant up.
fn tenant(head: &Parts) -> String {
    head.headers.get("x-tenant").and_then(|name| name.to_str().ok()).unwrap_or_default().into()
}

async fn ask(
    State(provider): State<Provider>,
    question: String,
) -> Result<impl IntoResponse, StatusCode> {
    let mut chat = chat(&question);
    chat["stream"] = true.into();
    let request = Request::post(provider.url)
        .header("content-type", "application/json")
        .body(chat.to_string())
        .or(Err(StatusCode::INTERNAL_SERVER_ERROR))?;
    // The response goes on as it is, frame by frame. If the browser leaves, the call is dropped.
    provider.client.oneshot(request).await.or(Err(StatusCode::BAD_GATEWAY))
}
