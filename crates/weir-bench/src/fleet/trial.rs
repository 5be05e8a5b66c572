//! Four processes, one provider, and something that goes wrong.

use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::process::{Child, Command, Stdio};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use tokio::time::sleep;
use weir_local_redis::Redis;
use weir_sim::{History, Limit, Sim, Unit};

use super::Load;
use super::worker::SUCCEEDED;
use crate::quota::run::NETWORK;

/// The calls that each process keeps outstanding. Equal queues would make fairness easy.
const CALLERS: [u64; 4] = [400, 200, 100, 50];

#[derive(Clone, Copy, PartialEq)]
enum Case {
    Healthy,
    Learned,
    RedisKilled,
    RedisFrozen,
    ProcessKilled,
    NoStore,
}

const CASES: [(Case, &str); 6] = [
    (Case::Healthy, "All is well"),
    (Case::Learned, "The limit is learned"),
    (Case::RedisKilled, "Redis is killed, and comes back empty"),
    (Case::RedisFrozen, "Redis freezes, and thaws"),
    (Case::ProcessKilled, "The busiest process is killed"),
    (Case::NoStore, "No Redis, for comparison"),
];

pub async fn main(load: &Load, windows: u32) -> Result<()> {
    weir_sim::read_trace(&load.trace)?;
    // The first window has a cold start, and its burst must lie on neither edge of the span.
    let start = load.window() * 3 / 2;
    let span = start..start + load.window() * windows;
    let rows = try_join_all(CASES.map(|(case, _)| run(case, load, span.clone()))).await?;
    println!("| Case | Quota used | Refused | Failed | Least share, of a fair one |");
    println!("|---|---|---|---|---|");
    for ((_, name), row) in CASES.into_iter().zip(rows) {
        println!("| {name} | {row} |");
    }
    Ok(())
}

async fn run(case: Case, load: &Load, span: Range<Duration>) -> Result<String> {
    // The cases share one machine, so their bursts are kept apart.
    sleep(load.window() / 15 * case as u32).await;
    let mut redis = Redis::start();
    let sim = Sim::builder().limit(Limit::tokens(load.tokens).per(load.window()));
    let sim = sim.network_delay(NETWORK).history(History::Timeline).build();
    let server = sim.serve().await?;
    let start = |callers: u64| {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["fleet", "worker"]).arg(&load.trace).args([
            format!("--tokens={}", load.tokens),
            format!("--window={}", load.window),
            format!("--provider={}", server.url()),
            format!("--callers={callers}"),
        ]);
        command.args((case != Case::NoStore).then(|| format!("--redis={}", redis.url())));
        Worker::start(command.args((case == Case::Learned).then_some("--learn")), sim.clone())
    };
    let mut workers = CALLERS.into_iter().map(start).collect::<Result<Vec<_>>>()?;

    let at = |share: f64| span.start + (span.end - span.start).mul_f64(share);
    let until = |share| sleep(at(share).saturating_sub(sim.elapsed()));
    until(0.3).await;
    match case {
        Case::RedisKilled => redis.kill(),
        Case::RedisFrozen => redis.freeze(),
        Case::ProcessKilled => _ = workers.remove(0).stop()?,
        _ => {}
    }
    until(0.7).await;
    match case {
        Case::RedisKilled => redis.restart(),
        Case::RedisFrozen => redis.thaw(),
        _ => {}
    }
    // Only calls that succeed count as use, so those in flight get time to end.
    until(1.0).await;
    sleep(Duration::from_secs(30)).await;

    let calls = workers.into_iter().map(Worker::stop).collect::<Result<Vec<_>>>()?;
    let failed = calls.iter().flatten().filter(|(_, is_ok)| !is_ok).count();
    let counts = |call: &&Ended| call.1 && span.contains(&call.0);
    let served: Vec<_> = calls.iter().map(|it| it.iter().filter(counts).count() as f64).collect();
    let fair = served.iter().sum::<f64>() / served.len() as f64;
    let least = 100.0 * served.into_iter().fold(f64::INFINITY, f64::min) / fair;
    let (timeline, whole) = (sim.timeline(), Duration::ZERO..span.end);
    let allowed = load.tokens as f64 * (span.end - span.start).div_duration_f64(load.window());
    let used = 100.0 * timeline.used(Unit::Tokens, span) as f64 / allowed;
    let (refused, sent) = (timeline.refused(whole.clone()), timeline.arrivals(whole).len());
    Ok(format!("{used:.1}% | {refused} of {sent} | {failed} | {least:.0}%"))
}

/// When a call ended, and whether it succeeded.
type Ended = (Duration, bool);

struct Worker {
    child: Child,
    calls: JoinHandle<Vec<Ended>>,
}

impl Worker {
    fn start(command: &mut Command, sim: Sim) -> Result<Self> {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let lines = BufReader::new(child.stdout.take().context("no output")?).lines();
        let calls = lines.map_while(Result::ok).map(move |line| (sim.elapsed(), line == SUCCEEDED));
        Ok(Self { child, calls: std::thread::spawn(|| calls.collect()) })
    }

    fn stop(mut self) -> Result<Vec<Ended>> {
        ensure!(self.child.try_wait()?.is_none(), "a process has ended by itself");
        self.child.kill()?;
        self.child.wait()?;
        self.calls.join().ok().context("its output could not be read")
    }
}
