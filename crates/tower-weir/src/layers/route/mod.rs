//! Choosing the model that answers a call, and the next one if that cannot.
//!
//! A route is a list of targets for one model's name. `layer` sends a call to each in turn, as a
//! rewritten copy, until one gives an answer that another could not better. `answer` makes that
//! decision, and picks the failure that the caller gets if all of them fail.

mod answer;
mod layer;
mod target;

pub use layer::RouteLayer;
pub(crate) use layer::Settings;
pub use target::Target;
