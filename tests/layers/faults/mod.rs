//! Each fault stays with its owner: the call, the credential, the endpoint, or the layers' own side.

mod own_side;

use tower::Layer;
use tower_weir::{CircuitState, WeirLayer};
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
