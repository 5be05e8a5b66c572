//! The cases. Each runs one balancer, and returns its figures as a cell of the table.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};
use tower_weir::Limits;
use weir_sim::{Algorithm, BlockRow, Builder, Chat, Fault, History, Row, Sim, Unit, prose};

use super::balancer::{Account, Balancer};
use crate::calls::{Calls, first_byte, in_virtual_time};
use crate::quota::run::{NETWORK, workload};

const MINUTE: Duration = Duration::from_secs(60);

fn account(seed: usize) -> Builder {
    Sim::builder().seed(seed as u64).network_delay(NETWORK).history(History::Timeline)
}

/// An account with a prompt cache, which reads 20,000 tokens a second that are not in it.
fn caching_account(seed: usize, tpm: u64) -> Account {
    let sim = account(seed).tpm(tpm).prompt_cache(true).per_input_token(Duration::from_micros(50));
    Account { sim: sim.build(), limits: Limits::new().tpm(tpm) }
}

/// Four accounts whose quotas must be learned, of which the largest is down for 100 s.
pub fn flood(balancer: Balancer, sizes: &[Row], algorithm: Algorithm) -> String {
    const TPM: [u64; 4] = [400_000, 200_000, 100_000, 50_000];
    const CALLERS: usize = 1000;
    const MEASURED: Range<Duration> = MINUTE..Duration::from_secs(30 * 60);
    const OUTAGE: Range<Duration> = Duration::from_secs(600)..Duration::from_secs(700);

    in_virtual_time(async {
        let sim = |(seed, tpm)| account(seed).tpm(tpm).algorithm(algorithm).build();
        let accounts = TPM.into_iter().enumerate().map(sim);
        let accounts: Vec<_> = accounts.map(|sim| Account { sim, limits: Limits::new() }).collect();
        accounts[0].sim.inject(Fault::status(503).during(OUTAGE));
        let (client, start) = (balancer.over(&accounts, None), Instant::now());
        let jobs = Arc::new(Mutex::new(workload(sizes).jobs(0)));
        let callers = (0..CALLERS).map(|_| {
            let (client, jobs) = (client.clone(), jobs.clone());
            async move {
                let mut calls = Vec::new();
                while start.elapsed() < MEASURED.end {
                    let job = jobs.lock().next().expect("jobs never end");
                    if calls.push_mut(first_byte(client.clone(), job.request()).await).is_none() {
                        // A refusal that takes no time would keep the clock from moving.
                        sleep(Duration::from_secs(1)).await;
                    }
                }
                calls
            }
        });
        let calls: Calls =
            JoinSet::from_iter(callers).join_all().await.into_iter().flatten().collect();

        let used = accounts.iter().map(|it| it.sim.timeline().used(Unit::Tokens, MEASURED));
        let minutes = (MEASURED.end - MEASURED.start).div_duration_f64(MINUTE);
        let used = 100.0 * used.sum::<u64>() as f64 / (TPM.iter().sum::<u64>() as f64 * minutes);
        let refused = 100.0 * total(&accounts, |it| it.refused) / total(&accounts, |it| it.calls);
        format!("{used:.1}% used, {refused:.2}% refused{}", calls.note())
    })
}

/// 1,500 calls at once, for three accounts of 100 a minute.
pub fn burst(balancer: Balancer) -> String {
    in_virtual_time(async {
        let account =
            |seed| Account { sim: account(seed).rpm(100).build(), limits: Limits::new().rpm(100) };
        let (client, start) = (balancer.over(&[0, 1, 2].map(account), None), Instant::now());
        let calls = (0..1500).map(|_| first_byte(client.clone(), Chat::new("Hello").request()));
        let calls: Calls = JoinSet::from_iter(calls).join_all().await.into_iter().collect();
        format!("{:.0} s{}", start.elapsed().as_secs_f64(), calls.note())
    })
}

