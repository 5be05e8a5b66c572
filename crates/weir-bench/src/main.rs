//! Benchmarks of tower-weir beside its peers. `docs/performance.md` has the figures.

#[cfg(feature = "fleet")]
mod fleet;
mod quota;

use clap::Parser;

#[derive(Parser)]
#[command(about)]
enum Command {
    /// How much of a quota is used and how many calls are refused, in virtual time.
    Quota(quota::Args),
    /// Processes that share one quota through Redis, in real time.
    #[cfg(feature = "fleet")]
    Fleet(fleet::Args),
}

fn main() -> anyhow::Result<()> {
    match Command::parse() {
        Command::Quota(args) => quota::main(&args),
        #[cfg(feature = "fleet")]
        Command::Fleet(args) => fleet::main(&args),
    }
}
