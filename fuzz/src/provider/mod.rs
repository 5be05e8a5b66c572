//! The reader is private to tower-weir, so its files are compiled here under the same paths.

#![allow(dead_code, unused_imports, reason = "only a part of the included files is fuzzed")]

pub(crate) mod aws_frames;

#[path = "../../../crates/tower-weir/src/provider/details.rs"]
mod details;
#[path = "../../../crates/tower-weir/src/provider/framing/mod.rs"]
mod framing;
#[path = "../../../crates/tower-weir/src/provider/json/mod.rs"]
mod json;
#[path = "../../../crates/tower-weir/src/provider/usage.rs"]
mod usage;
