//! Sends one overload to a simulated provider twice: as an SDK would, and through tower-weir.
//!
//! It runs under tokio's paused clock, which jumps ahead whenever all tasks wait. So every time is
//! the real one, every setting has its default, and ten minutes still take about a second.
//!
//! ```text
//! cargo run --example demo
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

use load::Load;

const MINUTE: Duration = Duration::from_secs(60);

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

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn main() -> Result<()> {
    let options = Options::parse();
    let load = match &options.trace {
        Some(path) => Load::replay(&weir_sim::read_trace(path)?, options.minutes)?,
        None => Load::overload(),
    };
    println!("{load}\n");

    let sdk = run::run(&load, clients::sdk).await;
    let weir = run::run(&load, |sim| clients::weir(&load, sim)).await;
    print!("{}", table::side_by_side(&sdk, &weir));
    ensure!(weir.failed == 0, "{} calls through tower-weir failed", weir.failed);
    Ok(())
}
