//! One upstream call for all who ask the same thing at the same time.
//!
//! That call is a flight. `layer` finds a call's flight by its identity, or starts one. Each caller
//! then holds a subscription to the flight, which gives it the head and afterwards serves as its
//! body. `replay` keeps a stream's recent data, so that each caller reads at its own pace.

mod flight;
mod layer;
mod replay;
mod wakers;

pub(crate) use layer::Settings;
pub use layer::SingleFlightLayer;
