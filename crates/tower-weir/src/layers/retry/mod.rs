//! Trying a failed call again.
//!
//! `layer` has the loop: send, look at the start of the response, wait, and send again. `policy`
//! says which failures are worth another attempt and how long to wait for it. `budget` bounds the
//! retries of all calls together, so that they cannot multiply the load on a provider that is down.

mod budget;
mod layer;
mod policy;
mod settings;

pub use layer::JitterRetryLayer;
pub(crate) use settings::Settings;
