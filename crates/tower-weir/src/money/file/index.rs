//! Finding the entry for a call's host and model.
//!
//! The host's own entries are tried first, since the same model costs different amounts at
//! different hosts. Only then does the bare name count. At each step the exact name comes before
//! the name without its date.

use std::collections::HashMap;
use std::sync::Arc;

use super::names::{MAKERS, aws_region, belongs_to, providers_at, without_date};
use crate::money::model::ModelPrices;
use crate::money::price::Part;

/// One model of the file.
pub(super) struct Entry {
    pub(super) provider: String,
    pub(super) prices: ModelPrices,
}

/// The prices that were found for a call.
#[derive(Clone, Copy)]
pub(crate) struct Match<'a> {
    pub(crate) prices: &'a ModelPrices,
    /// The host is known to have its own prices, and these are not they.
    pub(crate) is_of_another_host: bool,
}

/// One model in this many may be dearer than the one that counts as dear. The very dearest entries
/// of a long list are often mistakes of unit, a thousand times too high.
const DEARER_ONE_IN: usize = 100;

pub(super) struct Index {
    /// Aliases share their entry.
    by_name: HashMap<String, Arc<Entry>>,
    dear: Option<Arc<Entry>>,
}

impl Index {
    /// Where the file has only dated names for a model, the latest stands for the undated one too.
    pub(super) fn new(mut entries: HashMap<String, Arc<Entry>>) -> Self {
        let dated = entries.keys().filter(|name| without_date(name).is_some());
        let mut dated: Vec<String> = dated.cloned().collect();
        dated.sort_unstable();
        for name in dated.iter().rev() {
            let entry = entries[name].clone();
            entries.entry(without_date(name).unwrap_or(name).to_owned()).or_insert(entry);
        }
        Self { dear: dear_entry(&entries), by_name: entries }
    }

    pub(super) fn dear_model(&self) -> Option<&ModelPrices> {
        self.dear.as_ref().map(|entry| &entry.prices)
    }

    pub(super) fn find(&self, host: &str, model: &str) -> Option<Match<'_>> {
        let providers = providers_at(host);
        // Gemini's `models/`, a maker's name at an aggregator and an ARN all end with a slash.
        let bare = model.rsplit_once('/').map(|(_, bare)| bare);
        let spellings = [Some(model), without_date(model), bare, bare.and_then(without_date)];
        let spellings = || spellings.into_iter().flatten();

        let at_host = |name| providers.iter().find_map(|it| self.of_provider(it, host, name));
        let own = spellings().find_map(at_host);
        let entry = own.or_else(|| spellings().find_map(|name| self.of_any_provider(name)))?;
        let is_of_another_host = own.is_none() && !providers.is_empty();
        // That a maker gives a model away says nothing of what another host takes for it.
        let is_a_guide = !(is_of_another_host && entry.prices.is_free());
        is_a_guide.then_some(Match { prices: &entry.prices, is_of_another_host })
    }

    fn of_provider(&self, provider: &str, host: &str, name: &str) -> Option<&Entry> {
        let in_region = aws_region(host).and_then(|region| self.get(&[provider, region, name]));
        let bare = || self.get(&[name]).filter(|entry| belongs_to(&entry.provider, provider));
        in_region.or_else(|| self.get(&[provider, name])).or_else(bare)
    }

    fn of_any_provider(&self, name: &str) -> Option<&Entry> {
        self.get(&[name]).or_else(|| MAKERS.iter().find_map(|maker| self.get(&[maker, name])))
    }

    /// The entry whose name is these segments, with slashes between them.
    fn get(&self, segments: &[&str]) -> Option<&Entry> {
        let entry = match segments {
            [name] => self.by_name.get(*name),
            _ => self.by_name.get(&segments.join("/")),
        };
        entry.map(|entry| &**entry)
    }
}

fn dear_entry(entries: &HashMap<String, Arc<Entry>>) -> Option<Arc<Entry>> {
    let price = |entry: &Entry| {
        let base = &entry.prices.standard.base;
        Some(base.get(Part::Input)? + base.get(Part::Output)?)
    };
    let mut priced: Vec<_> = entries.values().filter(|entry| price(entry).is_some()).collect();
    priced.sort_by(|a, b| price(b).unwrap_or(0.0).total_cmp(&price(a).unwrap_or(0.0)));
    priced.get(priced.len() / DEARER_ONE_IN).map(|&entry| entry.clone())
}
