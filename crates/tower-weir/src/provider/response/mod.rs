//! Reading a response as it passes: its verdict, its usage and its end.
//!
//! A [`Reader`] follows one response. It has the body of an answer split into events, and
//! `progress.rs` keeps what those have shown. An error, whether it comes as a status or behind a
//! 200, is judged in `error.rs`. No byte is changed or held back here, except by `usage_event.rs`.

mod content;
mod ending;
mod error;
mod progress;
mod quota_headers;
mod reader;
mod usage_event;
mod usage_only;

pub(crate) use ending::Ending;
pub(crate) use quota_headers::{Detail, QuotaReading, quota_readings};
pub(crate) use reader::Reader;
pub(crate) use usage_event::UsageEventFilter;

#[cfg(test)]
mod tests;
