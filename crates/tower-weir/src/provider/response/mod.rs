//! Reading a response as it passes: its verdict, its usage and its end.

mod advice;
mod counts;
mod error;
mod event;
mod excerpt;
pub(crate) mod grpc;
mod nesting;
mod progress;
mod quota_headers;
mod reader;
mod split;

pub(crate) use advice::Advice;
pub(crate) use quota_headers::{QuotaReading, quota_readings};
pub(crate) use reader::{Ending, Reader};

#[cfg(test)]
mod tests;
