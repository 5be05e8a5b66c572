//! Running some tenants against one provider in virtual time, and what each of them gets.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rayon::prelude::*;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tower::Layer;
use tower_weir::__fleet::MemoryServer;
use tower_weir::Weir;
use weir_sim::{Algorithm, Chat, History, Job, Jobs, Row, Sim, Unit, Workload};

use super::policy::{Policy, TPM};
use crate::calls::{Calls, first_byte, in_virtual_time};
use crate::quota::run::{CAP, NETWORK, NOISE};

const MINUTE: Duration = Duration::from_secs(60);
const PROVIDERS: [Algorithm; 3] =
    [Algorithm::TokenBucket, Algorithm::SlidingWindow, Algorithm::FixedWindow];
/// To a store in the same data centre.
const ROUND_TRIP: Duration = Duration::from_millis(2);

#[derive(Clone, Copy)]
pub struct Runs {
    pub seeds: u64,
    pub length: Duration,
}

/// How one tenant calls.
#[derive(Clone)]
pub struct Load {
    pub tenant: &'static str,
    /// The mean tokens of a prompt, and of an answer.
    pub input: u64,
    pub output: u64,
    pub pace: Pace,
    /// The processes that its calls go through in turn. With only one in all, there is no store.
    pub processes: Range<usize>,
}

#[derive(Clone, Copy)]
pub enum Pace {
    /// It keeps this many calls outstanding.
    Flood(usize),
    Every(Duration),
}

/// What came of all the runs of one case.
pub struct Score {
    /// In the order of the loads.
    pub tenants: Vec<TenantScore>,
    pub used_percent: f64,
    pub refused_percent: f64,
}

pub struct TenantScore {
    pub tokens_per_minute: f64,
    pub calls: Calls,
}

struct Run {
    calls: Vec<Made>,
    used: u64,
    sent: usize,
    refused: u64,
}

/// A call that has ended.
struct Made {
    tenant: &'static str,
    tokens: u64,
    began: Duration,
    first_byte: Option<Duration>,
}

impl Runs {
    pub fn score(self, policy: Policy, loads: &[Load]) -> Score {
        let seeds = (0..self.seeds).into_par_iter();
        let runs: Vec<_> =
            seeds.map(|seed| in_virtual_time(self.run(policy, loads, seed))).collect();
        let minutes = (self.length - MINUTE).div_duration_f64(MINUTE) * self.seeds as f64;
        let score_of = |load: &Load| {
            let calls =
                runs.iter().flat_map(|run| &run.calls).filter(|it| it.tenant == load.tenant);
            let is_measured = |call: &&Made| {
                call.first_byte.is_some_and(|took| self.measured().contains(&(call.began + took)))
            };
            let tokens: u64 = calls.clone().filter(is_measured).map(|call| call.tokens).sum();
            let calls = calls.map(|call| call.first_byte).collect();
            TenantScore { tokens_per_minute: tokens as f64 / minutes, calls }
        };
        let total = |figure: fn(&Run) -> f64| runs.iter().map(figure).sum::<f64>();
        Score {
            tenants: loads.iter().map(score_of).collect(),
            used_percent: 100.0 * total(|run| run.used as f64) / (TPM as f64 * minutes),
            refused_percent: 100.0 * total(|run| run.refused as f64) / total(|run| run.sent as f64),
        }
    }

    /// The first minute is left out of the tokens, since the quota then starts out unspent.
    fn measured(self) -> Range<Duration> {
        MINUTE..self.length
    }

    /// Makes calls for the whole length, and then lets them finish.
    async fn run(self, policy: Policy, loads: &[Load], seed: u64) -> Run {
        let sim = Sim::builder().seed(seed).tpm(TPM).algorithm(PROVIDERS[seed as usize % 3]);
        let sim = sim.network_delay(NETWORK).history(History::Timeline).build();
        let processes = loads.iter().map(|load| load.processes.end).max().unwrap_or(1);
        let clients = start_processes(policy, processes, &sim);

        let mut tasks = JoinSet::new();
        for load in loads {
            let jobs = Arc::new(Mutex::new(load.workload().jobs(seed)));
            let callers = clients[load.processes.clone()].iter().map(|client| Caller {
                client: client.clone(),
                policy,
                tenant: load.tenant,
                jobs: jobs.clone(),
                sim: sim.clone(),
            });
            match load.pace {
                Pace::Flood(calls) => callers.cycle().take(calls).for_each(|caller| {
                    tasks.spawn(caller.call_until(self.length));
                }),
                Pace::Every(interval) => {
                    let times =
                        (0..).map(|call| interval * call).take_while(|&at| at < self.length);
                    for (at, caller) in times.zip(callers.cycle()) {
                        tasks.spawn(async move {
                            sleep(at).await;
                            vec![caller.call().await]
                        });
                    }
                }
            }
        }
        let calls = tasks.join_all().await.into_iter().flatten().collect();
        let (timeline, whole) = (sim.timeline(), Duration::ZERO..self.length);
        Run {
            calls,
            used: timeline.used(Unit::Tokens, self.measured()),
            sent: timeline.arrivals(whole.clone()).len(),
            refused: timeline.refused(whole),
        }
    }
}

fn start_processes(policy: Policy, processes: usize, sim: &Sim) -> Vec<Weir<std::io::Error>> {
    let server = MemoryServer::new();
    server.set_round_trip(ROUND_TRIP);
    let start = |_| {
        let limiter = policy.limiter();
        let limiter = if processes > 1 { limiter.store(server.connect()) } else { limiter };
        policy.stack(limiter).layer(sim.clone())
    };
    (0..processes).map(start).collect()
}

impl Load {
    /// Streams whose answers are from half to one and a half times as long as the mean.
    fn workload(&self) -> Workload {
        let row = |tenths| Row {
            at: Duration::ZERO,
            input: self.input,
            output: self.output * tenths / 10,
        };
        let template = Chat::new("").max_tokens(CAP).stream_with_usage();
        Workload::new(&[5, 12, 8, 15, 10, 7, 13].map(row), template, NOISE)
    }
}

/// One tenant's way into one process.
struct Caller {
    client: Weir<std::io::Error>,
    policy: Policy,
    tenant: &'static str,
    jobs: Arc<Mutex<Jobs>>,
    sim: Sim,
}

impl Caller {
    async fn call(&self) -> Made {
        let job: Job = self.jobs.lock().next().expect("jobs never end");
        let (began, call) = (self.sim.elapsed(), self.policy.mark(job.request(), self.tenant));
        let first_byte = first_byte(self.client.clone(), call).await;
        Made { tenant: self.tenant, tokens: job.input + job.output, began, first_byte }
    }

    async fn call_until(self, end: Duration) -> Vec<Made> {
        let mut calls = Vec::new();
        while self.sim.elapsed() < end {
            if calls.push_mut(self.call().await).first_byte.is_none() {
                // A refusal that takes no time would keep the clock from moving.
                sleep(Duration::from_secs(1)).await;
            }
        }
        calls
    }
}
