//! Benchmarks of tower-weir beside its peers. `docs/performance.md` has the figures.

#[cfg(feature = "disk")]
mod disk;
#[cfg(feature = "sockets")]
mod endurance;
#[cfg(feature = "fleet")]
mod fleet;
#[cfg(feature = "sockets")]
mod gateway;
mod measure;
mod overhead;
mod quota;
mod sample;
mod scale;
mod stack;

use clap::Parser;

#[derive(Parser)]
#[command(about)]
enum Command {
    /// How much of a quota is used and how many calls are refused, in virtual time.
    Quota(quota::Args),
    /// Processes that share one quota through Redis, in real time.
    #[cfg(feature = "fleet")]
    Fleet(fleet::Args),
    /// What a call costs in the layers, over a service that answers at once.
    Overhead(overhead::Args),
    /// What very many waiting calls and very many keys cost.
    Scale,
    /// A hit on disk among a million entries.
    #[cfg(feature = "disk")]
    Disk(disk::Args),
    /// Refusals and memory in a long run at a provider's limit, over sockets.
    #[cfg(feature = "sockets")]
    Endurance(endurance::Args),
    /// The gateway's throughput with all layers and with none. It needs nginx and wrk.
    #[cfg(feature = "sockets")]
    Gateway(gateway::Args),
}

fn main() -> anyhow::Result<()> {
    match Command::parse() {
        Command::Quota(args) => quota::main(&args),
        #[cfg(feature = "fleet")]
        Command::Fleet(args) => fleet::main(&args),
        Command::Overhead(args) => overhead::main(&args),
        #[cfg(feature = "disk")]
        Command::Disk(args) => disk::main(&args),
        Command::Scale => scale::main(),
        #[cfg(feature = "sockets")]
        Command::Endurance(args) => endurance::main(&args),
        #[cfg(feature = "sockets")]
        Command::Gateway(args) => gateway::main(&args),
    }
}
