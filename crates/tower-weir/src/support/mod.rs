//! General tools that the rest of the crate builds on. None of them knows what a call is.

pub(crate) mod backlog;
pub(crate) mod clock;
pub(crate) mod delay;
pub(crate) mod expiring;
pub(crate) mod last_two;
pub(crate) mod setting;
pub(crate) mod store;
pub(crate) mod successor;
pub(crate) mod telemetry;
pub(crate) mod worker;
