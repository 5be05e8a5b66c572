//! Prices and costs, in exact integers.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign};
use std::sync::Arc;

use serde::{Deserialize, Serialize, Serializer};

use crate::provider::Usage;
use crate::support::setting::{Amount, ByModel};

const PICOS: u128 = 1_000_000_000_000;

/// An exact amount of money, in the currency of the [`Prices`].
///
/// It is displayed as a decimal with no rounding, and serialised as a number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Cost(u128);

impl Cost {
    /// Nothing.
    pub const ZERO: Self = Self(0);

    /// The exact amount, in trillionths.
    pub fn as_picos(self) -> u128 {
        self.0
    }

    /// The nearest floating-point number.
    pub fn as_f64(self) -> f64 {
        self.0 as f64 / PICOS as f64
    }

    /// Billionths, rounded up. Budgets count in these, so that their sums fit in 64 bits.
    pub(crate) fn nanos(self) -> u64 {
        self.0.div_ceil(1000).try_into().unwrap_or(u64::MAX)
    }

    pub(crate) fn from_nanos(nanos: u64) -> Self {
        Self(u128::from(nanos) * 1000)
    }
}

impl Add for Cost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl AddAssign for Cost {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sum for Cost {
    fn sum<I: Iterator<Item = Self>>(costs: I) -> Self {
        costs.fold(Self::ZERO, Add::add)
    }
}

impl fmt::Display for Cost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if f.precision().is_some() {
            return self.as_f64().fmt(f);
        }
        let exact = format!("{}.{:012}", self.0 / PICOS, self.0 % PICOS);
        f.pad_integral(true, "", exact.trim_end_matches('0').trim_end_matches('.'))
    }
}

impl Serialize for Cost {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_f64(self.as_f64())
    }
}

/// What a million tokens of one model cost. Six decimals count.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Price {
    input: Amount,
    cached_input: Option<Amount>,
    /// Left out for a model that has no output, such as one for embeddings.
    output: Option<Amount>,
}

impl Price {
    /// The prices of input and of output.
    ///
    /// # Panics
    ///
    /// If a price is negative, not a number, or above a billion.
    #[track_caller]
    pub fn new(input: f64, output: f64) -> Self {
        let output = Some(Amount::of("output", output));
        Self { input: Amount::of("input", input), cached_input: None, output }
    }

    /// The price of input that is read from the provider's prompt cache. The default is `input`.
    #[must_use]
    #[track_caller]
    pub fn cached_input(self, price: f64) -> Self {
        Self { cached_input: Some(Amount::of("cached_input", price)), ..self }
    }

    /// `None` if there is output, and no price for it.
    pub(crate) fn of(&self, usage: &Usage) -> Option<Cost> {
        let cost =
            |tokens: u64, price: Amount| Cost(u128::from(tokens) * (price.0 * 1e6).round() as u128);
        let output = self.output.or((usage.output_tokens() == 0).then_some(Amount(0.0)))?;
        let cached = usage.cached_input_tokens();
        Some(
            cost(usage.input_tokens() - cached, self.input)
                + cost(cached, self.cached_input.unwrap_or(self.input))
                + cost(usage.output_tokens(), output),
        )
    }
}

/// A [`Price`] for each model. None are built in, since they go stale.
///
/// ```
/// use tower_weir::{Price, Prices};
///
/// let prices = Prices::new()
///     .model("gpt-4.1", Price::new(2.0, 8.0).cached_input(0.5))
///     .model("text-embedding-3-*", Price::new(0.13, 0.0));
/// ```
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "ByModel<Price>")]
#[must_use]
pub struct Prices(Arc<ByModel<Price>>);

impl Prices {
    /// A table with no prices.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets a model's price. A name that ends in `*` stands for all that begin like it.
    pub fn model(mut self, name: impl Into<String>, price: Price) -> Self {
        Arc::make_mut(&mut self.0).0.insert(name.into(), price);
        self
    }

    /// The price of a route's `target`, if it has its own, and else that of the model.
    pub(crate) fn get(&self, target: Option<&str>, model: Option<&str>) -> Option<&Price> {
        target.and_then(|name| self.0.0.get(name)).or_else(|| self.0.get(model))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.0.is_empty()
    }
}

impl From<ByModel<Price>> for Prices {
    fn from(table: ByModel<Price>) -> Self {
        Self(Arc::new(table))
    }
}

/// What a call's attempts have cost so far.
#[derive(Clone, Copy, Default)]
pub(crate) enum Charges {
    #[default]
    Unmetered,
    Known(Cost),
    /// An attempt went to a model with no price.
    Unpriced,
}

impl Charges {
    pub(crate) fn add(&mut self, cost: Option<Cost>) {
        *self = match (*self, cost) {
            (Self::Unpriced, _) | (_, None) => Self::Unpriced,
            (before, Some(cost)) => Self::Known(before.cost().unwrap_or_default() + cost),
        };
    }

    pub(crate) fn cost(self) -> Option<Cost> {
        match self {
            Self::Known(cost) => Some(cost),
            Self::Unmetered | Self::Unpriced => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn costs_are_exact() {
        let cost = Price::new(2.0, 8.0).of(&Usage::new(10_000_000, 2_000_000)).unwrap();
        assert_eq!((cost.to_string(), cost.as_picos()), ("36".to_owned(), 36 * PICOS));
        let one_token = Price::new(0.1, 0.0).of(&Usage::new(1, 0)).unwrap();
        assert_eq!(std::iter::repeat_n(one_token, 3).sum::<Cost>().to_string(), "0.0000003");
        assert_eq!(format!("{cost:.2} {:>3}", Cost::ZERO), "36.00   0");
    }

    #[test]
    fn cached_input_has_its_own_price_or_else_the_full_one() {
        let usage = Usage::new(1_000_000, 0).with_cached_input_tokens(600_000);
        let price = Price::new(2.0, 8.0);
        assert_eq!(price.of(&usage).unwrap().to_string(), "2");
        assert_eq!(price.cached_input(0.5).of(&usage).unwrap().to_string(), "1.1");
    }

    #[test]
    fn output_without_a_price_is_not_free() {
        let price: Price = toml::from_str("input = 2").unwrap();
        assert_eq!(price.of(&Usage::new(500_000, 0)).unwrap().to_string(), "1");
        assert_eq!(price.of(&Usage::new(500_000, 1)), None);
    }
}
