//! The parts of the `gateway` example, which its tests and the benchmarks also use.

pub mod config;
pub mod proxy;
pub mod status;
mod upstream;

pub use upstream::Upstream;
