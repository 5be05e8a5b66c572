//! What very many tenants cost in processor time and in memory.

use std::convert::Infallible;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use http::Request;
use tokio::runtime::{Builder, Runtime};
use tokio::time::sleep;
use tower::{Layer, Service};
use tower_weir::__fleet::MemoryServer;
use tower_weir::{Body, Limits, Plan, RateLimitLayer, Tenant, TenantLayer, Weir, WeirLayer};

use crate::measure::{cpu, each, median};
use crate::scale::{Provider, provider};
use crate::{sample, stack};

const RPM: u64 = 6000;
const MINUTE: Duration = Duration::from_secs(60);
const ROUNDS: usize = 5;
/// The store in memory visits all its records in each exchange, so it is given no more tenants.
const MOST_IN_STORE: u64 = 2000;

type Stack = fn(RateLimitLayer, Provider) -> Weir<Infallible>;

/// Limits for each minute and a budget for each month, which are counted and never reached.
fn plan() -> Plan {
    let ample = u64::from(stack::AMPLE);
    Plan::new().limit(Limits::new().rpm(ample).tpm(ample)).monthly_budget(1e6)
}

fn all_on(plan: Plan) -> TenantLayer {
    TenantLayer::new().prices(stack::prices()).plan("all", plan).default_plan("all")
}

fn paused_runtime() -> Runtime {
    Builder::new_current_thread().enable_time().start_paused(true).build().expect("a runtime")
}

/// The calls of one tenant after another, with names as long as a UUID.
fn calls(tenants: impl Iterator<Item = u64>) -> impl Iterator<Item = Request<Body>> {
    let call = sample::chat(sample::MODEL, 1 << 10, false);
    tenants.map(move |tenant| {
        let mut call = call.clone().map(Body::from);
        call.extensions_mut().insert(Tenant::new(format!("{tenant:036}")));
        call
    })
}

pub fn print_admission(tenants: u64) {
    let stacks: [(_, Stack); 3] = [
        ("The limiter", |limiter, inner| limiter.layer(inner)),
        ("The default stack", |limiter, inner| {
            WeirLayer::new().with_rate_limit(limiter).layer(inner)
        }),
        ("The same with a plan", |limiter, inner| {
            WeirLayer::new().with_rate_limit(limiter).with_tenants(all_on(plan())).layer(inner)
        }),
    ];
    println!("| Admitting one call | One tenant | {tenants} tenants | Ratio |\n|---|---|---|---|");
    for (name, stack) in stacks {
        let round = |_| [1, u64::MAX].map(|names| admit(stack, tenants, names));
        let rounds: Vec<_> = (0..ROUNDS).map(round).collect();
        let [one, many] = [0, 1].map(|at| median(rounds.iter().map(|it| it[at] / 1e3).collect()));
        println!("| {name} | {one:.1} µs | {many:.1} µs | {:.2} |", many / one);
    }
    println!();
}

/// The nanoseconds to see one call through, while at least `depth` wait that have up to this many
/// `names` among them.
fn admit(stack: Stack, depth: u64, names: u64) -> f64 {
    let runtime = paused_runtime();
    let _context = runtime.enter();
    let (provider, answered) = provider();
    let limiter = RateLimitLayer::new().rpm(RPM).max_queue(u64::MAX);
    let mut client = stack(limiter.clone(), provider);
    for call in calls((0..depth + 4 * RPM).map(|call| call % names)) {
        tokio::spawn(client.call(call));
    }
    runtime.block_on(sleep(MINUTE / 2));

    let before = answered.load(Relaxed);
    let took = cpu(|| runtime.block_on(sleep(2 * MINUTE)));
    assert!(limiter.snapshot()[0].queued() >= depth);
    each(took, answered.load(Relaxed) - before)
}

pub fn print_memory(tenants: u64) {
    println!("| What each tenant has | Bytes while it is idle |\n|---|---|");
    let looked_up = async |_| Ok::<_, Infallible>(Some(plan()));
    for (name, layer) in [
        ("No plan", TenantLayer::new()),
        ("Limits for each minute, and a budget", all_on(plan())),
        ("The same from a lookup", TenantLayer::new().prices(stack::prices()).lookup(looked_up)),
        ("A limit for each day, and a budget", all_on(plan().limit(Limits::new().rpd(1000)))),
    ] {
        println!("| {name} | {:.0} |", idle_bytes(layer, tenants, || ()));
    }
    let server = MemoryServer::new();
    let layer = all_on(plan()).store(server.connect());
    // The store's own memory is not the process's.
    let bytes = idle_bytes(layer, tenants.min(MOST_IN_STORE), || server.evict());
    println!("| Limits for each minute, and a budget, in a fleet | {bytes:.0} |\n");
}

/// What each tenant still takes five minutes after its call, and after `tidy`.
fn idle_bytes(layer: TenantLayer, tenants: u64, tidy: impl FnOnce()) -> f64 {
    let runtime = paused_runtime();
    let _context = runtime.enter();
    let weir = WeirLayer::new().with_rate_limit(stack::limiter()).with_tenants(layer);
    let mut client = weir.layer(provider().0);
    let kept = allocation_counter::measure(|| {
        runtime.block_on(async {
            for call in calls(0..tenants) {
                let Ok(response) = client.call(call).await;
                assert_eq!(response.status(), 200);
            }
            sleep(5 * MINUTE).await;
        });
        tidy();
    });
    kept.bytes_current as f64 / tenants as f64
}
