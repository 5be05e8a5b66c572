//! An ordinary day: calls arrive at random, and ask for most of a token bucket's quota.

use std::time::Duration;

use rayon::prelude::*;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tower::Layer;
use tower_weir::{Algorithm, JitterRetryLayer, RateLimitLayer};
use weir_sim::{Chat, Row, Sim, Stats, Workload};

use crate::calls::{Calls, first_byte, in_virtual_time};
use crate::quota::run::{CAP, LENGTH, NETWORK, NOISE};

const TPM: u64 = 200_000;
const LOAD: f64 = 0.85;

#[derive(Clone, Copy)]
enum Limiter {
    None,
    Untold,
    Told,
    Sliding,
}

pub fn print(rows: &[Row], seeds: u64) {
    println!("| Limiter | First byte p50 | p99 | Refused |\n|---|---|---|---|");
    for (name, limiter) in [
        ("None", Limiter::None),
        ("Nothing configured", Limiter::Untold),
        ("`tpm = 200000`", Limiter::Told),
        ("The same, with `algorithm = \"sliding-window\"`", Limiter::Sliding),
    ] {
        let (calls, refused) = pooled(rows, limiter, seeds, LENGTH);
        let [median, p99] = [50, 99].map(|percent| calls.percentile(percent));
        println!("| {name} | {median:.2} s | {p99:.2} s | {refused:.2}%{} |", calls.note());
    }
    println!();
}

/// The calls of all runs, and the percentage of attempts that were refused.
fn pooled(rows: &[Row], limiter: Limiter, seeds: u64, length: Duration) -> (Calls, f64) {
    let workload = Workload::new(rows, Chat::new("").max_tokens(CAP).stream_with_usage(), NOISE);
    let runs: Vec<_> =
        (0..seeds).into_par_iter().map(|seed| run(&workload, limiter, seed, length)).collect();
    let sum = |figure: fn(&Stats) -> u64| runs.iter().map(|run| figure(&run.1)).sum::<u64>() as f64;
    let refused = 100.0 * sum(|stats| stats.refused) / sum(|stats| stats.calls);
    (runs.into_iter().flat_map(|run| run.0).collect(), refused)
}

fn run(
    workload: &Workload,
    limiter: Limiter,
    seed: u64,
    length: Duration,
) -> (Vec<Option<Duration>>, Stats) {
    // The sizes drift along a trace, so the rate is set by the calls that this run will make.
    let total = LOAD * TPM as f64 * length.as_secs_f64() / 60.0;
    let mut tokens = 0;
    let jobs = workload.jobs(seed).take_while(|job| {
        tokens += job.input + job.output;
        tokens as f64 <= total
    });
    let mut jobs: Vec<_> = jobs.collect();
    let mut random = fastrand::Rng::with_seed(seed);
    random.shuffle(&mut jobs);
    let mean_gap = length / jobs.len() as u32;

    in_virtual_time(async {
        let sim = Sim::builder().seed(seed).tpm(TPM).algorithm(weir_sim::Algorithm::TokenBucket);
        let sim = sim.network_delay(NETWORK).build();
        let (retry, told) = (JitterRetryLayer::new(), RateLimitLayer::new().tpm(TPM));
        let client = match limiter {
            Limiter::None => retry.layer(sim.clone()),
            Limiter::Untold => retry.layer(RateLimitLayer::new().layer(sim.clone())),
            Limiter::Told => retry.layer(told.layer(sim.clone())),
            Limiter::Sliding => {
                retry.layer(told.algorithm(Algorithm::SlidingWindow).layer(sim.clone()))
            }
        };
        let mut calls = JoinSet::new();
        for job in jobs {
            sleep(mean_gap.mul_f64(-(1.0 - random.f64()).ln())).await;
            calls.spawn(first_byte(client.clone(), job.request()));
        }
        (calls.join_all().await, sim.stats())
    })
}

#[test]
fn random_arrivals_at_a_bucket_wait_no_longer_than_with_no_limiter() {
    let rows = crate::quota::synthetic::conversation();
    let run = |limiter| pooled(&rows, limiter, 1, Duration::from_secs(5 * 60));
    let with_none = run(Limiter::None).0.percentile(99);
    for limiter in [Limiter::Untold, Limiter::Told] {
        let (calls, refused) = run(limiter);
        assert!(calls.percentile(99) < with_none + 0.5, "{}", calls.percentile(99));
        assert_eq!((calls.failed, refused), (0, 0.0));
    }
}
