//! Traffic that is no flood of like calls: random arrivals, agents, and a server that never refuses.

mod agents;
mod arrivals;
mod self_hosted;

use std::path::PathBuf;

use weir_sim::read_trace;

#[derive(clap::Args)]
pub struct Args {
    /// The sizes of the calls, in the format of Azure's LLM inference traces.
    trace: PathBuf,
    /// Runs for each figure.
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u64).range(1..))]
    seeds: u64,
    /// Only one of the tables.
    #[arg(long)]
    table: Option<Table>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Table {
    Arrivals,
    Agents,
    SelfHosted,
}

pub fn main(args: &Args) -> anyhow::Result<()> {
    let rows = read_trace(&args.trace)?;
    let is_wanted = |table| args.table.is_none_or(|only| only == table);
    if is_wanted(Table::Arrivals) {
        arrivals::print(&rows, args.seeds);
    }
    if is_wanted(Table::Agents) {
        agents::print(args.seeds);
    }
    if is_wanted(Table::SelfHosted) {
        self_hosted::print(&rows, args.seeds);
    }
    Ok(())
}
