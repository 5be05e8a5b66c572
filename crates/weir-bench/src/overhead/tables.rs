//! The comparisons, each printed as a table.

use std::hint::black_box;
use std::sync::Barrier;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::Request;
use tower::{Layer, ServiceBuilder};
use tower_weir::*;

use super::drive::{Client, Inner, Mix, Provider, bare, calls, ours, plain, streaming};
use super::{floor, peers};
use crate::measure::{Cost, Work, each, in_turns, median};
use crate::sample::{self, MODEL};
use crate::stack::{self, ENTRIES};

const MISSES: Mix = Mix::Misses(0);
/// The calls in one turn.
const TURN: u64 = 2000;

fn small() -> Request<Bytes> {
    sample::chat(MODEL, 1 << 10, false)
}

/// Retry, circuit breaker and limiter.
fn three(inner: impl Inner) -> impl Inner {
    let layers = ServiceBuilder::new().layer(JitterRetryLayer::new());
    layers.layer(CircuitBreakerLayer::new()).layer(stack::limiter()).service(inner)
}

/// Those, under a cache and single flight.
pub fn five(inner: impl Inner) -> impl Inner {
    (stack::cache(), SingleFlightLayer::new()).layer(three(inner))
}

fn whole(inner: impl Inner) -> impl Inner {
    stack::whole(stack::limiter()).layer(inner)
}

/// Small calls to a client whose cache is full, if it has one.
fn warm(client: impl Client, mix: Mix) -> Work {
    let mut work = calls(client, small(), mix);
    work(2 * ENTRIES);
    work
}

pub fn peers(rounds: usize) -> anyhow::Result<()> {
    let (mut names, mut works) = (Vec::new(), Vec::new());
    for mix in [MISSES, Mix::Hits] {
        let contestants = [
            ("No layers", warm(bare(), mix)),
            ("tower-resilience", warm(peers::resilience(Provider)?, mix)),
            ("tower, governor and moka", warm(peers::assembled(Provider), mix)),
            #[cfg(feature = "liter-llm")]
            ("liter-llm", warm(super::liter::client()?, mix)),
            ("tower-weir, five layers", warm(ours(five(plain())), mix)),
            ("tower-weir, all layers", warm(ours(whole(plain())), mix)),
            ("The digest and the JSON alone", warm(floor::client(mix), mix)),
        ];
        names = Vec::from_iter(contestants.iter().map(|&(name, _)| name));
        works.extend(contestants.map(|(_, work)| work));
    }
    let costs = in_turns(&mut works, rounds, TURN);
    println!("| | Miss | Ratio | Allocations | Hit | Ratio | Allocations |");
    println!("|---|---|---|---|---|---|---|");
    for (row, name) in names.iter().enumerate() {
        print!("| {name} |");
        for costs in costs.chunks(names.len()) {
            let (cost, peer) = (costs[row], costs[1].nanos.min(costs[2].nanos));
            let (micros, ratio) = (cost.nanos / 1e3, cost.nanos / peer);
            print!(" {micros:.2} µs | {ratio:.2} | {:.0} |", cost.allocations);
        }
        println!();
    }
    Ok(())
}

pub fn layers(rounds: usize) {
    fn alone<I: Inner>(layer: impl Layer<I, Service: Inner>, inner: I) -> Work {
        warm(ours(layer.layer(inner)), MISSES)
    }
    let (names, mut works): (Vec<_>, Vec<_>) = [
        ("", warm(ours(plain()), MISSES)),
        ("Meter", alone(MeterLayer::new(stack::prices()), plain())),
        ("Deadline", alone(DeadlineLayer::new(Duration::from_secs(900)), plain())),
        ("Cache", alone(stack::cache(), plain())),
        ("Single flight", alone(SingleFlightLayer::new(), plain())),
        ("Batch", alone(BatchLayer::new(), plain())),
        ("Route", alone(stack::routes(), plain())),
        ("Retry", alone(JitterRetryLayer::new(), plain())),
        ("Budget", alone(stack::budget(), plain())),
        ("Circuit breaker", alone(CircuitBreakerLayer::new(), plain())),
        ("Rate limit", alone(stack::limiter(), plain())),
        ("Timeout", alone(TimeoutLayer::new(), plain())),
    ]
    .into_iter()
    .unzip();
    let costs = in_turns(&mut works, rounds, TURN);
    println!("| Layer | Time added | Allocations added |\n|---|---|---|");
    for (name, cost) in names.iter().zip(&costs).skip(1) {
        let (nanos, allocations) =
            (cost.nanos - costs[0].nanos, cost.allocations - costs[0].allocations);
        println!("| {name} | {:.2} µs | {allocations:.0} |", nanos / 1e3);
    }
}

