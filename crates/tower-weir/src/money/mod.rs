//! Prices, and the cost of a call at those prices.
//!
//! [`Prices`] is the handle that users hold, and that can be given new prices while running. It
//! points to a [`PriceList`], which finds a model's prices and turns a bill into a [`Cost`].
//!
//! | File | What it holds |
//! |---|---|
//! | `prices.rs` | the public handle, with its builder methods |
//! | `charges.rs` | the sum of the costs of one call's attempts |
//! | `list.rs` | all prices at one moment, and how a call's model is found among them |
//! | `file/` | reading a price file in LiteLLM's format |
//! | `table.rs` | reading the `[prices]` tables |
//! | `calculation.rs` | the cost of a usage, and the nearest price for a part that has none |
//! | `model.rs` | all prices of one model: by service tier and by the length of the prompt |
//! | `price.rs` | one set of prices, with one for each part of a usage |
//! | `cost.rs` | an exact amount of money |
//!
//! Each file imports only from those below it in this table.

mod calculation;
mod charges;
mod cost;
mod file;
mod list;
mod model;
mod price;
mod prices;
mod table;

pub(crate) use charges::Charges;
pub use cost::Cost;
pub(crate) use list::{ModelNames, PriceList, Priced};
pub use price::Price;
pub use prices::Prices;

#[cfg(test)]
mod tests;
