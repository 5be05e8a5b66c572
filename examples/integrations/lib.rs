//! What lets the integration examples run with no key: a provider, and something to ask it.

use std::io;

use serde_json::{Value, json};
use weir_sim::{Fault, Server, Sim};

/// Starts a simulated provider on loopback. It fails its first call, which the layers hide.
pub async fn provider() -> io::Result<Server> {
    Sim::builder().fault(Fault::status(503).calls(1..=1)).build().serve().await
}

/// The body of a chat request.
pub fn chat(prompt: &str) -> Value {
    json!({ "model": "sim", "messages": [{ "role": "user", "content": prompt }] })
}

/// The URL of a provider's chat endpoint.
pub fn chat_url(provider: &Server) -> String {
    format!("{}/v1/chat/completions", provider.url())
}

/// A chat request in the `http` crate's types.
pub fn chat_request(provider: &Server, prompt: &str) -> http::Result<http::Request<String>> {
    http::Request::post(chat_url(provider))
        .header("content-type", "application/json")
        .body(chat(prompt).to_string())
}

/// The guides whose snippets use the clients and servers that this package depends on.
#[cfg(doctest)]
mod guides {
    #[doc = include_str!("../../docs/getting-started.md")]
    struct GettingStarted;

    #[doc = include_str!("../../docs/waiting.md")]
    struct Waiting;

    #[doc = include_str!("../../docs/integrations.md")]
    struct Integrations;

    #[doc = include_str!("../../docs/caching.md")]
    struct Caching;

    #[doc = include_str!("../../docs/routes.md")]
    struct Routes;

    #[doc = include_str!("../../docs/tenants.md")]
    struct Tenants;

    #[doc = include_str!("../../docs/configuration.md")]
    struct Configuration;

    #[doc = include_str!("../../docs/providers.md")]
    struct Providers;
}
