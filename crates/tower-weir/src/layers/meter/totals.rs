//! The totals of each model, and the metrics of tokens and cost.
//!
//! A metric counts billionths, and a cost has trillionths. So a metric gets the rise of the rounded
//! total and not each cost rounded, which would drift away from the total.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::call::Source;
use crate::endpoint::{DEFAULT_KEYS, Idle, Keyed};
use crate::money::{Cost, ModelNames, Priced, Prices};
use crate::provider::{Bill, Usage};
use crate::support::clock::Time;
use crate::support::telemetry::{self, snapshot};

snapshot! {
    /// What one model has been used for since the start.
    ModelSnapshot {
        /// The model, as requests name it.
        name: String => &str,
        /// The attempts that used tokens.
        attempts: u64 => u64,
        /// The tokens that the provider reported.
        reported: Usage => Usage,
        /// The tokens of attempts whose usage was missing or cut short.
        estimated: Usage => Usage,
        /// The cost of both.
        cost: Cost => Cost,
        /// The attempts of which a part is in that cost at the nearest price, for lack of its own.
        approximate_attempts: u64 => u64,
        /// The attempts that are not in that cost, for lack of a price.
        unpriced_attempts: u64 => u64,
        /// The sum of the costs that the provider itself stated, in its own currency.
        stated_cost: Cost => Cost,
        /// The answers that came from the cache or from another caller's call.
        reused: u64 => u64,
        /// What those would have cost.
        saved: Cost => Cost,
    }
}

pub(super) struct Totals {
    pub(super) prices: Prices,
    by_model: Keyed<Mutex<ModelSnapshot>>,
}

impl Totals {
    pub(super) fn new(prices: Prices) -> Self {
        Self { prices, by_model: Keyed::new(DEFAULT_KEYS) }
    }

    /// Adds an attempt, and returns its cost if it has a price. `stated` is the provider's own
    /// figure for that.
    pub(super) fn add_attempt(
        &self,
        names: ModelNames<'_>,
        bill: Bill<'_>,
        stated: Option<Cost>,
    ) -> Option<Priced> {
        let priced = self.prices.current().cost(names, bill);
        let name = names.model.or(bill.model).unwrap_or_default();
        let usage = &bill.usage;

        let totals = self.totals_of(name);
        let mut totals = totals.lock();
        let before = totals.cost;
        totals.attempts += 1;
        if usage.is_estimated() { &mut totals.estimated } else { &mut totals.reported }.add(usage);
        totals.cost += priced.unwrap_or_default().cost;
        totals.approximate_attempts += u64::from(priced.is_some_and(|it| it.is_approximate));
        totals.unpriced_attempts += u64::from(priced.is_none());
        totals.stated_cost += stated.unwrap_or_default();
        let nanos = totals.cost.nanos() - before.nanos();
        drop(totals);

        let model = telemetry::label(name, !usage.is_estimated());
        count_tokens(model, usage);
        match priced {
            Some(_) => telemetry::COST.add(&[("model", model)], nanos),
            None => telemetry::UNPRICED.add(&[("model", model)], 1),
        }
        priced
    }

    /// Adds a call that reported no usage, and that the provider may well bill for.
    pub(super) fn add_uncounted(&self, model: &str) {
        self.totals_of(model).lock().unpriced_attempts += 1;
        telemetry::UNPRICED.add(&[("model", telemetry::label(model, model.is_empty()))], 1);
    }

    /// Adds an answer that was not paid for again.
    pub(super) fn add_reuse(&self, names: ModelNames<'_>, bill: Bill<'_>, source: Source) {
        let cost = self.prices.current().cost(names, bill).map(|priced| priced.cost);
        let name = names.model.or(bill.model).unwrap_or_default();

        let totals = self.totals_of(name);
        let mut totals = totals.lock();
        let before = totals.saved;
        totals.reused += 1;
        totals.saved += cost.unwrap_or_default();
        let nanos = totals.saved.nanos() - before.nanos();
        drop(totals);

        if cost.is_some() {
            let labels = [("model", telemetry::label(name, true)), ("source", source.as_str())];
            telemetry::SAVED.add(&labels, nanos);
        }
    }

    pub(super) fn snapshot(&self) -> Vec<ModelSnapshot> {
        self.by_model.all(Time::ZERO).iter().map(|totals| totals.lock().clone()).collect()
    }

    fn totals_of(&self, model: &str) -> Arc<Mutex<ModelSnapshot>> {
        self.by_model.get(model, Time::default, |name| {
            Mutex::new(ModelSnapshot {
                name: name.into(),
                attempts: 0,
                reported: Usage::default(),
                estimated: Usage::default().into_estimate(),
                cost: Cost::ZERO,
                approximate_attempts: 0,
                unpriced_attempts: 0,
                stated_cost: Cost::ZERO,
                reused: 0,
                saved: Cost::ZERO,
            })
        })
    }
}

fn count_tokens(model: &'static str, usage: &Usage) {
    let basis = if usage.is_estimated() { "estimated" } else { "reported" };
    let count = |kind, tokens| {
        if tokens > 0 {
            telemetry::TOKENS.add(&[("model", model), ("kind", kind), ("basis", basis)], tokens);
        }
    };
    count("input", usage.input_tokens() - usage.cached_input_tokens());
    count("cached_input", usage.cached_input_tokens());
    count("output", usage.output_tokens());
}

/// Totals are never forgotten.
impl Idle for Mutex<ModelSnapshot> {
    fn idle_since(&self, _: Time) -> Option<Time> {
        None
    }
}
