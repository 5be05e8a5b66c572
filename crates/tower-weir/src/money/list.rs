//! All prices at one moment, and the cost of a bill at those prices.
//!
//! The tables that the user wrote win over the price file. Within each, the name of the route's
//! target comes first, then the model that the request names, and then the one that the response
//! names. But a provider may hand a call on to another model, and then bills for that one. So where
//! the file has the model that answered, that comes before the one that was asked for.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use super::calculation::{Calculation, Gap, Gaps};
use super::cost::Cost;
use super::file::{Match, PriceFile, is_same_model, without_date};
use super::model::ModelPrices;
use super::price::Part;
use crate::provider::{Bill, Billing, CacheWriteFactors, Summary, Usage};
use crate::support::setting::{ByModel, ConfigWarning};

#[derive(Clone, Default)]
pub(crate) struct PriceList {
    pub(super) tables: ByModel<ModelPrices>,
    pub(super) file: Option<Arc<PriceFile>>,
    /// Set once its warnings are in the log, so that a meter and a budget do not both write them.
    pub(super) is_logged: Arc<OnceLock<()>>,
}

/// The names under which the prices of a request may stand.
#[derive(Clone, Copy)]
pub(crate) struct ModelNames<'a> {
    /// In lower case, with its port if it has one.
    pub(crate) host: &'a str,
    /// The name of the route's target, which may have prices of its own.
    pub(crate) target: Option<&'a str>,
    /// The model that the request names.
    pub(crate) model: Option<&'a str>,
}

impl<'a> ModelNames<'a> {
    pub(crate) fn of(request: &'a Summary) -> Self {
        Self {
            host: request.host(),
            target: request.priced_as.as_deref(),
            model: request.priced_model(),
        }
    }

    /// True if `model`, as an answer names it, is the one that the request names.
    fn is_asked_for(&self, model: &str) -> bool {
        self.model.is_some_and(|asked| is_same_model(asked, model))
    }
}

/// The cost of a bill.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Priced {
    pub(crate) cost: Cost,
    /// A part of the bill had no price of its own, and was booked at the nearest one.
    pub(crate) is_approximate: bool,
}

impl PriceList {
    pub(super) fn new(tables: ByModel<ModelPrices>, file: Option<Arc<PriceFile>>) -> Self {
        Self { tables, file, is_logged: Arc::default() }
    }

    /// What `bill` costs, or `None` if its model has no price. It warns of each approximation, the
    /// first time that the model needs it.
    pub(crate) fn cost(&self, names: ModelNames<'_>, bill: Bill<'_>) -> Option<Priced> {
        if bill.usage.is_nothing() {
            return Some(Priced::default());
        }
        let found = self.find(names, bill.model)?;
        let mut gaps = Gaps::default();
        let cost = self.calculate(found, names, bill, &mut gaps)?;
        if !gaps.is_empty() {
            warn_once(found.prices, names.model.or(bill.model), gaps);
        }
        Some(Priced { cost, is_approximate: !gaps.is_empty() })
    }

    /// What `bill` would cost. It is only a forecast, so nothing is warned of.
    pub(crate) fn forecast(&self, names: ModelNames<'_>, bill: Bill<'_>) -> Option<Cost> {
        self.calculate(self.find(names, bill.model)?, names, bill, &mut Gaps::default())
    }

    /// What `usage` would cost at the dearest model, for a call whose own model has no price.
    pub(crate) fn at_dearest(&self, usage: Usage) -> Option<Cost> {
        let of_file = self.file.as_ref().and_then(|file| file.dear_model());
        let cost_at = |prices| {
            let calculation = Calculation { prices, billing: None, write_factors: None };
            calculation.cost_of_tokens(&usage, &mut Gaps::default())
        };
        self.tables.0.values().chain(of_file).filter_map(cost_at).max()
    }

    /// True if the model has prices, and all of them are zero.
    pub(crate) fn is_free(&self, names: ModelNames<'_>) -> bool {
        self.find(names, None).is_some_and(|found| found.prices.is_free())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.tables.0.is_empty() && self.file.is_none()
    }

