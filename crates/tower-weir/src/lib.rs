//! Tower middleware for programs that call AI APIs.

mod body;

pub use body::{Body, BodyError, BodyErrorKind};
