//! Not calling a provider that is failing.
//!
//! Each host and model has a `circuit`, whose state `machine` counts the outcomes of recent calls
//! (`history`). If too many fail, the circuit opens and no call passes. After a while it half-opens
//! and lets a few calls through as probes, of which the first to end closes it or opens it again.
//!
//! If the failures are one caller's (`callers`), that caller gets a circuit of its own, which opens in
//! place of the shared one. It is dropped once it has closed.

mod callers;
mod circuit;
mod circuits;
mod gate;
mod history;
mod layer;
mod machine;
mod settings;

pub use circuit::CircuitSnapshot;
pub use layer::CircuitBreakerLayer;
pub(crate) use settings::Settings;
pub use settings::{CircuitState, WhenOpen};
