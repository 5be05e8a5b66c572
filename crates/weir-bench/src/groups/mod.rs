//! Spreading calls over several accounts: a group, beside round robin and tower's `Balance`.

mod balancer;
mod cases;

use std::path::PathBuf;

use weir_sim::{Algorithm, read_block_trace, read_trace};

use balancer::Balancer;

#[derive(clap::Args)]
pub struct Args {
    /// A trace in the format of Azure's LLM inference traces, for the sizes of the calls in a flood.
    sizes: PathBuf,
    /// A trace in the format of Mooncake's, whose prompts share blocks.
    blocks: PathBuf,
    /// Only the cases whose names contain this: flood, burst, trace, agents or stalls.
    #[arg(long, default_value = "")]
    case: String,
}

pub fn main(args: &Args) -> anyhow::Result<()> {
    let (sizes, blocks) = (read_trace(&args.sizes)?, read_block_trace(&args.blocks)?);
    let row = |name: &str, figures: &dyn Fn(Balancer) -> String| {
        if name.contains(&args.case) {
            println!("| {name} | {} |", Balancer::ALL.map(figures).join(" | "));
        }
    };
    println!("| Case | {} |\n|---|---|---|---|", Balancer::ALL.map(Balancer::name).join(" | "));
    row("flood, token buckets", &|balancer| cases::flood(balancer, &sizes, Algorithm::TokenBucket));
    row("flood, sliding windows", &|balancer| {
        cases::flood(balancer, &sizes, Algorithm::SlidingWindow)
    });
    row("burst", &cases::burst);
    row("trace", &|balancer| cases::trace(balancer, &blocks, &[0.4, 0.3, 0.2, 0.1]));
    if "trace".contains(&args.case) {
        println!("| (one large member) | {} | | |", cases::trace(Balancer::Group, &blocks, &[1.0]));
    }
    row("agents", &cases::agents);
    row("stalls", &cases::stalls);
    Ok(())
}
