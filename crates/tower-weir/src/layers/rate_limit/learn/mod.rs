//! What a provider's answers teach about its limits.

mod announced;
mod brake;
mod ramp;
mod rate;
mod window;

pub(super) use announced::{Announced, Own, STALE, contest, follow, forget_unannounced};
pub(super) use brake::{Brake, Throttle};
