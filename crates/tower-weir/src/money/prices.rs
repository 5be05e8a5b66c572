//! The handle by which users and layers share a list of prices.
//!
//! The list itself never changes. New prices are a new list, which takes the old one's place in
//! one step, so no call is ever priced by half of each.

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::Path;
use std::sync::Arc;

use parking_lot::RwLock;
use serde::{Deserialize, Deserializer};

use super::file::PriceFile;
use super::list::PriceList;
use super::model::{ModelPrices, Schedule};
use super::price::Price;
use crate::support::setting::{ByModel, ConfigError, ConfigWarning, Count};

/// The prices of models: those that you set, and those in a price file. None are built in, since
/// they go stale.
///
/// Clones share their prices, so [`replace`](Self::replace) and [`reload`](Self::reload) reach
/// every layer that was given one. A builder method makes prices that are apart from all earlier
/// clones.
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
pub struct Prices(Arc<RwLock<Arc<PriceList>>>);

// The lock does not have these traits, and programs may rely on them. A panic cannot leave the
// prices half changed, since a list is replaced in one step.
impl UnwindSafe for Prices {}
impl RefUnwindSafe for Prices {}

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

    /// Reads a price file in LiteLLM's format, for the models that [`model`](Self::model) gives no
    /// price. This blocks while it reads.
    ///
    /// An entry that cannot be understood is skipped, and named in [`warnings`](Self::warnings).
    ///
    /// # Errors
    ///
    /// If the file cannot be read, is not JSON, or has no prices.
    pub fn price_file(self, path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        let file = Arc::new(PriceFile::read(path.as_ref())?);
        Ok(self.with(|list| list.file = Some(file)))
    }

    /// Reads the [price file](Self::price_file) again. This blocks while it reads.
    ///
    /// # Errors
    ///
    /// If there is no price file, or it cannot be read now. The old prices then stay in force.
    pub fn reload(&self) -> Result<(), ConfigError> {
        let old = self.current().file.clone();
        let old = old.ok_or_else(|| ConfigError::new("price_file", "is not set"))?;
        let new = Arc::new(PriceFile::read(&old.path)?);
        let mut list = self.0.write();
        // The prices may have been replaced while the file was read, and that is the later wish.
        if list.file.as_ref().is_some_and(|file| file.path == new.path) {
            *list = Arc::new(PriceList::new(list.tables.clone(), Some(new)));
        }
        drop(list);
        self.log_warnings();
        Ok(())
    }

    /// Puts the prices of `new` in force, in place of all of these. Nothing that has been spent or
    /// counted changes.
    pub fn replace(&self, new: &Self) {
        let new = new.current();
        new.log_warnings();
        *self.0.write() = new;
    }

    /// What is unlikely to be meant in these prices, such as one that rounds to zero, and the
    /// entries of the price file that were skipped. They are also logged when the prices come
    /// into use.
    pub fn warnings(&self) -> Vec<ConfigWarning> {
        self.current().warnings()
    }

    /// The prices that are in force now.
    pub(crate) fn current(&self) -> Arc<PriceList> {
        self.0.read().clone()
    }

    /// Writes the warnings to the log, unless that has been done.
    pub(crate) fn log_warnings(&self) {
        self.current().log_warnings();
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.current().is_empty()
    }

    /// The same prices, apart from all clones of these.
    pub(crate) fn detached(&self) -> Self {
        Self::of(self.current())
    }

    fn of(list: Arc<PriceList>) -> Self {
        Self(Arc::new(RwLock::new(list)))
    }

    fn with(self, change: impl FnOnce(&mut PriceList)) -> Self {
        let mut list = self.current();
        // Unless there are clones, this leaves one owner of the list, which then is not copied.
        drop(self);
        let changed = Arc::make_mut(&mut list);
        change(changed);
        changed.is_logged = Arc::default();
        Self::of(list)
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
        Ok(Self::of(Arc::new(PriceList::new(tables, None))))
    }
}

impl fmt::Debug for Prices {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = self.current();
        f.debug_struct("Prices").field("models", &list.tables.0).field("file", &list.file).finish()
    }
}
