//! The gateway over sockets, beside nginx. It needs Linux, nginx and wrk.
//!
//! This is a program of its own since it has the gateway's allocator, where the other benchmarks
//! have one that counts. It starts itself once for each of our proxies, so that each has its own
//! processor time and memory.

mod nginx;
mod ours;
mod server;
mod streams;
mod throughput;

use std::process::ExitCode;

use clap::Parser;

#[global_allocator]
static ALLOCATOR: weir_gateway::Allocator = weir_gateway::Allocator;

#[derive(Parser)]
#[command(about = "The gateway over sockets, beside nginx")]
enum Command {
    /// Calls a second, and the processor time for a call.
    Throughput(throughput::Args),
    /// The delay to a stream's first byte, and the memory of an open stream.
    Streams(streams::Args),
}

fn main() -> anyhow::Result<ExitCode> {
    if let Some(status) = ours::run_if_child()? {
        return Ok(status);
    }
    match Command::parse() {
        Command::Throughput(args) => throughput::run(&args)?,
        Command::Streams(args) => streams::run(&args)?,
    }
    Ok(ExitCode::SUCCESS)
}
