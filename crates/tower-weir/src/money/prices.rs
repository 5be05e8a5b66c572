//! The handle by which users and layers share a list of prices.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Deserializer};

use super::list::PriceList;
use super::model::{ModelPrices, Schedule};
use super::price::Price;
use crate::support::setting::{ByModel, Count};

/// A [`Price`] for each model. None are built in, since they go stale.
///
/// ```
/// use tower_weir::{Price, Prices};
///
/// let prices = Prices::new()
///     .model("gpt-4.1", Price::new(2.0, 8.0).cached_input(0.5))
///     .tier("gpt-4.1", "priority", Price::new(3.5, 14.0))
///     .model("text-embedding-3-*", Price::new(0.13, 0.0));
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Prices(Arc<PriceList>);

impl Prices {
    /// A table with no prices.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets a model's price. A name that ends in `*` stands for all that begin like it.
    pub fn model(self, name: impl Into<String>, price: Price) -> Self {
        let prices = ModelPrices::new(Schedule::new(price));
        self.with(|list| _ = list.tables.0.insert(name.into(), prices))
    }

    /// Sets the price of a model's calls whose answer names this service tier, such as `priority`.
    ///
    /// # Panics
    ///
    /// If [`model`](Self::model) has not been called with the same name.
    #[track_caller]
    pub fn tier(self, model: &str, tier: &str, price: Price) -> Self {
        let tier = tier.to_ascii_lowercase();
        self.with_model(model, |prices| _ = prices.tiers.insert(tier, Schedule::new(price)))
    }

    /// Sets the price of all of a model's call whose prompt has more than `input_tokens`.
    ///
    /// # Panics
    ///
    /// If [`model`](Self::model) has not been called with the same name.
    #[track_caller]
    pub fn above(self, model: &str, input_tokens: u64, price: Price) -> Self {
        let input_tokens = Count::of("input_tokens", input_tokens).0;
        self.with_model(model, |prices| _ = prices.standard.above.insert(input_tokens, price))
    }

    /// What is unlikely to be meant in these prices, such as one that rounds to zero.
    pub fn warnings(&self) -> Vec<String> {
        self.current().warnings()
    }

    /// The prices that are in force now.
    pub(crate) fn current(&self) -> Arc<PriceList> {
        self.0.clone()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.current().is_empty()
    }

    /// The ordinary prices of a route's `target`, if it has its own, and else those of the model.
    pub(crate) fn get(&self, target: Option<&str>, model: Option<&str>) -> Option<&Price> {
        self.0.base(target, model)
    }

    fn with(mut self, change: impl FnOnce(&mut PriceList)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }

    #[track_caller]
    fn with_model(self, model: &str, change: impl FnOnce(&mut ModelPrices)) -> Self {
        let is_known = self.current().tables.0.contains_key(model);
        assert!(is_known, "the model {model:?} must be given a price with `model` first");
        self.with(|list| {
            if let Some(prices) = list.tables.0.get_mut(model) {
                change(prices);
            }
        })
    }
}

impl<'de> Deserialize<'de> for Prices {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let tables = ByModel::deserialize(from)?;
        Ok(Self(Arc::new(PriceList { tables })))
    }
}

impl fmt::Debug for Prices {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Prices").field(&self.current()).finish()
    }
}
