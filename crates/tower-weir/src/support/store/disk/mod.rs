//! The cache on disk: one SQLite file, which several processes can share.
//!
//! `database` has the file's format, and its calls block. `cache` keeps those calls off the
//! runtime's threads, and turns every failure into a miss. `trouble` says what went wrong.

mod cache;
mod database;
mod trouble;

pub(crate) use cache::{DiskCache, DiskLimits, problem_with};
