//! Agents whose long prompts are mostly cached, at a provider where cached input uses no quota.

use std::time::Duration;

use rayon::prelude::*;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tower::Layer;
use tower_weir::{JitterRetryLayer, RateLimitLayer};
use weir_sim::{Algorithm, Chat, History, Limit, Sim, Unit, prose};

use crate::calls::{first_byte, in_virtual_time};
use crate::quota::run::{CAP, NETWORK};

const MINUTE: Duration = Duration::from_secs(60);
/// All conversations begin with the same instructions and tools.
const PREAMBLE: u64 = 8000;
/// A conversation of this many tokens is done, and its agent begins another.
const LONGEST: u64 = 60_000;
const ANSWER: u64 = 200;

#[derive(Clone, Copy)]
struct Case {
    conversations: u64,
    input_tpm: u64,
    minutes: u32,
}

const SMALL: Case = Case { conversations: 4, input_tpm: 30_000, minutes: 30 };
const LARGE: Case = Case { conversations: 60, input_tpm: 450_000, minutes: 10 };

/// In percent, but for the calls that failed.
struct Score {
    used: f64,
    refused: f64,
    failed: u64,
}

pub fn print(seeds: u64) {
    println!("| Case | Token bucket | Sliding window |\n|---|---|---|");
    for case in [SMALL, LARGE] {
        let [bucket, sliding] = [Algorithm::TokenBucket, Algorithm::SlidingWindow].map(|kind| {
            let runs: Vec<_> =
                (0..seeds).into_par_iter().map(|seed| run(case, kind, seed)).collect();
            let mean =
                |figure: fn(&Score) -> f64| runs.iter().map(figure).sum::<f64>() / seeds as f64;
            let failed: u64 = runs.iter().map(|run| run.failed).sum();
            let note = if failed > 0 { format!(" ({failed} failed)") } else { String::new() };
            format!("{:.1}% / {:.2}%{note}", mean(|run| run.used), mean(|run| run.refused))
        });
        let Case { conversations, input_tpm, .. } = case;
        println!("| {conversations} conversations, {input_tpm} input TPM | {bucket} | {sliding} |");
    }
    println!();
}

fn run(case: Case, algorithm: Algorithm, seed: u64) -> Score {
    let length = case.minutes * MINUTE;
    in_virtual_time(async {
        let sim = Sim::builder().seed(seed).limit(Limit::new(Unit::InputTokens, case.input_tpm));
        let sim = sim.algorithm(algorithm).free_prompt_cache().network_delay(NETWORK);
        let sim = sim.history(History::Timeline).build();
        let client = JitterRetryLayer::new().layer(RateLimitLayer::new().layer(sim.clone()));
        let agents = (0..case.conversations).map(|agent| {
            let (sim, client) = (sim.clone(), client.clone());
            let mut random = fastrand::Rng::with_seed(seed * case.conversations + agent);
            async move {
                let mut failed = 0;
                while sim.elapsed() < length {
                    let (mut chat, mut tokens) = (opening(), PREAMBLE);
                    while tokens < LONGEST && sim.elapsed() < length {
                        // A tool runs, and its result is the next message.
                        sleep(Duration::from_millis(random.u64(100..2000))).await;
                        let result = (200.0 * 40.0_f64.powf(random.f64())) as u64;
                        chat =
                            chat.message("user", format!("{} {}", random.u32(..), prose(result)));
                        failed +=
                            u64::from(first_byte(client.clone(), chat.request()).await.is_none());
                        chat = chat.message("assistant", prose(ANSWER));
                        tokens += result + ANSWER;
                    }
                }
                failed
            }
        });
        let failed = JoinSet::from_iter(agents).join_all().await.into_iter().sum();
        let used = sim.timeline().used(Unit::InputTokens, MINUTE..length) as f64;
        Score {
            used: 100.0 * used / (case.input_tpm * u64::from(case.minutes - 1)) as f64,
            refused: 100.0 * sim.stats().refused as f64 / sim.stats().calls as f64,
            failed,
        }
    })
}

fn opening() -> Chat {
    let chat = Chat::new(prose(PREAMBLE)).max_tokens(CAP).output_tokens(ANSWER);
    chat.messages_api().to("https://api.anthropic.com")
}

#[test]
fn agents_use_a_small_quota_although_their_prompts_outgrow_it() {
    let Score { used, refused, failed } =
        run(Case { minutes: 10, ..SMALL }, Algorithm::TokenBucket, 0);
    assert!(used >= 88.0 && refused <= 2.0 && failed == 0, "{used} {refused} {failed}");
}
