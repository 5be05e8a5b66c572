//! Calls as a busy program makes them: many at once, on several threads, with timers and metrics.
//!
//! The other tables make one call at a time to a service that answers at once. There no timer is
//! ever armed and no task woken, and all memory is warm, so they show the least that a layer costs.

use std::hint::black_box;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use cpu_time::ProcessTime;
use http::Request;
use http_body_util::BodyExt;
use tokio::runtime::Runtime;
use tokio::task::{JoinSet, yield_now};
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_weir::{Body, Limits, Plan, RouteLayer, Target, Tenant, TenantLayer};

use super::drive::{Inner, Provider, ours};
use super::{peers, tables};
use crate::measure::{each, median};
use crate::sample::{self, MODEL};
use crate::stack::{self, ENTRIES};

const CALLERS: u64 = 64;
const CALLS_IN_A_TURN: u64 = 100 * CALLERS;

/// Makes a turn's calls.
type Turn = Box<dyn Fn(&Runtime)>;

pub fn print(rounds: usize) -> anyhow::Result<()> {
    metrics_exporter_prometheus::PrometheusBuilder::new().install_recorder()?;
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
    let yielding = service_fn(|request: Request<Bytes>| async {
        yield_now().await;
        Provider.call(request).await
    });
    let contestants = [
        ("tower-resilience", turn(peers::resilience(yielding)?)),
        ("tower-weir, five layers", turn(ours(tables::five(provider())))),
        ("tower-weir, all layers", turn(ours(stack::whole(stack::limiter()).layer(provider())))),
        ("The same with tenants and a group", turn(ours(company()))),
    ];

    // The caches are filled first, so that every call also drops an entry.
    let warm_up = (2 * ENTRIES).div_ceil(CALLS_IN_A_TURN) as usize;
    let mut nanos = vec![Vec::new(); contestants.len()];
    for round in 0..warm_up + rounds {
        for ((_, turn), nanos) in contestants.iter().zip(&mut nanos) {
            let start = ProcessTime::now();
            turn(&runtime);
            nanos.extend((round >= warm_up).then(|| each(start.elapsed(), CALLS_IN_A_TURN)));
        }
    }
    let nanos: Vec<_> = nanos.into_iter().map(median).collect();
    println!("| | Miss | Ratio |\n|---|---|---|");
    for ((name, _), own) in contestants.iter().zip(&nanos) {
        println!("| {name} | {:.1} µs | {:.2} |", own / 1e3, own / nanos[0]);
    }
    Ok(())
}

/// Answers when it is polled for the second time.
fn provider() -> impl Inner {
    service_fn(|request: Request<Body>| async {
        yield_now().await;
        Ok(Provider.call(request).await?.map(Body::from))
    })
}

/// All layers, with a plan for each tenant and a group of four keys.
fn company() -> impl Inner {
    let member = |name| Target::new(MODEL).name(name).api_key(name).group("keys");
    let plan = Plan::new().limit(Limits::new().rpm(stack::AMPLE.into())).monthly_budget(1e6);
    let tenants = TenantLayer::new().plan("all", plan).default_plan("all").prices(stack::prices());
    stack::whole(stack::limiter())
        .with_route(RouteLayer::new().route(MODEL, ["a", "b", "c", "d"].map(member)))
        .with_tenants(tenants)
        .layer(provider())
}

fn turn<S, B>(client: S) -> Turn
where
    S: Service<Request<Bytes>, Response = http::Response<B>, Error: std::fmt::Debug, Future: Send>,
    S: Clone + Send + 'static,
    B: http_body::Body<Data: Send, Error: std::fmt::Debug> + Send,
{
    let made = Arc::new(AtomicU64::new(0));
    Box::new(move |runtime| {
        let mut callers = JoinSet::new();
        for caller in 0..CALLERS {
            let (client, made) = (client.clone(), made.clone());
            let mut call = sample::chat(MODEL, 1 << 10, false);
            call.extensions_mut().insert(Tenant::new(format!("tenant {caller}")));
            let calls = async move {
                for _ in 0..CALLS_IN_A_TURN / CALLERS {
                    let call = sample::numbered(&call, made.fetch_add(1, Relaxed));
                    let response = client.clone().oneshot(call).await.expect("the call succeeds");
                    assert_eq!(response.status(), 200);
                    let mut body = pin!(response.into_body());
                    while let Some(frame) = body.frame().await {
                        black_box(frame.expect("the body is whole"));
                    }
                }
            };
            callers.spawn_on(calls, runtime.handle());
        }
        runtime.block_on(callers.join_all());
    })
}
