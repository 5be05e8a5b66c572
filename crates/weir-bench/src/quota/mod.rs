//! How much of a quota each client uses, and how often it is refused.

mod case;
mod chart;
mod client;
#[cfg(test)]
mod pinned;
pub mod run;
#[cfg(test)]
pub mod synthetic;

use std::path::PathBuf;

use anyhow::Context;
use rayon::prelude::*;
use weir_sim::{Algorithm, Row, Workload, read_trace};

use case::{CASES, Case};
use client::Client;
use run::{Load, Provider, Score, run};

const PROVIDERS: [Algorithm; 3] =
    [Algorithm::TokenBucket, Algorithm::SlidingWindow, Algorithm::FixedWindow];

#[derive(clap::Args)]
pub struct Args {
    /// Traces in the format of Azure's LLM inference traces. The targets are for the first.
    #[arg(required = true)]
    traces: Vec<PathBuf>,
    /// Runs of tower-weir for each case and provider.
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u64).range(1..))]
    seeds: u64,
    /// Runs of each alternative, which take far longer. Zero leaves them out.
    #[arg(long, default_value_t = 1)]
    peer_seeds: u64,
    /// Only the cases whose names contain this.
    #[arg(long, default_value = "")]
    case: String,
    /// Scales the prompts to about this many tokens.
    #[arg(long)]
    prompt: Option<u64>,
    /// Draws one run of the first case into this SVG file.
    #[arg(long)]
    chart: Option<PathBuf>,
}

pub fn main(args: &Args) -> anyhow::Result<()> {
    let cases: Vec<_> = CASES.iter().filter(|case| case.name.contains(&args.case)).collect();
    let first = *cases.first().with_context(|| format!("no case is named like {:?}", args.case))?;
    for (index, path) in args.traces.iter().enumerate() {
        let mut rows = read_trace(path)?;
        if let Some(tokens) = args.prompt {
            rows = case::with_mean_input(&rows, tokens);
        }
        println!("{}: quota used / calls refused\n", path.display());
        print_ours(&rows, &cases, args.seeds, index == 0 && args.prompt.is_none());
        if args.peer_seeds > 0 {
            print_peers(&rows, &cases, args.peer_seeds);
        }
        if let Some(file) = args.chart.as_ref().filter(|_| index == 0) {
            let provider = Provider { algorithm: Algorithm::SlidingWindow, seed: 0 };
            let workload = run::workload(&first.rows(&rows));
            let runs = Client::ALL
                .map(|client| (client, run(&workload, first, client, provider, Load::FULL)));
            std::fs::write(file, chart::draw(first, &runs)?)
                .with_context(|| format!("cannot write {}", file.display()))?;
        }
    }
    Ok(())
}

fn print_ours(rows: &[Row], cases: &[&'static Case], seeds: u64, has_targets: bool) {
    println!("| Case | Token bucket | Sliding window | Fixed window | Pooled | Target |");
    println!("|---|---|---|---|---|---|");
    for case in cases {
        let workload = &run::workload(&case.rows(rows));
        let mut scores = scores(workload, case, Client::Weir, seeds);
        if case.burndown.is_some() {
            let allowed = self::scores(workload, case, Client::Ideal, seeds);
            let of_allowed =
                |all: [Score; 3]| std::array::from_fn(|at| all[at].out_of(allowed[at]));
            let as_bucket = of_allowed(self::scores(workload, case, Client::WeirAsBucket, seeds));
            print_aside(Client::Ideal.name(), allowed.map(share_of_quota));
            print_aside(Client::Weir.name(), scores.map(share_of_quota));
            print_aside(
                Client::WeirAsBucket.name(),
                as_bucket.map(|score: Score| score.to_string()),
            );
            scores = of_allowed(scores);
        }
        let (pooled, (used, refused)): (Score, _) = (scores.into_iter().sum(), case.target);
        let is_met = |score: &Score| {
            score.used_percent() >= used && score.refused_percent() <= refused && score.failed == 0
        };
        let judged = if case.is_for_bucket { &scores[..1] } else { &scores[..] };
        let target = match judged.iter().all(is_met) {
            _ if !has_targets => String::new(),
            true => format!("{used}% / {refused}%: met"),
            false if is_met(&pooled) => format!("{used}% / {refused}%: met only pooled"),
            false => format!("{used}% / {refused}%: missed"),
        };
        let [bucket, sliding, fixed] = scores;
        println!("| {} | {bucket} | {sliding} | {fixed} | {pooled} | {target} |", case.name);
    }
    println!();
}

fn share_of_quota(score: Score) -> String {
    format!("{:.1}% of the quota", score.used_percent())
}

/// A row that has no target, and explains the case's own row.
fn print_aside(name: &str, cells: [String; 3]) {
    println!("| ({name}) | {} | | |", cells.join(" | "));
}

fn print_peers(rows: &[Row], cases: &[&'static Case], seeds: u64) {
    let peers = &Client::ALL[1..];
    let names: Vec<_> = peers.iter().map(|peer| peer.name()).collect();
    println!("| Case | {} |\n|---|---|---|---|", names.join(" | "));
    for case in cases {
        let workload = &run::workload(&case.rows(rows));
        let pooled = |&peer| scores(workload, case, peer, seeds).into_iter().sum::<Score>();
        let cells: Vec<_> = peers.iter().map(|peer| pooled(peer).to_string()).collect();
        println!("| {} | {} |", case.name, cells.join(" | "));
    }
    println!();
}

/// For each kind of provider, pooled over the seeds.
fn scores(workload: &Workload, case: &'static Case, client: Client, seeds: u64) -> [Score; 3] {
    PROVIDERS.map(|algorithm| {
        let score = |seed| {
            run(workload, case, client, Provider { algorithm, seed }, Load::FULL).score(case)
        };
        (0..seeds).into_par_iter().map(score).sum()
    })
}
