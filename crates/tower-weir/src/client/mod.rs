//! A pooled HTTP client to put under the layers.
//!
//! It is hyper-util's client and pool over rustls, with what that client leaves to its user:
//! limits on open connections, proxies, a timeout for the whole of connecting, counts and a
//! health check. It follows no redirects and decompresses nothing.
//!
//! ```no_run
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! use tower::ServiceExt;
//! use tower_weir::client::Client;
//!
//! let client = Client::builder().max_connections_per_host(50).build()?;
//! let request = http::Request::get("http://localhost:8080/v1/models").body(String::new())?;
//! let models = client.oneshot(request).await?.into_body().bytes().await?;
//! # Ok(()) }
//! ```

mod builder;
mod call;
mod connect;
mod connection;
mod departure;
mod dns;
mod error;
mod health;
mod service;
mod slots;
mod socket;

pub use builder::ClientBuilder;
pub use error::Error;
pub use health::{Health, HealthCheck};
pub use service::Client;
pub use slots::Connections;
