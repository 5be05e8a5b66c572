//! All prices of one model.
//!
//! A model has a [`Schedule`] for its standard service tier, and one for each other tier that has
//! prices. A schedule has the prices for an ordinary prompt, and those for prompts above certain
//! lengths.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use super::price::Price;

#[derive(Clone, Debug)]
pub(super) struct ModelPrices {
    pub(super) standard: Schedule,
    /// By the tier's name, in lower case.
    pub(super) tiers: BTreeMap<String, Schedule>,
    /// What the prices of tokens are multiplied by for a call that is confined to a region.
    pub(super) regions: BTreeMap<String, f64>,
    pub(super) search_unit: SearchUnit,
    /// The real prices change with the hour or the date, which we do not follow.
    pub(super) varies_with_time: bool,
    /// The approximations that have been warned of, as the bits of a `Gaps`.
    pub(super) warned: Arc<AtomicU32>,
}

/// What the price of a search is charged for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum SearchUnit {
    /// Each search that the usage counts.
    Search,
    /// Each call that searched, however often.
    CallThatSearched,
    /// Each call, since the model always searches. More searches cost more, if they are counted.
    EveryCall,
}

/// The prices of one service tier.
#[derive(Clone, Debug)]
pub(super) struct Schedule {
    pub(super) base: Price,
    /// The prices of a call whose prompt has more tokens than the key. They apply to all of it.
    pub(super) above: BTreeMap<u64, Price>,
}

/// The prices of a schedule that apply to one length of prompt.
pub(super) struct Band<'a> {
    pub(super) price: &'a Price,
    /// The length above which they apply, unless they are the schedule's base.
    pub(super) above: Option<u64>,
}

impl ModelPrices {
    pub(super) fn new(standard: Schedule) -> Self {
        Self {
            standard,
            tiers: BTreeMap::new(),
            regions: BTreeMap::new(),
            search_unit: SearchUnit::Search,
            varies_with_time: false,
            warned: Arc::default(),
        }
    }

    /// True if every price is zero.
    pub(super) fn is_free(&self) -> bool {
        self.all().all(Price::is_free)
    }

    /// Every set of prices, of all tiers and lengths.
    pub(super) fn all(&self) -> impl Iterator<Item = &Price> {
        let schedules = std::iter::once(&self.standard).chain(self.tiers.values());
        schedules.flat_map(|it| std::iter::once(&it.base).chain(it.above.values()))
    }
}

impl Schedule {
    pub(super) fn new(base: Price) -> Self {
        Self { base, above: BTreeMap::new() }
    }

    pub(super) fn band(&self, input_tokens: u64) -> Band<'_> {
        match self.above.range(..input_tokens).next_back() {
            Some((&above, price)) => Band { price, above: Some(above) },
            None => Band { price: &self.base, above: None },
        }
    }

    /// This schedule with the prices of tokens multiplied by `factor`.
    pub(super) fn times(&self, factor: f64) -> Self {
        let above = self.above.iter().map(|(&tokens, price)| (tokens, price.times(factor)));
        Self { base: self.base.times(factor), above: above.collect() }
    }
}