    /// What is valid in these prices, and yet unlikely to be what was meant.
    pub(super) fn warnings(&self) -> Vec<ConfigWarning> {
        let mut warnings = Vec::new();
        for (name, prices) in &self.tables.0 {
            let key = format!("prices.{name:?}");
            warnings.extend(ConfigWarning::of_misplaced_wildcard(&key, name));
            let lost = prices.all().flat_map(|price| price.rounded_to_zero());
            warnings.extend(lost.map(|part| rounds_to_zero(&key, part)));
            for tier in prices.tiers.keys().filter(|tier| Billing::is_standard_tier(tier)) {
                let problem = "has no effect, since that tier has the model's own prices";
                warnings.push(ConfigWarning::new(format!("{key}.tiers.{tier}"), problem));
            }
        }
        warnings.extend(self.file.iter().flat_map(|file| file.warnings.iter().cloned()));
        warnings
    }

    /// Writes the warnings to the log, unless that has been done.
    pub(super) fn log_warnings(&self) {
        if self.is_logged.set(()).is_ok() {
            self.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
        }
    }

    fn find(&self, names: ModelNames<'_>, answered_as: Option<&str>) -> Option<Match<'_>> {
        let in_tables = (names.target.and_then(|target| self.tables.0.get(target)))
            .or_else(|| self.tables.get(names.model))
            .or_else(|| self.tables.get(answered_as))
            // A provider answers with a dated name for a model that callers know without the date.
            .or_else(|| self.tables.get(without_date(answered_as?)));
        if let Some(prices) = in_tables {
            return Some(Match { prices, is_of_another_host: false });
        }
        let file = self.file.as_ref()?;
        let find = |model| file.find(names.host, model);
        let in_its_place = answered_as.filter(|model| !names.is_asked_for(model)).and_then(find);
        (in_its_place.filter(|found| !found.is_of_another_host))
            .or_else(|| names.model.into_iter().chain(answered_as).find_map(find))
    }

    fn calculate(
        &self,
        found: Match<'_>,
        names: ModelNames<'_>,
        bill: Bill<'_>,
        gaps: &mut Gaps,
    ) -> Option<Cost> {
        if found.is_of_another_host {
            gaps.note(Gap::Host);
        }
        if bill.billing.is_some_and(|billing| billing.has_unmetered_tool) {
            gaps.note(Gap::Tool);
        }
        let has_writes = bill.usage.cache_write_tokens() > 0;
        let mut own_names = names.model.into_iter().chain(bill.model).filter(|_| has_writes);
        let write_factors = own_names.find_map(CacheWriteFactors::of);
        let main = Calculation { prices: found.prices, billing: bill.billing, write_factors };

        let mut cost = main.cost_of_searches(&bill.usage, gaps);
        let passes = bill.billing.map_or(&[][..], |billing| &billing.passes);
        if passes.is_empty() {
            cost += main.cost_of_tokens(&bill.usage, gaps)?;
        }
        for pass in passes {
            let prices = pass.model.as_deref().and_then(|it| self.prices_of_pass(names, it, gaps));
            let calculation = Calculation { prices: prices.unwrap_or(main.prices), ..main };
            cost += calculation.cost_of_tokens(&pass.usage, gaps)?;
        }
        Some(cost)
    }

    fn prices_of_pass(
        &self,
        names: ModelNames<'_>,
        model: &str,
        gaps: &mut Gaps,
    ) -> Option<&ModelPrices> {
        // The prices of the request's target and model do not hold for any other model.
        let of_another = ModelNames { target: None, model: None, ..names };
        let names = if names.is_asked_for(model) { names } else { of_another };
        let found = self.find(names, Some(model));
        if found.is_none() {
            gaps.note(Gap::PassModel);
        }
        found.map(|found| found.prices)
    }
}

fn rounds_to_zero(table: &str, part: Part) -> ConfigWarning {
    let hint = if part.side().is_some() { "; prices are for a million tokens" } else { "" };
    let problem = format!("rounds to zero, which makes that part free{hint}");
    ConfigWarning::new(format!("{table}.{}", part.key()), problem)
}

fn warn_once(prices: &ModelPrices, model: Option<&str>, gaps: Gaps) {
    // Reading first keeps calls on different threads from contending for the value.
    if gaps.0 & !prices.warned.load(Relaxed) == 0 {
        return;
    }
    let new = Gaps(gaps.0 & !prices.warned.fetch_or(gaps.0, Relaxed));
    for gap in new.iter() {
        let (model, part) = (model.unwrap_or_default(), gap.name());
        tracing::warn!(model, part, "a part of a call has no price, so its cost is approximate");
    }
}
