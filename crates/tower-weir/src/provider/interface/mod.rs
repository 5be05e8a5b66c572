//! What the shared code asks of an API, and the types in which the API answers.
//!
//! An API is described in two parts. Its [`Dialect`] holds the rules for calls to that API alone,
//! such as its paths and how its streams end. Its [`Vocabulary`] holds the names in its JSON and
//! what they mean. The two are apart because compatible servers mix the names of several APIs, so
//! a call has one dialect but is read with several vocabularies.
//!
//! Nothing here names an API. The files in `dialect/` implement this interface, and those in
//! `request/`, `response/` and `rewrite/` call it.

mod address;
mod counts;
mod dialect;
mod error;
mod event;
mod request;
mod vocabulary;

pub(super) use address::{KeyHeader, ModelInBody, NewPath, Relocation, decode_segment};
pub(super) use counts::{Counts, Estimate};
pub(super) use dialect::{Dialect, Operation};
pub(super) use error::{ErrorCode, ErrorContext, ErrorFindings};
pub(super) use event::{Event, EventKey, Findings, FreeFormFindings, Replaced, StopReason};
pub(crate) use request::CacheLifetime;
pub(super) use request::{Overrides, PartKey, Prompt, RequestFields, RequestKey, ToolKind};
pub(super) use vocabulary::{Vocabularies, Vocabulary};
