//! What the metrics say of a group.

use http::Request;
use tower::{Layer, ServiceExt, service_fn};
use tower_weir::Body;
use weir_sim::{Fault, Sim};

use crate::capture::Capture;
use crate::stack;
use crate::support::*;

/// The whole stack over two members that send their caller's key, and have these further `keys`.
fn group(keys: &str, config: &str) -> tower_weir::WeirLayer {
    let [a, b] =
        ["a", "b"].map(|name| format!("{{ model = 'sim', name = '{name}', group = 'g', {keys} }}"));
    stack(&format!("routes.sim = [{a}, {b}]\n{config}"))
}

#[tokio::test(start_paused = true)]
async fn attempts_at_members_and_hedges_are_counted() {
    let capture = Capture::start();
    let sim = Sim::builder().fault(Fault::slow(secs(30)).calls(1..=1)).build();
    assert!(send(&group("hedge_after = '3s'", "").layer(sim), chat()).await.is_ok());
    assert_eq!(capture.sum("weir_hedges_total", &["result=won"]), 1.0);
    assert_eq!(capture.sum("weir_member_attempts_total", &["verdict=success"]), 1.0);
    assert_eq!(capture.sum("weir_member_attempts_total", &["verdict=cancelled"]), 1.0);
}

#[tokio::test(start_paused = true)]
async fn a_stopped_caller_that_waits_and_is_then_served_counts_as_no_refusal() {
    let capture = Capture::start();
    let (odd, usual) = (Sim::builder().fault(Fault::status(500).calls(..=2)).build(), Sim::new());
    let provider = service_fn(move |request: Request<Body>| {
        let is_odd = request.headers()["authorization"] == "odd";
        if is_odd { odd.clone() } else { usual.clone() }.oneshot(request)
    });
    let breaker = "circuit_breaker = { min_calls = 1, when_open = 'wait' }";
    let client = group("attempts = 1", breaker).layer(provider);
    let from = |key| send(&client, chat().header("authorization", key));
    from("good").await;
    assert_eq!(from("odd").await.status, 500);

    let waited = from("odd").await;
    assert!(waited.is_ok() && waited.took >= secs(30), "{waited:?}");
    assert!(!capture.page().contains("weir_refusals_total"));
}
