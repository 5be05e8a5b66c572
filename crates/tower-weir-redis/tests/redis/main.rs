//! The store against real servers. Redis keeps the time, so the clock cannot be paused here: a test
//! counts calls, or checks that something came no sooner than it may.

mod cache_size;
mod conformance;
mod connecting;
mod failures;
mod format;
mod losses;
mod oddities;
mod same_rule;
mod sharing;
mod support;
mod tenants;
