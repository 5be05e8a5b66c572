//! The layers of [`tower_weir`] under reqwest.
//!
//! [`Client`] wraps a `reqwest::Client` and is used like one. It returns reqwest's own
//! responses and errors. Your own dependency on reqwest 0.13 chooses the TLS.
//!
//! ```no_run
//! # async fn example(key: &str, chat: serde_json::Value) -> reqwest::Result<()> {
//! use tower_weir::WeirLayer;
//!
//! let client = tower_weir_reqwest::Client::new(reqwest::Client::new(), WeirLayer::new());
//! let request = client.post("https://api.openai.com/v1/chat/completions");
//! let response = request.bearer_auth(key).json(&chat).send().await?.error_for_status()?;
//! # Ok(()) }
//! ```
//!
//! | Feature | What it adds |
//! |---|---|
//! | `async-openai` | [`Client`] fits async-openai 0.43's `with_http_service` |
//! | `middleware` | `WeirMiddleware`, for reqwest-middleware 0.5's `ClientBuilder` |
//!
//! # Credentials
//!
//! reqwest adds a client's default headers and cookies below the layers, which cannot see them.
//! If clients with different default credentials share a cache or single flight, they get each
//! other's answers. Set the key on each request, or give each client its own layers, or set a
//! [`Scope`](tower_weir::Scope) on each request.

#![cfg_attr(docsrs, feature(doc_cfg))]

mod client;
mod convert;
#[cfg(feature = "middleware")]
mod middleware;
#[cfg(feature = "async-openai")]
mod openai;
mod request;
mod stack;
mod transport;

pub use client::Client;
#[cfg(feature = "middleware")]
pub use middleware::{NextService, WeirMiddleware};
pub use request::RequestBuilder;
pub use transport::Transport;
