//! The processor time that Redis spends on an admission, with its settling.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use tower::{Layer, ServiceExt};
use tower_weir::{Limits, RateLimitLayer};
use tower_weir_redis::RedisStore;
use weir_local_redis::Redis;
use weir_sim::{Chat, History, Sim};

const CALLERS: usize = 96;

/// Its name, the primaries, the lanes, and whether there is a global limit.
const CASES: [(&str, usize, usize, bool); 5] = [
    ("One server, one busy lane", 1, 1, false),
    ("One server, a lane for each caller", 1, CALLERS, false),
    ("Three primaries, a lane for each caller", 3, CALLERS, false),
    ("Six primaries, a lane for each caller", 6, CALLERS, false),
    ("Three primaries, and a global limit", 3, CALLERS, true),
];

pub async fn main(length: Duration) -> Result<()> {
    println!("| Case | Admissions a minute | Busiest server's time for each | Ceiling a minute |");
    println!("|---|---|---|---|");
    for (name, primaries, lanes, is_global) in CASES {
        let nodes = if primaries == 1 { vec![Redis::start()] } else { Redis::cluster(primaries) };
        let before: Vec<_> = nodes.iter().map(processor_seconds).collect();
        let calls = run(&nodes[0], lanes, is_global, length).await? as f64;
        let spent = nodes.iter().zip(before).map(|(node, before)| processor_seconds(node) - before);
        let each = spent.fold(0.0, f64::max) / calls;
        let rate = calls * 60.0 / length.as_secs_f64();
        println!("| {name} | {rate:.0} | {:.0} µs | {:.0} |", each * 1e6, 60.0 / each);
    }
    Ok(())
}

async fn run(redis: &Redis, lanes: usize, is_global: bool, length: Duration) -> Result<u64> {
    let (rpm, tpm) = (100_000_000, 100_000_000_000);
    let global = if is_global { Limits::new().rpm(rpm) } else { Limits::new() };
    // No call may get by on a process's own share, uncounted.
    let store = RedisStore::builder().when_down(tower_weir_redis::WhenDown::Refuse);
    let store = store.timeout(Duration::from_secs(5)).connect(redis.url()).await?;
    let sim = Sim::builder().latency(Duration::from_millis(5), Duration::ZERO);
    let sim = sim.history(History::Totals).build();
    let layer = RateLimitLayer::new().rpm(rpm).tpm(tpm).global(global).store(store);
    let (client, start) = (layer.layer(sim.clone()), Instant::now());
    let caller = |index: usize| {
        let (client, chat) =
            (client.clone(), Chat::new("Hello").model(&(index % lanes).to_string()));
        tokio::spawn(async move {
            while start.elapsed() < length {
                let response = client.clone().oneshot(chat.request()).await?;
                ensure!(response.status() == 200, "a call got {}", response.status());
                response.into_body().bytes().await?;
            }
            Ok(())
        })
    };
    try_join_all((0..CALLERS).map(caller)).await?.into_iter().collect::<Result<()>>()?;
    Ok(sim.stats().succeeded)
}

fn processor_seconds(redis: &Redis) -> f64 {
    redis.figure("used_cpu_sys:") + redis.figure("used_cpu_user:")
}
