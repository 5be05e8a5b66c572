//! Refusals and memory in a long run at a provider's limit, over sockets.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use cpu_time::ProcessTime;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};
use tower::{Layer, ServiceExt};
use tower_weir::client::Client;
use tower_weir::{RateLimitLayer, Weir};
use weir_sim::{Chat, History, Sim};

use crate::measure::mebibytes;
use crate::stack;

const RPM: u64 = 50_000;
const LATENCY: Duration = Duration::from_millis(100);
/// Each makes one call after another. Together they want over twice the limit.
const CALLERS: usize = 200;

#[derive(clap::Args)]
pub struct Args {
    /// How long to run.
    #[arg(long, default_value_t = 10)]
    minutes: u32,
}

pub fn main(args: &Args) -> anyhow::Result<()> {
    tokio::runtime::Runtime::new()?.block_on(run(args))
}

async fn run(args: &Args) -> anyhow::Result<()> {
    let sim = Sim::builder().rpm(RPM).latency(LATENCY, Duration::ZERO);
    let sim = sim.history(History::Totals).build();
    let server = sim.serve().await?;
    let client = stack::whole(RateLimitLayer::new().rpm(RPM)).layer(Client::new()?);
    let (start, numbers) = (Instant::now(), Arc::new(AtomicU64::new(0)));
    let mut callers = JoinSet::new();
    for _ in 0..CALLERS {
        callers.spawn(keep_calling(client.clone(), server.url(), numbers.clone()));
    }

    println!("| Minute | Calls | 429s | Resident memory | CPU |\n|---|---|---|---|---|");
    let mut before = sim.stats();
    for minute in 1..=args.minutes {
        let (cpu, end) = (ProcessTime::now(), start + minute * Duration::from_secs(60));
        if let Ok(ended) = timeout_at(end, callers.join_next()).await {
            bail!("a caller failed: {ended:?}");
        }
        let now = sim.stats();
        let (calls, refused) = (now.succeeded - before.succeeded, now.refused - before.refused);
        let memory = memory_stats::memory_stats().context("cannot read the memory in use")?;
        let memory = mebibytes(memory.physical_mem as f64);
        let cpu = 100.0 * cpu.elapsed().as_secs_f64() / 60.0;
        println!("| {minute} | {calls} | {refused} | {memory:.1} MiB | {cpu:.0}% |");
        before = now;
    }
    Ok(())
}

/// One call in four is streamed.
async fn keep_calling<E>(
    client: Weir<E>,
    url: String,
    numbers: Arc<AtomicU64>,
) -> anyhow::Result<()>
where
    E: std::error::Error + Send + Sync + 'static,
{
    let prose = weir_sim::prose(200);
    loop {
        let number = numbers.fetch_add(1, Relaxed);
        let chat = Chat::new(format!("{number} {prose}")).to(&url);
        let chat = if number.is_multiple_of(4) { chat.stream_with_usage() } else { chat };
        let response = client.clone().oneshot(chat.request()).await?;
        ensure!(response.status() == 200, "a call got {}", response.status());
        response.into_body().bytes().await?;
    }
}
