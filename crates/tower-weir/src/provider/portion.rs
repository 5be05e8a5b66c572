//! Sharing the usage of one merged call among the calls that it was made of.

use std::ops::Range;

use serde_json::Value;

use super::bill::Billing;
use super::usage::Usage;

/// A stretch of a whole. The shares of stretches that cover the whole add up exactly.
#[derive(Clone)]
pub(crate) struct Portion {
    stretch: Range<u64>,
    whole: u64,
}

impl Portion {
    /// The portion of a call that pays for nothing.
    pub(crate) const NONE: Self = Self { stretch: 0..0, whole: 1 };
    /// The portion of a call that pays for everything.
    pub(crate) const ALL: Self = Self { stretch: 0..1, whole: 1 };

    /// A portion for each weight. They are above zero.
    pub(crate) fn by_weight(weights: impl Iterator<Item = u64> + Clone) -> Vec<Self> {
        let whole = weights.clone().sum();
        let mut end = 0;
        let next = |weight| {
            end += weight;
            Self { stretch: end - weight..end, whole }
        };
        weights.map(next).collect()
    }

    pub(crate) fn of_usage(&self, usage: Usage) -> Usage {
        let cached = self.of(usage.cached_input_tokens());
        let share = Usage::new(self.of(usage.input_tokens()), self.of(usage.output_tokens()));
        let details = usage.details().map(|count| self.of(count));
        let share = share.with_cached_input_tokens(cached).with_details(details);
        if usage.is_estimated() { share.into_estimate() } else { share }
    }

    pub(crate) fn of_billing(&self, billing: &Billing) -> Billing {
        let mut share = billing.clone();
        share.stated_picos = billing.stated_picos.map(|cost| self.of(cost));
        share.passes.iter_mut().for_each(|pass| pass.usage = self.of_usage(pass.usage));
        share
    }

    /// Rounds the two ends of the stretch and not its length, so that no token is lost.
    fn of(&self, count: u64) -> u64 {
        let until = |point| u128::from(count) * u128::from(point) / u128::from(self.whole);
        (until(self.stretch.end) - until(self.stretch.start)) as u64
    }

    /// Takes this portion of every number, as providers add counts and costs of their own.
    pub(super) fn scale(&self, usage: &mut Value) {
        let fraction = (self.stretch.end - self.stretch.start) as f64 / self.whole as f64;
        if let Some(count) = usage.as_u64() {
            *usage = self.of(count).into();
        } else if let Some(cost) = usage.as_f64() {
            *usage = (cost * fraction).into();
        } else if let Some(fields) = usage.as_object_mut() {
            fields.values_mut().for_each(|value| self.scale(value));
        }
    }
}
