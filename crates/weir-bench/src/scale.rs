//! What very many waiting calls and very many keys cost.

use std::convert::Infallible;
use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use http::Request;
use tokio::runtime::Runtime;
use tower::{Layer, Service, service_fn};
use tower_weir::{Body, Limits, RateLimitLayer, Weir, WeirLayer};

use crate::measure::{cpu, each, mebibytes, median, runtime};
use crate::{sample, stack};

/// How many calls are cancelled, and how many admitted, at each depth.
const BATCH: u64 = 400;
const IDLE: Duration = Duration::from_secs(1);
const ROUNDS: usize = 5;

type Stack = fn(RateLimitLayer, Provider) -> Weir<Infallible>;
pub type Provider =
    tower::util::BoxCloneSyncService<Request<Body>, http::Response<Body>, Infallible>;

pub fn main() -> anyhow::Result<()> {
    let stacks: [(_, Stack); 3] = [
        ("The limiter", |limiter, inner| limiter.layer(inner)),
        ("The default stack", |limiter, inner| {
            WeirLayer::new().with_rate_limit(limiter).layer(inner)
        }),
        ("All layers", |limiter, inner| stack::whole(limiter).layer(inner)),
    ];
    println!("| | Waiting | Bytes each | CPU while waiting | Cancel one | Admit one |");
    println!("|---|---|---|---|---|---|");
    for (name, stack) in stacks {
        for depth in [1000, 100_000] {
            let runs: Vec<_> = (0..ROUNDS).map(|_| queue(stack, depth)).collect();
            let [bytes, idle, cancel, admit] =
                std::array::from_fn(|figure| median(runs.iter().map(|run| run[figure]).collect()));
            print!("| {name} | {depth} | {bytes:.0} | {:.3}% |", 100.0 * idle);
            println!(" {:.1} µs | {:.1} µs |", cancel / 1e3, admit / 1e3);
        }
    }
    println!();
    keys();
    Ok(())
}

/// A provider that answers at once, and how often it has.
pub fn provider() -> (Provider, Arc<AtomicU64>) {
    let (answer, answered) = (sample::answer(), Arc::new(AtomicU64::new(0)));
    let count = answered.clone();
    let provider = service_fn(move |_| {
        count.fetch_add(1, Relaxed);
        ready(Ok(answer.clone().map(Body::from)))
    });
    (Provider::new(provider), answered)
}

/// Queues `depth` calls, each in a task of its own. Gives the bytes that each adds to its request, the share of
/// a core that they take, and the nanoseconds to cancel one and to see one through.
fn queue(stack: Stack, depth: u64) -> [f64; 4] {
    let runtime = runtime();
    let _context = runtime.enter();
    let ((provider, answered), limiter) = (provider(), RateLimitLayer::new().rpm(1));
    let mut client = stack(limiter.clone(), provider);
    let call = sample::chat(sample::MODEL, 1 << 10, false);
    let requests: Vec<_> = (0..=depth).map(|n| sample::numbered(&call, n)).collect();
    let mut tasks = Vec::with_capacity(requests.len());

    let queued = allocation_counter::measure(|| {
        let spawn = |request: Request<Bytes>| tokio::spawn(client.call(request.map(Body::from)));
        tasks.extend(requests.into_iter().map(spawn));
        run_all(&runtime);
    });
    let waiting = || limiter.snapshot()[0].queued();
    assert_eq!(waiting(), depth);
    let idle = cpu(|| runtime.block_on(tokio::time::sleep(IDLE)));
    let cancel = cpu(|| {
        let spread = tasks.iter().skip(1).step_by((depth / BATCH) as usize);
        spread.take(BATCH as usize).for_each(|task| task.abort());
        run_all(&runtime);
    });
    let admit = cpu(|| {
        limiter.set_limits(Limits::new().rpm(1 + BATCH));
        run_all(&runtime);
    });
    assert_eq!((answered.load(Relaxed), waiting()), (1 + BATCH, depth - 2 * BATCH));
    let bytes = queued.bytes_current as f64 / depth as f64;
    [bytes, idle.div_duration_f64(IDLE), each(cancel, BATCH), each(admit, BATCH)]
}

/// Runs the tasks until all of them wait.
fn run_all(runtime: &Runtime) {
    let metrics = runtime.metrics();
    let parks = metrics.worker_park_count(0);
    runtime.block_on(async {
        while metrics.worker_park_count(0) == parks {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    });
}

/// A million calls through all layers, each with a model and a credential of its own.
fn keys() {
    let runtime = runtime();
    let weir = stack::whole(stack::limiter().per_credential(true));
    let mut client = weir.layer(provider().0);
    println!("| Distinct names | Memory | Lanes | Circuits | Models |\n|---|---|---|---|---|");
    let (mut names, mut bytes) = (0, 0);
    for until in [10_000, 100_000, 1_000_000] {
        let invent = async {
            for name in names..until {
                let body = format!(r#"{{"model":"model-{name}","messages":["Hello"]}}"#);
                let request = Request::post("https://api.openai.com/v1/chat/completions");
                let request = request.header("authorization", name).body(body);
                let Ok(response) = client.call(request.expect("the request is valid")).await;
                assert_eq!(response.status(), 200);
            }
        };
        bytes += allocation_counter::measure(|| runtime.block_on(invent)).bytes_current;
        names = until;
        let now = weir.snapshot();
        print!("| {names} | {:.1} MiB |", mebibytes(bytes as f64));
        println!(" {} | {} | {} |", now.lanes().len(), now.circuits().len(), now.models().len());
    }
}
