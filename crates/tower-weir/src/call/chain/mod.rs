//! The one service that every layer makes.
//!
//! Adjacent layers of ours join into a chain that passes a `Call` down and a `Reply` up. So a
//! request is buffered, scanned and digested once, and a response is read once, however many layers
//! there are. Only the two ends of the chain speak tower: `entry` at the top, and `wire` at the
//! bottom. Between them, each layer is a [`Middleware`].

mod asking;
pub(crate) mod builder;
mod entry;
mod error;
mod first_content;
mod handler;
pub(crate) mod service;
mod turns;
mod wire;

pub(crate) use builder::{Chain, impl_layer};
pub(crate) use error::{BoxedError, SharedError};
pub(crate) use handler::{Handler, InnerError, Middleware, Next, WithGroups};
pub use service::{ResponseFuture, Weir};