/// The trace on its own clock, over accounts with these `shares` of a quota a third above its need.
pub fn trace(balancer: Balancer, trace: &[BlockRow], shares: &[f64]) -> String {
    let tokens: u64 = trace.iter().map(|it| it.row.input + it.row.output).sum();
    let minutes = trace.last().map_or(1.0, |last| last.row.at.div_duration_f64(MINUTE).max(1.0));
    let tpm = tokens as f64 / minutes * 4.0 / 3.0;
    in_virtual_time(async {
        let accounts = shares.iter().enumerate();
        let accounts: Vec<_> =
            accounts.map(|(seed, it)| caching_account(seed, (tpm * it) as u64)).collect();
        let (client, start) = (balancer.over(&accounts, None), Instant::now());
        let mut calls = JoinSet::new();
        for call in trace {
            sleep_until(start + call.row.at).await;
            calls.spawn(first_byte(client.clone(), call.chat().stream_with_usage().request()));
        }
        cached_and_first_byte(&calls.join_all().await.into_iter().collect(), &accounts)
    })
}

/// 30 conversations with one system prompt, which grow for 40 turns. All of the four accounts
/// together have twice the quota that the last turns need.
pub fn agents(balancer: Balancer) -> String {
    const TURNS: usize = 40;
    const ANSWER_TOKENS: u64 = 200;

    in_virtual_time(async {
        let accounts = [0, 1, 2, 3].map(|seed| caching_account(seed, 3_000_000));
        let client = balancer.over(&accounts, None);
        let conversations = (0..30).map(|seed| {
            let (client, mut random) = (client.clone(), fastrand::Rng::with_seed(seed));
            async move {
                let mut chat =
                    Chat::new(prose(3000)).output_tokens(ANSWER_TOKENS).stream_with_usage();
                let mut calls = Vec::new();
                for _ in 0..TURNS {
                    // A tool runs, and its result is the next message.
                    sleep(Duration::from_millis(random.u64(1000..9000))).await;
                    chat = chat.message("user", format!("{seed} {}", prose(random.u64(200..1000))));
                    calls.push(first_byte(client.clone(), chat.request()).await);
                    chat = chat.message("assistant", prose(ANSWER_TOKENS));
                }
                calls
            }
        });
        let calls = JoinSet::from_iter(conversations).join_all().await;
        cached_and_first_byte(&calls.into_iter().flatten().collect(), &accounts)
    })
}

fn cached_and_first_byte(calls: &Calls, accounts: &[Account]) -> String {
    let (cached, p95) = (cached_percent(accounts), calls.percentile(95));
    format!("{cached:.1}% cached, p95 {p95:.1} s{}", calls.note())
}

/// Ten calls a second to two accounts, of which one call in 50 stalls for 30 s.
pub fn stalls(balancer: Balancer) -> String {
    const CALLS: u32 = 10_000;
    const HEDGE_AFTER: Duration = Duration::from_secs(2);

    in_virtual_time(async {
        let stall = Fault::slow(Duration::from_secs(30)).share(0.02);
        let sim = |seed| account(seed).rpm(1000).fault(stall.clone()).build();
        let accounts =
            [0, 1].map(|seed| Account { sim: sim(seed), limits: Limits::new().rpm(1000) });
        let (client, mut calls) = (balancer.over(&accounts, Some(HEDGE_AFTER)), JoinSet::new());
        for _ in 0..CALLS {
            sleep(Duration::from_millis(100)).await;
            calls.spawn(first_byte(client.clone(), Chat::new("Hello").stream().request()));
        }
        let calls: Calls = calls.join_all().await.into_iter().collect();
        let more = 100.0 * (total(&accounts, |stats| stats.calls) / f64::from(CALLS) - 1.0);
        format!("p99 {:.1} s, {more:.1}% more attempts{}", calls.percentile(99), calls.note())
    })
}

/// The sum over the accounts of one of their figures.
fn total(accounts: &[Account], figure: impl Fn(weir_sim::Stats) -> u64) -> f64 {
    accounts.iter().map(|account| figure(account.sim.stats()) as f64).sum()
}

fn cached_percent(accounts: &[Account]) -> f64 {
    100.0 * total(accounts, |stats| stats.cached) / total(accounts, |stats| stats.input)
}
