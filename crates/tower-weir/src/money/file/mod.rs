//! A price file in LiteLLM's format, which is one JSON object with an entry for each model.
//!
//! `read.rs` reads the file, and has `entry.rs` turn each entry into a model's prices. `names.rs`
//! knows how the file names models and providers, and `index.rs` finds a call's entry by that.

mod entry;
mod index;
mod names;
mod read;

pub(super) use index::Match;
pub(super) use names::{is_same_model, without_date};
pub(super) use read::PriceFile;

#[cfg(test)]
mod tests;
