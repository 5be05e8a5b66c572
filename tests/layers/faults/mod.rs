//! Each fault stays with its owner: the call, the credential, the endpoint, or the layers' own side.

mod circuits;
mod credentials;
mod groups;
mod oddities;
mod own_side;
mod weak_evidence;

use std::time::Duration;

use tokio::time::sleep;
use tower::Layer;
use tower_weir::{CircuitState, RefusalKind, WeirLayer};
use weir_sim::{Chat, Fault, Sim};

use crate::support::*;

/// The whole stack, with these lines of configuration.
fn weir(config: &str) -> WeirLayer {
    WeirLayer::from_config(toml::from_str(config).unwrap()).unwrap()
}

/// The failures that the circuits have counted. None of them may be open.
#[track_caller]
fn failures(weir: &WeirLayer) -> u64 {
    let snapshot = weir.snapshot();
    assert!(snapshot.circuits().iter().all(|circuit| circuit.state() == CircuitState::Closed));
    snapshot.circuits().iter().map(|circuit| circuit.failures()).sum()
}

fn from(key: &str) -> Chat {
    chat().header("authorization", key)
}

/// A provider that is `odd` for the calls that `is_odd` picks, and `usual` for all others.
fn split(is_odd: fn(&http::HeaderMap) -> bool, odd: &Sim, usual: &Sim) -> crate::mock::Upstream {
    use tower::ServiceExt;
    let sims = [usual.clone(), odd.clone()];
    crate::mock::Upstream::new(tower::service_fn(
        move |request: http::Request<tower_weir::Body>| {
            let call = sims[usize::from(is_odd(request.headers()))].clone().oneshot(request);
            async { Ok(call.await?.map(tower_weir::Body::new)) }
        },
    ))
}

/// A provider that is `odd` for the key "odd", and `usual` for all others.
fn by_key(odd: &Sim, usual: &Sim) -> crate::mock::Upstream {
    split(|headers| headers["authorization"] == "odd", odd, usual)
}

fn instant() -> Sim {
    Sim::builder().instant().build()
}

fn always(fault: Fault) -> Sim {
    Sim::builder().instant().fault(fault).build()
}

/// A good answer, to which headers can be added.
fn success() -> Fault {
    Fault::status(200).body(r#"{"choices":[{"message":{"content":"A"},"finish_reason":"stop"}]}"#)
}

#[track_caller]
fn assert_served_within(answer: &Answer, time: Duration) {
    assert!(answer.is_ok() && answer.took <= time, "{answer:?}");
}