pub fn large(rounds: usize) {
    println!("| Request | One digest | With one scan | Five layers | Ratio | Allocated |");
    println!("|---|---|---|---|---|---|");
    for (name, len) in [("100 KiB", 100 << 10), ("1 MiB", 1 << 20)] {
        let call = sample::chat(MODEL, len, false);
        let [body, same] = [(); 2].map(|()| call.body().clone());
        let digest = repeat(move || _ = black_box(blake3::hash(&same)));
        let with_scan = repeat(move || {
            floor::scan(&body);
            black_box(blake3::hash(&body));
        });
        let layers = calls(ours(five(plain())), call, MISSES);
        let costs = in_turns(&mut [digest, with_scan, layers], rounds, 20);
        let [digest, with_scan, layers] = [0, 1, 2].map(|at| costs[at].nanos / 1e3);
        print!("| {name} | {digest:.0} µs | {with_scan:.0} µs | {layers:.0} µs |");
        println!(" {:.2} | {:.0} KiB |", layers / digest, costs[2].bytes / 1024.0);
    }
}

/// An event costs what a stream of twice the length adds, less what it adds with no layers.
pub fn stream(rounds: usize) {
    const EVENTS: usize = 1000;
    let frames = sample::stream(EVENTS).into_body();
    let mut works = vec![repeat(move || {
        for frame in &frames[..EVENTS] {
            let event = serde_json::from_slice::<serde_json::Value>(&frame["data:".len()..]);
            black_box(event.expect("the event is JSON"));
        }
    })];
    for events in [EVENTS, 2 * EVENTS] {
        let (inner, call) = (|| streaming(events), || sample::chat(MODEL, 1 << 10, true));
        let default = WeirLayer::new().with_rate_limit(stack::limiter());
        works.extend([
            calls(ours(inner()), call(), MISSES),
            calls(ours(default.layer(inner())), call(), MISSES),
            calls(ours(whole(inner())), call(), MISSES),
        ]);
    }
    let costs = in_turns(&mut works, rounds, 5);
    let added = |of: fn(&Cost) -> f64, row: usize| {
        let more = |row: usize| of(&costs[4 + row]) - of(&costs[1 + row]);
        (more(row) - more(0)) / EVENTS as f64
    };
    let (parse, allocations) =
        (costs[0].nanos / EVENTS as f64, costs[0].allocations / EVENTS as f64);
    println!("| For each event | Time | Ratio | Allocations |\n|---|---|---|---|");
    println!("| Parsing it into a `Value` | {parse:.0} ns | 1 | {allocations:.0} |");
    for (row, name) in [(1, "The default stack"), (2, "All layers")] {
        let (nanos, allocations) = (added(|c| c.nanos, row), added(|c| c.allocations, row));
        println!("| {name} | {nanos:.0} ns | {:.3} | {allocations:.3} |", nanos / parse);
    }
}

pub fn threads(rounds: usize) -> anyhow::Result<()> {
    println!("| | Speed-up on two threads |\n|---|---|");
    let rounds = rounds.div_ceil(4);
    let row = |name: &str, speed_up: f64| println!("| {name} | {speed_up:.2} |");
    row("No layers", speed_up(bare(), rounds));
    row("tower-resilience", speed_up(peers::resilience(Provider)?, rounds));
    row("tower, governor and moka", speed_up(peers::assembled(Provider), rounds));
    row("tower-weir, retry, breaker and limiter", speed_up(ours(three(plain())), rounds));
    row("tower-weir, five layers", speed_up(ours(five(plain())), rounds));
    row("tower-weir, all layers", speed_up(ours(whole(plain())), rounds));
    Ok(())
}

/// The calls a second of two threads with a model each, as a multiple of those of one thread.
fn speed_up(client: impl Client, rounds: usize) -> f64 {
    const CALLS: u64 = 10 * TURN;
    let mut first = 0;
    let mut nanos_with = |threads: u64| {
        let start = &Barrier::new(threads as usize);
        let took = std::thread::scope(|scope| {
            let spawn = |thread| {
                let (client, mix) = (client.clone(), Mix::Misses(first));
                let call = sample::chat(&format!("model-{thread}"), 1 << 10, false);
                first += CALLS;
                scope.spawn(move || {
                    let mut work = calls(client, call, mix);
                    start.wait();
                    let began = Instant::now();
                    work(CALLS);
                    began.elapsed()
                })
            };
            let running: Vec<_> = (0..threads).map(spawn).collect();
            running.into_iter().map(|thread| thread.join().expect("no call fails")).max()
        });
        each(took.unwrap_or_default(), threads * CALLS)
    };
    median((0..rounds).map(|_| nanos_with(1) / nanos_with(2)).collect())
}

fn repeat(mut once: impl FnMut() + 'static) -> Work {
    Box::new(move |times| (0..times).for_each(|_| once()))
}
