//! All prices at one moment, and the cost of a bill at those prices.
//!
//! The name of the route's
//! target comes first, then the model that the request names, and then the one that the response
//! names.

use std::sync::atomic::Ordering::Relaxed;

use super::calculation::{Calculation, Gap, Gaps};
use super::cost::Cost;
use super::model::ModelPrices;
use super::price::{Part, Price};
use crate::provider::{Bill, Billing, CacheWriteFactors, Summary};
use crate::support::setting::ByModel;

#[derive(Clone, Debug, Default)]
pub(crate) struct PriceList {
    pub(super) tables: ByModel<ModelPrices>,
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
        Self { host: request.host(), target: request.priced_as.as_deref(), model: request.model() }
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
            warn_once(found, names.model.or(bill.model), gaps);
        }
        Some(Priced { cost, is_approximate: !gaps.is_empty() })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.tables.0.is_empty()
    }

    /// What is valid in these prices, and yet unlikely to be what was meant.
    pub(super) fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        for (name, prices) in &self.tables.0 {
            if name.strip_suffix('*').unwrap_or(name).contains('*') {
                warnings.push(format!(
                    "`prices.{name:?}` matches no model, since `*` stands for other characters \
                     only at the end of a name"
                ));
            }
            let lost = prices.all().flat_map(|price| price.rounded_to_zero());
            warnings.extend(lost.map(|part| rounds_to_zero(name, part)));
            for tier in prices.tiers.keys().filter(|tier| Billing::is_standard_tier(tier)) {
                warnings.push(format!(
                    "`prices.{name:?}.tiers.{tier}` has no effect, since that tier has the \
                     model's own prices"
                ));
            }
        }
        warnings
    }

    fn find(&self, names: ModelNames<'_>, answered_as: Option<&str>) -> Option<&ModelPrices> {
        (names.target.and_then(|target| self.tables.0.get(target)))
            .or_else(|| self.tables.get(names.model))
            .or_else(|| self.tables.get(answered_as))
    }

    /// The ordinary prices of a route's `target`, if it has its own, and else those of the model.
    pub(super) fn base(&self, target: Option<&str>, model: Option<&str>) -> Option<&Price> {
        Some(&self.find(ModelNames { host: "", target, model }, None)?.standard.base)
    }

    fn calculate(
        &self,
        found: &ModelPrices,
        names: ModelNames<'_>,
        bill: Bill<'_>,
        gaps: &mut Gaps,
    ) -> Option<Cost> {
        if bill.billing.is_some_and(|billing| billing.has_unmetered_tool) {
            gaps.note(Gap::Tool);
        }
        let has_writes = bill.usage.cache_write_tokens() > 0;
        let mut own_names = names.model.into_iter().chain(bill.model).filter(|_| has_writes);
        let write_factors = own_names.find_map(CacheWriteFactors::of);
        let main = Calculation { prices: found, billing: bill.billing, write_factors };

        let mut cost = main.cost_of_searches(&bill.usage, gaps);
        let passes = bill.billing.map_or(&[][..], |billing| &billing.passes);
        if passes.is_empty() {
            cost += main.cost_of_tokens(&bill.usage, gaps)?;
        }
        for pass in passes {
            let is_another = |model: &&str| ![names.model, bill.model].contains(&Some(*model));
            let prices = match pass.model.as_deref().filter(is_another) {
                Some(model) => self.prices_of_pass(names.host, model, gaps),
                None => None,
            };
            let calculation = Calculation { prices: prices.unwrap_or(main.prices), ..main };
            cost += calculation.cost_of_tokens(&pass.usage, gaps)?;
        }
        Some(cost)
    }

    fn prices_of_pass(&self, host: &str, model: &str, gaps: &mut Gaps) -> Option<&ModelPrices> {
        let found = self.find(ModelNames { host, target: None, model: None }, Some(model));
        if found.is_none() {
            gaps.note(Gap::PassModel);
        }
        found
    }
}

fn rounds_to_zero(name: &str, part: Part) -> String {
    let unit =
        if part.side().is_some() { "Prices are for a million tokens" } else { "It is for one" };
    let key = part.key();
    format!("`{key}` of `prices.{name:?}` rounds to zero, which makes that part free. {unit}")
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
