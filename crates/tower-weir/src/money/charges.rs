//! The sum of the costs of one call's attempts.

use super::cost::Cost;
use super::list::Priced;

/// What a call's attempts have cost so far.
#[derive(Clone, Copy, Default)]
pub(crate) struct Charges {
    total: Total,
    is_approximate: bool,
    /// The sum of the costs that the provider stated, if it stated any.
    stated: Option<Cost>,
}

#[derive(Clone, Copy, Default)]
enum Total {
    /// No meter counts this call.
    #[default]
    Unmetered,
    Known(Cost),
    /// An attempt had no price, so the sum of the others would mislead.
    Unpriced,
}

impl Charges {
    /// Adds an attempt, which is `None` if it had no price.
    pub(crate) fn add(&mut self, attempt: Option<Priced>) {
        self.total = match (self.total, attempt) {
            (Total::Unpriced, _) | (_, None) => Total::Unpriced,
            (Total::Unmetered, Some(attempt)) => Total::Known(attempt.cost),
            (Total::Known(before), Some(attempt)) => Total::Known(before + attempt.cost),
        };
        self.is_approximate |= attempt.is_some_and(|attempt| attempt.is_approximate);
    }

    /// Adds what the provider says that an attempt cost.
    pub(crate) fn add_stated(&mut self, cost: Cost) {
        *self.stated.get_or_insert_default() += cost;
    }

    pub(crate) fn is_metered(&self) -> bool {
        !matches!(self.total, Total::Unmetered)
    }

    pub(crate) fn cost(self) -> Option<Cost> {
        match self.total {
            Total::Known(cost) => Some(cost),
            Total::Unmetered | Total::Unpriced => None,
        }
    }

    pub(crate) fn is_approximate(self) -> bool {
        self.is_approximate
    }

    pub(crate) fn stated(self) -> Option<Cost> {
        self.stated
    }
}
