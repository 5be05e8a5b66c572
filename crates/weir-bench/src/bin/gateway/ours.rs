//! Our proxies, each of which is this program started again.

use std::net::SocketAddr;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};

use clap::Parser;
use tower::Layer;
use tower_weir::client::Client;
use weir_bench::stack;
use weir_gateway::{proxy, status};

use crate::server::{Server, free_addr};

/// Tells a child which proxy it is.
const ROLE: &str = "WEIR_BENCH_PROXY";

/// The layers of [`stack::whole`], as a file for the program.
const CONFIG: &str = r#"
[prices."*"]
input = 0.4
output = 1.6

[timeout]
total = "15m"

[cache]
max_bytes = 8_500_000
max_entry_bytes = 1_048_576

[single_flight]

[batch]

[[routes.smart]]
model = "gpt-4.1"

[budget]
limit = 1e6
per = "month"

[limit]
rpm = 4_294_967_295
tpm = 4_294_967_295_000
"#;

#[derive(Clone, Copy, PartialEq)]
pub enum Proxy {
    /// The gateway's server and client, with nothing in between.
    Bare,
    /// The same with all layers, and a recorder for Prometheus.
    Layered,
    /// `weir-gateway` as it is installed. It also guards each call and logs it.
    Program,
}

impl Proxy {
    pub const ALL: [Self; 3] = [Self::Bare, Self::Layered, Self::Program];

    pub fn name(self) -> &'static str {
        match self {
            Self::Bare => "No layers",
            Self::Layered => "All layers and metrics",
            Self::Program => "The program, which also logs each call",
        }
    }

    pub fn start(self, dir: &Path, provider: SocketAddr) -> anyhow::Result<Server> {
        let addr = free_addr()?;
        let mut command = Command::new(std::env::current_exe()?);
        command.env(ROLE, self.name());
        command.arg(format!("--listen={addr}")).arg(format!("--upstream=http://{provider}"));
        if self == Self::Program {
            let config = dir.join("weir.toml");
            std::fs::write(&config, CONFIG)?;
            command.arg("--config").arg(config).arg(format!("--metrics={}", free_addr()?));
            command.env_remove("RUST_LOG").stderr(Stdio::null());
        }
        Server::start(&mut command, addr)
    }
}

#[derive(Parser)]
struct Addresses {
    #[arg(long)]
    listen: SocketAddr,
    #[arg(long)]
    upstream: String,
}

/// Serves as a proxy, if this process was started as one.
pub fn run_if_child() -> anyhow::Result<Option<ExitCode>> {
    let role = std::env::var(ROLE).unwrap_or_default();
    Ok(match Proxy::ALL.into_iter().find(|proxy| proxy.name() == role) {
        Some(Proxy::Program) => Some(weir_gateway::main()),
        Some(proxy) => Some(serve(proxy, Addresses::parse()).map(|()| ExitCode::SUCCESS)?),
        None => None,
    })
}

#[tokio::main]
async fn serve(proxy: Proxy, addresses: Addresses) -> anyhow::Result<()> {
    let listener = tokio::net::TcpListener::bind(addresses.listen).await?;
    let (upstream, never) = (addresses.upstream.parse()?, std::future::pending());
    let client = client()?;
    if proxy == Proxy::Bare {
        return Ok(proxy::serve(listener, upstream, client, never).await?);
    }
    let _recorder = status::install_recorder()?;
    Ok(proxy::serve(listener, upstream, stack::whole(stack::limiter()).layer(client), never)
        .await?)
}

/// A client with room for as many connections as the program's has.
pub fn client() -> anyhow::Result<Client> {
    Ok(Client::builder().max_connections_per_host(10_000).max_connections(10_000).build()?)
}
