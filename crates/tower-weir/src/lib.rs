//! Tower middleware for programs that call AI APIs.

mod body;
#[cfg(feature = "client")]
pub mod client;
mod grpc;

pub use body::{Body, BodyError, BodyErrorKind};
pub use grpc::*;
