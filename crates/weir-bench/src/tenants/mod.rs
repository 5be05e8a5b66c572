//! Many customers on one quota: fair shares, beside first come first served and fixed equal caps.

mod cases;
mod cost;
mod policy;
mod run;

use std::time::Duration;

#[derive(clap::Args)]
pub struct Args {
    /// Runs for each figure. They take turns among the three kinds of provider.
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u64).range(1..))]
    seeds: u64,
    /// The length of a run, in virtual minutes.
    #[arg(long, default_value_t = 15, value_parser = clap::value_parser!(u64).range(2..=1440))]
    minutes: u64,
    /// How many tenants the table of costs is for.
    #[arg(long, default_value_t = 100_000, value_parser = clap::value_parser!(u64).range(1..))]
    tenants: u64,
    /// Only one of the tables.
    #[arg(long)]
    table: Option<Table>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Table {
    Shares,
    Fleet,
    Admission,
    Memory,
}

pub fn main(args: &Args) -> anyhow::Result<()> {
    let runs = run::Runs { seeds: args.seeds, length: Duration::from_secs(60 * args.minutes) };
    let is_wanted = |table| args.table.is_none_or(|only| only == table);
    if is_wanted(Table::Shares) {
        cases::print_shares(runs);
    }
    if is_wanted(Table::Fleet) {
        cases::print_fleet(runs);
    }
    if is_wanted(Table::Admission) {
        cost::print_admission(args.tenants);
    }
    if is_wanted(Table::Memory) {
        cost::print_memory(args.tenants);
    }
    Ok(())
}
