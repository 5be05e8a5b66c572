//! A server that queues what it cannot run and never refuses, under bulk work and urgent calls.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rayon::prelude::*;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tower::Layer;
use tower_weir::{DeadlineLayer, Priority, RateLimitLayer, TimeoutLayer, WeirLayer};
use weir_sim::{Chat, History, Outcome, Row, Sim, Workload};

use crate::calls::{Calls, first_byte, in_virtual_time};
use crate::quota::run::{CAP, NETWORK, NOISE};

const MINUTE: Duration = Duration::from_secs(60);
const LENGTH: Duration = Duration::from_secs(20 * 60);
const URGENT_EVERY: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
struct Case {
    name: &'static str,
    /// In the first half of a run, and in the second.
    slots: [u64; 2],
    callers: usize,
    is_streamed: bool,
    /// The share by which each other call in the batch slows a token.
    slowdown: f64,
    /// For the whole response to an attempt.
    timeout: Option<Duration>,
    /// For the whole call, with its wait in our queue.
    deadline: Option<Duration>,
}

const STREAMS: Case = Case {
    name: "48 slots, 1,000 streams",
    slots: [48, 48],
    callers: 1000,
    is_streamed: true,
    slowdown: 0.0,
    timeout: None,
    deadline: None,
};

const CASES: [Case; 8] = [
    STREAMS,
    Case { name: "The same with plain calls", is_streamed: false, ..STREAMS },
    Case { name: "Each call slows the batch by 2%", slowdown: 0.02, is_streamed: false, ..STREAMS },
    Case { name: "The slots halve", slots: [48, 24], is_streamed: false, ..STREAMS },
    Case { name: "The slots double", slots: [48, 96], is_streamed: false, ..STREAMS },
    Case { name: "4 slots", slots: [4, 4], is_streamed: false, ..STREAMS },
    Case {
        name: "16 slots, 300 callers, a timeout of 60 s",
        slots: [16, 16],
        callers: 300,
        is_streamed: false,
        timeout: Some(MINUTE),
        ..STREAMS
    },
    Case {
        name: "The same with a deadline of 60 s instead",
        slots: [16, 16],
        callers: 300,
        is_streamed: false,
        deadline: Some(MINUTE),
        ..STREAMS
    },
];

struct Score {
    urgent: Vec<Option<Duration>>,
    /// The percentage of the slots' time that went to calls that succeeded.
    used: f64,
}

pub fn print(rows: &[Row], seeds: u64) {
    println!("| Case | Defaults | `adaptive_concurrency` |\n|---|---|---|");
    for case in CASES {
        let [plain, adaptive] = [false, true].map(|is_adaptive| {
            let seeds = if is_adaptive { seeds } else { 1 };
            let run = |seed| run(rows, case, is_adaptive, seed, LENGTH);
            let runs: Vec<_> = (0..seeds).into_par_iter().map(run).collect();
            let used = runs.iter().map(|run| run.used).sum::<f64>() / seeds as f64;
            let urgent: Calls = runs.into_iter().flat_map(|run| run.urgent).collect();
            format!("{used:.1}% / {:.1} s{}", urgent.percentile(95), urgent.note())
        });
        println!("| {} | {plain} | {adaptive} |", case.name);
    }
    println!();
}

fn run(rows: &[Row], case: Case, is_adaptive: bool, seed: u64, length: Duration) -> Score {
    let chat = Chat::new("").max_tokens(CAP);
    let chat = if case.is_streamed { chat.stream_with_usage() } else { chat };
    let jobs = Arc::new(Mutex::new(Workload::new(rows, chat, NOISE).jobs(seed)));
    in_virtual_time(async {
        let sim = Sim::builder().seed(seed).slots(case.slots[0]).batch_slowdown(case.slowdown);
        let sim = sim.per_input_token(Duration::from_micros(50)).network_delay(NETWORK);
        let sim = sim.history(History::Timeline).build();
        let limiter = RateLimitLayer::new().adaptive_concurrency(is_adaptive);
        let mut stack = WeirLayer::new().with_rate_limit(limiter);
        if let Some(timeout) = case.timeout {
            stack = stack.with_timeout(TimeoutLayer::new().response(timeout));
        }
        if let Some(deadline) = case.deadline {
            stack = stack.with_deadline(DeadlineLayer::new(deadline));
        }
        let client = stack.layer(sim.clone());

        let bulk = (0..case.callers).map(|_| {
            let (client, jobs) = (client.clone(), jobs.clone());
            async move {
                loop {
                    let job = jobs.lock().next().expect("jobs never end");
                    if first_byte(client.clone(), job.request()).await.is_none() {
                        // A refusal that takes no time would keep the clock from moving.
                        sleep(Duration::from_secs(1)).await;
                    }
                }
            }
        });
        let (_bulk, mut urgent) = (JoinSet::from_iter(bulk), JoinSet::new());
        while sim.elapsed() < length {
            sleep(URGENT_EVERY).await;
            sim.set_slots(case.slots[usize::from(sim.elapsed() >= length / 2)]);
            let mut call = Chat::sized(200, 20).stream_with_usage().request();
            call.extensions_mut().insert(Priority::MAX);
            urgent.spawn(first_byte(client.clone(), call));
        }
        let urgent = urgent.join_all().await;
        // The calls that were running at the end count too, once they have succeeded.
        sleep(MINUTE).await;

        let mut timeline = sim.timeline();
        timeline.calls.retain(|call| call.outcome == Outcome::Succeeded);
        let [first, second] = case.slots.map(|slots| slots as u32);
        let capacity = (length / 2 - MINUTE) * first + length / 2 * second;
        Score { urgent, used: 100.0 * timeline.busy(MINUTE..length).div_duration_f64(capacity) }
    })
}

#[test]
fn urgent_calls_pass_bulk_work_while_the_server_stays_busy() {
    let rows = crate::quota::synthetic::conversation();
    let case = Case { callers: 100, is_streamed: false, ..STREAMS };
    let Score { urgent, used } = run(&rows, case, true, 0, 8 * MINUTE);
    let p95 = Calls::from_iter(urgent).percentile(95);
    assert!(used >= 95.0 && p95 < 2.0, "{used} {p95}");
}
