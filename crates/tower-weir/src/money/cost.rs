//! An amount of money, as an integer, so that sums of many small costs lose nothing.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign};

use serde::{Serialize, Serializer};

/// The trillionths in one unit of the currency. With this unit, a price for a million tokens that
/// has six decimals gives a whole number for each token.
const PICOS: u128 = 1_000_000_000_000;

/// An exact amount of money, in the currency of the [`Prices`](crate::Prices).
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

    pub(crate) fn from_picos(picos: u128) -> Self {
        Self(picos)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cost_is_shown_with_all_of_its_digits_unless_a_precision_is_given() {
        assert_eq!(Cost(36 * PICOS).to_string(), "36");
        assert_eq!(std::iter::repeat_n(Cost(100_000), 3).sum::<Cost>().to_string(), "0.0000003");
        assert_eq!(format!("{:.2} {:>3}", Cost(36 * PICOS), Cost::ZERO), "36.00   0");
    }
}
