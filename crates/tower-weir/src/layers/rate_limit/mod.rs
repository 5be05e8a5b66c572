//! Spending all of a quota without being refused.
//!
//! The `limiter` finds a call's `lane`. The lane grants the call a permit when `admission` says
//! that it fits, and until then the call stands in the lane's queue (`wait`). Once it is on its
//! way, a `reservation` follows its response, and corrects what was booked by what it really used.
//! With a store, the lane is also a member of a fleet (`sharing`).
//!
//! A call for a `group` may use any of several lanes, and waits in the group's queue.

mod common;
mod exceptions;
mod group;
mod groups;
mod lane;
mod layer;
mod limiter;
mod line;
mod member_pauses;
mod plan;
mod refusal;
mod reservation;
mod settings;
mod sharing;
mod snapshot;

pub use layer::RateLimitLayer;
pub(crate) use plan::{PlanLimitSettings, PlanLimits};
pub(crate) use settings::Settings;
pub use snapshot::{LaneSnapshot, QuotaSnapshot};
