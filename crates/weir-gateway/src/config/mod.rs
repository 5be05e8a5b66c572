//! The configuration file.

mod fault;
mod file;

pub(crate) use file::File;
pub use file::load;
