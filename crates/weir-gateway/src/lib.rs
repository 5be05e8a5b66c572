//! The program `weir-gateway`: a reverse proxy that puts tower-weir between any client and an AI API.
//!
//! Its flags, its file and its routes are what it promises. This library exists for its tests and
//! benchmarks, and may change in any release. To embed the layers, use `tower-weir`.
//!
//! A call passes `server`, which bounds slow clients, then `proxy`, which addresses it to the
//! provider, then `access`, which checks its token, and then the layers.
//! `program` puts these together from `options` and `config`.

mod access;
pub mod config;
mod error;
mod log;
mod options;
mod program;
pub mod proxy;
mod reload;
pub mod server;
mod signal;
pub mod status;
mod upstream;

/// The allocator that the program is built with. It makes a call cheaper than the system's does.
pub use mimalloc::MiMalloc as Allocator;
pub use program::main;
pub use upstream::Upstream;
