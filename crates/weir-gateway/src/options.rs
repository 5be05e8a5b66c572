//! The command line.

use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use clap::Parser;
use tower_weir::client::{self, Client};

use crate::log;
use crate::server::Bounds;

/// A reverse proxy that puts tower-weir between any client and an AI API.
///
/// SIGHUP makes it read its file again. RUST_LOG sets what is logged.
#[derive(Parser)]
#[command(name = "weir-gateway", version)]
pub(crate) struct Options {
    /// Where to take calls
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080")]
    pub(crate) listen: SocketAddr,
    /// The provider, such as https://api.openai.com. Each call's path is added to it. Not needed
    /// where routes name the hosts
    #[arg(long, value_name = "URL")]
    pub(crate) upstream: Option<String>,
    /// The settings, in TOML. Without it the layers have their defaults
    #[arg(long, value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
    /// Tests the file and exits. The exit status is 1 on an error or a warning
    #[arg(long, requires = "config")]
    pub(crate) check: bool,
    /// A Redis through which gateways share their limits, budget and cache
    #[arg(long, value_name = "URL")]
    pub(crate) redis: Option<String>,
    /// Where to serve the pages for operators, which are /health, /metrics, /status and /tenants/NAME
    #[arg(long, value_name = "ADDR")]
    pub(crate) metrics: Option<SocketAddr>,
    /// How to write the log, which goes to standard error
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    pub(crate) log_format: log::Format,
    /// How long a client may be idle, or keep the gateway waiting to send or to read
    #[arg(long, value_name = "TIME", default_value = "75s", value_parser = client_timeout)]
    client_timeout: Duration,
    /// The most clients' connections at once. Any more wait to be accepted
    #[arg(long, value_name = "COUNT", default_value_t = Bounds::default().max_connections)]
    max_connections: NonZeroU32,
    /// The most connections to providers at once. Any more calls wait for one
    #[arg(long, value_name = "COUNT", default_value_t = Bounds::default().max_connections)]
    max_upstream_connections: NonZeroU32,
}

impl Options {
    pub(crate) fn bounds(&self) -> Bounds {
        Bounds { timeout: self.client_timeout, max_connections: self.max_connections }
    }

    /// Over HTTP/1.1 each open stream has a connection. The client's own default would let a few
    /// hundred of them hold up every other caller.
    pub(crate) fn client(&self) -> Result<Client, client::Error> {
        let most = self.max_upstream_connections.get() as usize;
        Client::builder().max_connections_per_host(most).max_connections(most).build()
    }
}

fn client_timeout(text: &str) -> Result<Duration, &'static str> {
    let valid = Duration::from_millis(1)..=Duration::from_hours(24);
    let timeout = humantime::parse_duration(text).ok().filter(|timeout| valid.contains(timeout));
    timeout.ok_or("expected a duration from 1ms to 24h, such as 30s")
}
