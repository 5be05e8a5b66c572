//! Callers who invent keys and model names do not make the layers grow without bound.
//!
//! `WEIR_DISTINCT_KEYS` sets how many are invented once every table is full.

use std::convert::Infallible;
use std::ops::Range;
use std::time::Duration;

use http::request::Parts;
use http::{Request, Response};
use tower::{Layer, ServiceExt, service_fn};
use tower_weir::*;

/// The default bound on lanes, circuits and models. The overflow comes on top.
const KEYS: usize = 10_000;
const ANSWER: &str = r#"{"data":[{"index":0,"embedding":[0.5]}],"usage":{"prompt_tokens":1}}"#;

/// Each call has a credential and a model of its own. One in ten fails, and opens its circuit.
async fn invent(client: &Weir<Infallible>, names: Range<usize>) {
    for name in names {
        let request = Request::post("http://provider.invalid/v1/embeddings")
            .header("authorization", name)
            .extension(if name % 10 == 0 { 500_u16 } else { 200 })
            .body(format!(r#"{{"model":"model-{name}","input":"Hello"}}"#));
        client.clone().oneshot(request.unwrap()).await.unwrap();
        tokio::time::advance(Duration::from_millis(1)).await;
    }
}

/// The whole stack, with this bound on its lanes, circuits and budgets.
fn stack(keys: u64) -> (WeirLayer, Weir<Infallible>) {
    let prices = Prices::new().model("*", Price::new(1.0, 1.0));
    // A key beyond the bound on budgets would be refused before it reached the layers below.
    let team = move |head: &Parts| {
        let credential: u64 = head.headers["authorization"].to_str().unwrap().parse().unwrap();
        (credential % keys).to_string()
    };
    let breaker = CircuitBreakerLayer::new().min_calls(2).failure_rate(1.0);
    let weir = WeirLayer::new()
        .with_meter(MeterLayer::new(prices.clone()))
        .with_cache(CacheLayer::new(Duration::from_secs(3600)).max_bytes(1 << 20))
        .with_single_flight(SingleFlightLayer::new())
        .with_batch(BatchLayer::new().max_delay(Duration::ZERO))
        .with_retry(JitterRetryLayer::new().attempts(2).base_delay(Duration::from_millis(1)))
        .with_budget(BudgetLayer::monthly(100.0, prices).key(team).max_budgets(keys))
        .with_circuit_breaker(breaker.max_circuits(keys))
        .with_rate_limit(RateLimitLayer::new().rpm(1_000_000).per_credential(true).max_lanes(keys));
    let client = weir.layer(service_fn(|request: Request<Body>| async move {
        let status = *request.extensions().get::<u16>().unwrap();
        Ok(Response::builder().status(status).body(Body::from(ANSWER)).unwrap())
    }));
    (weir, client)
}

#[tokio::test(start_paused = true)]
async fn names_beyond_a_bound_share_one_entry() {
    let (weir, client) = stack(50);
    invent(&client, 0..200).await;
    let now = weir.snapshot();
    assert_eq!([now.lanes().len(), now.circuits().len()], [51; 2]);
}

#[test]
#[ignore = "takes a while, since it fills every table"]
fn memory_stops_growing_once_the_tables_are_full() {
    let more = std::env::var("WEIR_DISTINCT_KEYS").map_or(5 * KEYS, |keys| keys.parse().unwrap());
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    let _clock = runtime.enter();
    let (weir, client) = stack(KEYS as u64);

    let kept = |names| allocation_counter::measure(|| runtime.block_on(invent(&client, names)));
    let full = KEYS + KEYS / 5;
    let (filled, grown) = (kept(0..full).bytes_current, kept(full..full + more).bytes_current);
    println!("{filled} bytes after {full} names, and {grown} more after another {more}");
    // Idle entries leave in waves, so memory swings. Without a bound it would grow fivefold.
    assert!(grown < filled / 4);

    let now = weir.snapshot();
    for len in [now.lanes().len(), now.circuits().len(), now.budgets().len(), now.models().len()] {
        assert!((1..=KEYS + 1).contains(&len), "{len}");
    }
}
