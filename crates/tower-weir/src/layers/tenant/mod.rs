//! Finding each tenant's plan.
//!
//! A plan comes from the user's `lookup`, or else from the `table`. The middleware in `plans` gives
//! the call the plan's weight and highest priority, and leaves the plan in an extension. The limiter
//! and the budget each have a part that applies it, and `stack` joins the three into one layer.

mod lookup;
mod plans;
mod settings;
mod table;

pub(crate) use lookup::lookup_fn;
pub(crate) use plans::{LatestPlans, Plans};
pub(crate) use settings::Settings;
