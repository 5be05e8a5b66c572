//! What lets the examples run with no key and no account: providers on loopback.

pub mod bedrock;
mod signature;

use std::io;

use weir_sim::{Fault, Server, Sim};

/// Starts a simulated provider on loopback. It fails its first call, which the layers hide.
pub async fn provider() -> io::Result<Server> {
    Sim::builder().fault(Fault::status(503).calls(1..=1)).build().serve().await
}

#[cfg(doctest)]
#[doc = include_str!("../../docs/sdks.md")]
struct SdksGuide;
