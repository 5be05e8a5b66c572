//! An HTTP server on which a slow or stalled client holds nothing for long.
//!
//! `accept` bounds the number of connections, and closes those that are idle. `upload` bounds the
//! wait for a request's body, and `download` the wait for a client to take a response. The time
//! that a call spends in a queue or at the provider is never held against its client.

mod accept;
mod download;
mod flush;
mod upload;

pub use accept::{Bounds, serve};
