//! Sends one overload to a simulated provider twice: as an SDK would, and through tower-weir.
//!
//! ```text
//! cargo run --release --example demo
//! cargo run --release --example demo -- --trace AzureLLMInferenceTrace_conv.csv
//! ```

mod clients;
mod load;
mod run;
mod table;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Parser;
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use tower::Layer;

use load::Load;

/// How many times faster than life the provider and both clients run.
const SPEED: u32 = 30;
const MINUTE: Duration = Duration::from_secs(60);

/// How long `time` of the provider's takes here.
fn compressed(time: Duration) -> Duration {
    time / SPEED
}

/// Sends one overload to a simulated provider twice: as an SDK would, and through tower-weir.
#[derive(Parser)]
#[command(name = "demo")]
struct Options {
    /// Replays a CSV file with the columns TIMESTAMP, ContextTokens and GeneratedTokens.
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// How many minutes of the trace to replay, from its start.
    #[arg(long, requires = "trace", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    minutes: u32,
}

#[tokio::main]
async fn main() -> Result<()> {
    let options = Options::parse();
    let load = match &options.trace {
        Some(path) => Load::replay(&weir_sim::read_trace(path)?, options.minutes)?,
        None => Load::overload(),
    };
    println!("{load}\n");

    let bars = MultiProgress::new();
    let style = ProgressStyle::with_template("{prefix:>10} {bar:40} {pos}/{len} calls")?;
    let bar = |name: &'static str| {
        let bar = ProgressBar::new(load.calls.len() as u64);
        bars.add(bar.with_style(style.clone()).with_prefix(name))
    };

    // Each side has a provider of its own, so that both can run at once.
    let (sdk_sim, weir_sim) = (load.provider(), load.provider());
    let (sdk_server, weir_server) = (sdk_sim.serve().await?, weir_sim.serve().await?);
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    let http = Client::builder(TokioExecutor::new()).http2_only(true).build(connector);
    let (sdk, weir) = (clients::sdk(http.clone()), clients::weir(&load).layer(http));

    let (sdk, weir) = tokio::join!(
        run::run(&load, sdk, (&sdk_sim, sdk_server.url()), bar(table::SDK)),
        run::run(&load, weir, (&weir_sim, weir_server.url()), bar(table::WEIR)),
    );
    print!("{}", table::side_by_side(&sdk, &weir));
    ensure!(weir.failed == 0, "{} calls through tower-weir failed", weir.failed);
    Ok(())
}
