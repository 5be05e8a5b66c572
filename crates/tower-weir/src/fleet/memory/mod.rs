//! A store in memory, so that a fleet can be tested under a paused clock with no Redis.
//!
//! It does what the Lua scripts of `tower-weir-redis` do, file for file, but judges a claim with
//! the limiter's own [`rule`](crate::admission::rule). A test in that crate gives both stores the
//! same exchanges and compares the answers, which keeps the rule in Lua equal to the one in Rust.

mod counter;
mod exchange;
mod record;
mod store;

pub use store::{MemoryServer, MemoryStore};
