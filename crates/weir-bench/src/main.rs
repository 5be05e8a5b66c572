//! Benchmarks of tower-weir beside its peers. `docs/performance.md` has the figures.

mod calls;
#[cfg(feature = "disk")]
mod disk;
#[cfg(feature = "sockets")]
mod endurance;
#[cfg(feature = "fleet")]
mod fleet;
#[cfg(feature = "groups")]
mod groups;
mod measure;
mod overhead;
mod quota;
mod scale;
mod tenants;
mod traffic;

use clap::Parser;
use weir_bench::{sample, stack};

#[derive(Parser)]
#[command(about)]
enum Command {
    /// How much of a quota is used and how many calls are refused, in virtual time.
    Quota(quota::Args),
    /// How long calls wait with random arrivals, agents and a self-hosted server, in virtual time.
    Traffic(traffic::Args),
    /// Spreading calls over several accounts, in virtual time.
    #[cfg(feature = "groups")]
    Groups(groups::Args),
    /// Tenants' shares of one quota in virtual time, and what very many tenants cost.
    Tenants(tenants::Args),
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
}

fn main() -> anyhow::Result<()> {
    match Command::parse() {
        Command::Quota(args) => quota::main(&args),
        Command::Traffic(args) => traffic::main(&args),
        #[cfg(feature = "groups")]
        Command::Groups(args) => groups::main(&args),
        Command::Tenants(args) => tenants::main(&args),
        #[cfg(feature = "fleet")]
        Command::Fleet(args) => fleet::main(&args),
        Command::Overhead(args) => overhead::main(&args),
        #[cfg(feature = "disk")]
        Command::Disk(args) => disk::main(&args),
        Command::Scale => scale::main(),
        #[cfg(feature = "sockets")]
        Command::Endurance(args) => endurance::main(&args),
    }
}
