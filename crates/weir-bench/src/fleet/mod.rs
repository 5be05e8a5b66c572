//! Real processes on one quota, and how many admissions Redis can take. `docs/fleet.md` has the
//! figures. Everything runs in real time, on the loopback interface.

mod ceiling;
mod trial;
mod worker;

use std::path::PathBuf;
use std::time::Duration;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    part: Part,
}

#[derive(clap::Subcommand)]
enum Part {
    /// Four processes share a quota of tokens, while Redis or one of them fails.
    Share {
        #[command(flatten)]
        load: Load,
        /// How many windows are measured.
        #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..=100))]
        windows: u32,
    },
    /// What an admission costs Redis, alone and in a Cluster.
    Ceiling {
        /// The length of each run.
        #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u64).range(1..=600))]
        seconds: u64,
    },
    #[command(hide = true)]
    Worker(worker::Args),
}

#[derive(Clone, clap::Args)]
struct Load {
    /// A trace in the format of Azure's LLM inference traces.
    trace: PathBuf,
    /// The tokens that the provider allows in a window.
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u64).range(1..))]
    tokens: u64,
    /// The window, in seconds.
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u64).range(1..=600))]
    window: u64,
}

impl Load {
    fn window(&self) -> Duration {
        Duration::from_secs(self.window)
    }
}

pub fn main(args: &Args) -> anyhow::Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        match &args.part {
            Part::Share { load, windows } => trial::main(load, *windows).await,
            Part::Ceiling { seconds } => ceiling::main(Duration::from_secs(*seconds)).await,
            Part::Worker(args) => worker::main(args).await,
        }
    })
}
