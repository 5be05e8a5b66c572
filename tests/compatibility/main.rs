//! What a release put in Redis keeps opening, and a released process can share a fleet with today's.
//!
//! A *scenario* has two halves: what one process does, and what another must then find. Each runs
//! in three ways:
//!
//! - `from_a_fixture`: the first half is the bytes that the release left in Redis, kept in
//!   `fixtures/`. This needs only `redis-server`.
//! - `released_process_first` and `released_process_second`: one half is run by a process that was
//!   built from the release, while today's runs the other. `.ci/released` builds it and runs these.
//!
//! `together` has the tests in which the two processes take turns.

mod calls;
mod fixture;
mod fleet;
#[path = "process/protocol.rs"]
mod protocol;
mod scenario;
mod scenarios;
mod together;
