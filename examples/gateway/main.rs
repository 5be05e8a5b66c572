//! The whole stack as a reverse proxy, for trying it with any client:
//!
//! ```text
//! cargo run --release --example gateway -- \
//!     --upstream https://api.openai.com --config examples/gateway/gateway.toml
//! ```
//!
//! Then give your SDK the base URL `http://127.0.0.1:8080/v1`. `RUST_LOG` sets what is logged.

use std::io::{IsTerminal, stderr};
use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::Parser;
use tokio::net::TcpListener;
use tower::Layer;
use tower_weir::WeirLayer;
use tower_weir::client::Client;
use tower_weir_redis::RedisStore;
use tracing::info;
use tracing_subscriber::{EnvFilter, filter::LevelFilter};
use weir_gateway::{Upstream, config, proxy, status};

/// A reverse proxy that puts tower-weir between any client and an AI API.
#[derive(Parser)]
#[command(name = "gateway")]
struct Options {
    /// Where to take calls. Whoever can reach it can spend the quotas and the budget.
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
    /// The provider, such as https://api.openai.com. Each call's path is added to it.
    #[arg(long, value_name = "URL")]
    upstream: String,
    /// The layers' settings, in TOML. Without it they have their defaults.
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// A Redis through which gateways share their limits, budget and cache.
    #[arg(long, value_name = "URL")]
    redis: Option<String>,
    /// Where to serve /metrics for Prometheus, and /status as JSON.
    #[arg(long, value_name = "ADDR")]
    metrics: Option<SocketAddr>,
}

#[tokio::main]
async fn main() -> Result<()> {
    let options = Options::parse();
    let filter = EnvFilter::builder().with_default_directive(LevelFilter::INFO.into());
    let log = tracing_subscriber::fmt().with_env_filter(filter.from_env()?);
    log.with_writer(stderr).with_ansi(stderr().is_terminal()).init();

    // Not left to clap, whose error would quote a password in the URL.
    let upstream: Upstream = options.upstream.parse().context("--upstream")?;
    let mut weir = options.config.as_deref().map_or_else(|| Ok(WeirLayer::new()), config::load)?;
    if let Some(url) = options.redis {
        weir = weir.with_store(RedisStore::connect(url).await.context("--redis")?);
    }
    let client = weir.layer(Client::new()?);

    if let Some(addr) = options.metrics {
        let pages = status::pages(weir, status::install_recorder()?);
        tokio::spawn(axum::serve(listen(addr, "/metrics and /status").await?, pages).into_future());
    }
    let stopping = async {
        stop_signal().await;
        info!("finishing the calls in flight; signal again to stop at once");
    };
    let twice = async {
        stop_signal().await;
        stop_signal().await;
    };
    let listener = listen(options.listen, "calls").await?;
    tokio::select! {
        served = proxy::serve(listener, upstream, client, stopping) => Ok(served?),
        () = twice => bail!("stopped with calls in flight"),
    }
}

async fn listen(addr: SocketAddr, what: &str) -> Result<TcpListener> {
    let bound = TcpListener::bind(addr).await;
    let listener = bound.with_context(|| format!("cannot listen on {addr}"))?;
    info!("serving {what} on http://{}", listener.local_addr()?);
    Ok(listener)
}

/// Ctrl-C, or the signal with which a service manager stops a program.
async fn stop_signal() {
    #[cfg(unix)]
    let terminate = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate());
    #[cfg(windows)]
    let terminate = tokio::signal::windows::ctrl_shutdown();
    let mut terminate = terminate.expect("a program may handle this signal");
    tokio::select! {
        _ = tokio::signal::ctrl_c() => {}
        _ = terminate.recv() => {}
    }
}
