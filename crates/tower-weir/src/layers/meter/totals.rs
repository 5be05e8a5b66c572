//! The totals of each model.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::call::Source;
use crate::endpoint::{DEFAULT_KEYS, Idle, Keyed};
use crate::money::{Cost, Prices};
use crate::provider::Usage;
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
        /// The attempts that are not in that cost, for lack of a price.
        unpriced_attempts: u64 => u64,
        /// The answers that came from the cache or from another caller's call.
        reused: u64 => u64,
        /// What those would have cost.
        saved: Cost => Cost,
    }
}

/// The name of the route's target, the model that was asked for, and the one that the response named.
type Models<'a> = [Option<&'a str>; 3];

pub(super) struct Books {
    pub(super) prices: Prices,
    totals: Keyed<Mutex<ModelSnapshot>>,
}

impl Books {
    pub(super) fn new(prices: Prices) -> Self {
        Self { prices, totals: Keyed::new(DEFAULT_KEYS) }
    }

    /// Books an attempt, and returns its cost if it has a price.
    pub(super) fn pay(&self, models: Models<'_>, usage: &Usage) -> Option<Cost> {
        let (name, cost) = self.price(models, usage);
        let totals = self.totals_of(name);
        let mut totals = totals.lock();
        let before = totals.cost;
        totals.attempts += 1;
        if usage.is_estimated() { &mut totals.estimated } else { &mut totals.reported }.add(usage);
        totals.cost += cost.unwrap_or_default();
        totals.unpriced_attempts += u64::from(cost.is_none());
        // Rounding the total, and not each cost, keeps the metric true to it.
        let nanos = totals.cost.nanos() - before.nanos();
        drop(totals);

        let model = ("model", telemetry::label(name, !usage.is_estimated()));
        let basis = ("basis", if usage.is_estimated() { "estimated" } else { "reported" });
        let kinds = [
            ("input", usage.input_tokens() - usage.cached_input_tokens()),
            ("cached_input", usage.cached_input_tokens()),
            ("output", usage.output_tokens()),
        ];
        for (kind, tokens) in kinds.into_iter().filter(|&(_, tokens)| tokens > 0) {
            telemetry::TOKENS.add(&[model, ("kind", kind), basis], tokens);
        }
        match cost {
            Some(_) => telemetry::COST.add(&[model], nanos),
            None => telemetry::UNPRICED.add(&[model], 1),
        }
        cost
    }

    /// Books a call to an API that the layers cannot read, which the provider may well bill for.
    pub(super) fn pay_unread(&self) {
        self.totals_of("").lock().unpriced_attempts += 1;
        telemetry::UNPRICED.add(&[("model", telemetry::label("", true))], 1);
    }

    /// Books an answer that was not paid for again.
    pub(super) fn save(&self, models: Models<'_>, usage: &Usage, source: Source) {
        let (name, cost) = self.price(models, usage);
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
        self.totals.all(Time::ZERO).iter().map(|totals| totals.lock().clone()).collect()
    }

    fn price<'a>(
        &self,
        [target, asked, answered]: Models<'a>,
        usage: &Usage,
    ) -> (&'a str, Option<Cost>) {
        let price = self.prices.get(target, asked).or_else(|| self.prices.get(None, answered));
        let is_free = usage.input_tokens() + usage.output_tokens() == 0;
        let cost = price.and_then(|price| price.of(usage)).or(is_free.then_some(Cost::ZERO));
        (asked.or(answered).unwrap_or_default(), cost)
    }

    fn totals_of(&self, model: &str) -> Arc<Mutex<ModelSnapshot>> {
        self.totals.get(model, Time::default, |name| {
            Mutex::new(ModelSnapshot {
                name: name.into(),
                attempts: 0,
                reported: Usage::default(),
                estimated: Usage::default().into_estimate(),
                cost: Cost::ZERO,
                unpriced_attempts: 0,
                reused: 0,
                saved: Cost::ZERO,
            })
        })
    }
}

/// Totals are never forgotten.
impl Idle for Mutex<ModelSnapshot> {
    fn idle_since(&self, _: Time) -> Option<Time> {
        None
    }
}
