//! The one body type that the layers send and return.
//!
//! A [`Body`] is either bytes in memory, which can be scanned and sent again, or a boxed stream of
//! frames. `buffer` turns the second kind into the first, within the bound of `reading`, and
//! `timed` puts a timer on a stream.

mod boxed;
mod buffer;
mod error;
mod reading;
mod timed;

pub use boxed::Body;
pub(crate) use boxed::{Polled, ReadFlag, downcast};
pub(crate) use buffer::{BufferError, Joined};
pub use error::{BodyError, BodyErrorKind};
pub(crate) use reading::ReadingBound;
