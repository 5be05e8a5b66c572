//! What a call costs in the layers, over a service that answers at once.

#[cfg(feature = "metrics")]
mod busy;
mod drive;
mod floor;
#[cfg(feature = "liter-llm")]
mod liter;
mod peers;
mod tables;

use clap::ValueEnum;

#[derive(clap::Args)]
pub struct Args {
    /// The tables to print. The default is all of them.
    tables: Vec<Table>,
    /// The turns that each contestant takes.
    #[arg(long, default_value_t = 101, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
}

#[derive(Clone, Copy, ValueEnum)]
enum Table {
    /// A 1 KiB call through five layers, beside the peers.
    Peers,
    /// Each layer alone.
    Layers,
    /// Large requests, beside one scan and one digest.
    Large,
    /// A streamed event, beside parsing it.
    Stream,
    /// Two threads on different lanes, beside one.
    Threads,
    /// Many calls at once on several threads, with timers and metrics. It installs a recorder, and
    /// so comes last.
    #[cfg(feature = "metrics")]
    Busy,
}

pub fn main(args: &Args) -> anyhow::Result<()> {
    let rounds = args.rounds.into();
    for table in if args.tables.is_empty() { Table::value_variants() } else { &args.tables } {
        match table {
            Table::Peers => tables::peers(rounds)?,
            Table::Layers => tables::layers(rounds),
            Table::Large => tables::large(rounds),
            Table::Stream => tables::stream(rounds),
            Table::Threads => tables::threads(rounds)?,
            #[cfg(feature = "metrics")]
            Table::Busy => busy::print(rounds)?,
        }
        println!();
    }
    Ok(())
}
