//! One run, and its score.

use std::iter::Sum;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tower::ServiceExt;
use weir_sim::{Algorithm, Chat, History, Row, Timeline, Workload};

use super::case::Case;
use super::client::Client;

pub const CAP: u64 = 4096;
pub const LENGTH: Duration = Duration::from_secs(30 * 60);
/// How far a prompt's true size is from what its text suggests.
pub const NOISE: f64 = 0.08;
pub const NETWORK: std::ops::RangeInclusive<Duration> =
    Duration::from_millis(20)..=Duration::from_millis(200);

/// A request extension: the size that the prompt's text suggests.
#[derive(Clone, Copy)]
pub struct Apparent(pub u64);

pub fn workload(rows: &[Row]) -> Workload {
    Workload::new(rows, Chat::new("").max_tokens(CAP), NOISE)
}

/// How long a run lasts, and how hard it presses.
#[derive(Clone, Copy)]
pub struct Load {
    /// In virtual time.
    pub length: Duration,
    /// The calls that have been made and have not ended, at any time.
    pub outstanding: usize,
}

impl Load {
    /// The load of the figures in `docs/performance.md`.
    pub const FULL: Self = Self { length: LENGTH, outstanding: 1000 };
}

/// The simulated provider of one run.
#[derive(Clone, Copy, Debug)]
pub struct Provider {
    pub algorithm: Algorithm,
    /// It also picks the calls, and the jitter of retries.
    pub seed: u64,
}

pub struct Run {
    pub timeline: Timeline,
    length: Duration,
    failed: u64,
}

/// Keeps the calls of `load` outstanding for its whole length, and then lets them finish.
pub fn run(
    workload: &Workload,
    case: &'static Case,
    client: Client,
    provider: Provider,
    load: Load,
) -> Run {
    let Provider { algorithm, seed } = provider;
    // The jitter of retries.
    fastrand::seed(seed);
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.expect("a runtime").block_on(async {
        let network =
            if client == Client::Ideal { Duration::ZERO..=Duration::ZERO } else { NETWORK };
        let sim = case.provider(seed).algorithm(algorithm).network_delay(network);
        let sim = sim.history(History::Timeline).build();
        let (client, jobs) =
            (client.over(sim.clone(), case), Arc::new(Mutex::new(workload.jobs(seed))));
        let caller = || {
            let (sim, client, jobs) = (sim.clone(), client.clone(), jobs.clone());
            tokio::spawn(async move {
                let mut failed = 0;
                while sim.elapsed() < load.length {
                    let mut job = jobs.lock().next().expect("jobs never end");
                    job.output *= case.outputs[usize::from(sim.elapsed() >= load.length / 2)];
                    let mut request = job.request();
                    request.extensions_mut().insert(Apparent(job.apparent_input));
                    let is_ok = match client.clone().oneshot(request).await {
                        Ok(ok) if ok.status() == 200 => ok.into_body().bytes().await.is_ok(),
                        _ => false,
                    };
                    if !is_ok {
                        failed += 1;
                        // A refusal that takes no time would keep the clock from moving.
                        tokio::time::sleep(Duration::from_millis(100)).await;
                    }
                }
                failed
            })
        };
        let callers = join_all((0..load.outstanding).map(|_| caller())).await;
        let failed = callers.into_iter().map(|failed| failed.expect("no panic")).sum();
        Run { timeline: sim.timeline(), length: load.length, failed }
    })
}

#[derive(Clone, Copy, Default)]
pub struct Score {
    runs: u32,
    /// The sum over the runs of the share of the quota used.
    used: f64,
    sent: u64,
    refused: u64,
    pub failed: u64,
}

impl Run {
    /// The share used within `span` of the fullest quota, or of what an unseen client left of it.
    pub fn used(&self, case: &Case, span: &Range<Duration>) -> f64 {
        let windows = (span.end - span.start).div_duration_f64(case.window);
        let shares = case.limits.iter().map(|&(unit, limit)| {
            let rest = limit as f64 * windows - self.timeline.unseen(unit, span.clone()) as f64;
            self.timeline.used(unit, span.clone()) as f64 / rest
        });
        shares.fold(0.0, f64::max)
    }

    pub fn score(&self, case: &Case) -> Score {
        let counted = Duration::from_secs(case.grace)..self.length;
        Score {
            runs: 1,
            used: self.used(case, &(Duration::from_secs(60)..self.length)),
            sent: self.timeline.arrivals(counted.clone()).len() as u64,
            refused: self.timeline.refused(counted),
            failed: self.failed,
        }
    }
}

impl Score {
    pub fn used_percent(&self) -> f64 {
        100.0 * self.used / f64::from(self.runs)
    }

    /// This score, with what it used as a share of what `most` did.
    pub fn out_of(self, most: Self) -> Self {
        Self { used: 100.0 * self.used / most.used_percent(), ..self }
    }

    pub fn refused_percent(&self) -> f64 {
        100.0 * self.refused as f64 / self.sent as f64
    }
}

impl Sum for Score {
    fn sum<I: Iterator<Item = Self>>(scores: I) -> Self {
        scores.fold(Self::default(), |a, b| Self {
            runs: a.runs + b.runs,
            used: a.used + b.used,
            sent: a.sent + b.sent,
            refused: a.refused + b.refused,
            failed: a.failed + b.failed,
        })
    }
}

impl std::fmt::Display for Score {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:.1}% / {:.2}%", self.used_percent(), self.refused_percent())?;
        if self.failed > 0 { write!(f, " ({} failed)", self.failed) } else { Ok(()) }
    }
}
