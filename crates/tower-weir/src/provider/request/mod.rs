//! Reading a request once, into a [`Summary`] that all layers use.
//!
//! `scan.rs` passes over the top level of the body's JSON, and hands each part of the prompt to
//! `prompt.rs` as it comes by. Both borrow from the body and build nothing, and both ask the call's
//! vocabularies what each key means. `summary.rs` then draws the conclusions.

mod costing;
mod prefixes;
mod prompt;
mod scan;
mod summary;
mod tools;

pub(crate) use costing::{Metering, has_model_in_form};
pub(crate) use prefixes::{Prefix, Prefixes};
pub(crate) use prompt::Tokenizer;
pub(crate) use scan::ScanOptions;
pub(crate) use summary::{PricedAs, Summary};

#[cfg(test)]
mod tests;
