//! Showing where the tokens and the money go.
//!
//! The meter stands above the retries and sees only a call's last response, although every attempt
//! is billed. So it counts in two places. An account (`account.rs`) goes down with the call, is told
//! of each attempt, and adds that to its model's totals (`totals.rs`). An observer (`observer.rs`)
//! follows the response that the caller gets, and closes the call's span (`span.rs`).

mod account;
mod layer;
mod observer;
mod span;
mod totals;

pub use layer::MeterLayer;
pub use totals::ModelSnapshot;
