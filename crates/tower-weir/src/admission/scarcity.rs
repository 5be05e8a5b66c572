//! What a call costs the other tenants of its lane.
//!
//! Shares are counted in whatever is scarce, which is what last held a call back. So a tenant with
//! large prompts gets fewer calls where tokens are short, and as many where requests are. A cost is
//! the time in which the lane can give out that much, so costs in different units can be added.

use std::time::Duration;

use super::cause::Cause;
use super::limits::Quota;
use super::load::{Estimate, Spent};
use crate::provider::Unit;
use crate::wait::Costs;

/// While no limit is known, shares are of tokens, and a lane is taken to give this many in a second.
/// That is of the order of usual quotas, so the counts stay sensible once a limit is learned.
const USUAL_TOKEN_RATE: f64 = 10_000.0;
/// A call is expected to keep its slot for at least this long. Otherwise slots would seem free
/// until the first call had ended, and one tenant would get them all.
const SHORTEST_CALL: Duration = Duration::from_secs(1);

/// What calls wait for.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum Scarce {
    #[default]
    Unknown,
    Quota(Quota),
    /// One of this many places for calls in flight.
    Slots(u64),
}

impl Scarce {
    /// Notes what has held a call back. A pause and the like tell nothing.
    ///
    /// Another quota of the same kind changes nothing either. So a call to a group costs the same
    /// whether a large member takes it or a small one.
    pub(crate) fn follow(&mut self, cause: Cause) {
        *self = match (*self, cause) {
            (Self::Quota(old), Cause::Quota(new) | Cause::Held(new))
                if old.unit == new.unit && old.window == new.window =>
            {
                return;
            }
            (_, Cause::Quota(quota) | Cause::Held(quota)) => Self::Quota(quota),
            (
                Self::Unknown | Self::Quota(_),
                Cause::Concurrency(slots) | Cause::Capacity(slots),
            ) => Self::Slots(slots),
            _ => return,
        };
    }

    /// The cost in seconds of a call that uses this `amount` of a unit, and lasts this long.
    fn cost(self, amount: impl Fn(Unit) -> f64, duration: Duration) -> f64 {
        match self {
            Self::Unknown => (amount(Unit::Tokens) + amount(Unit::Requests)) / USUAL_TOKEN_RATE,
            Self::Quota(quota) => {
                amount(quota.unit) / quota.amount as f64 * quota.window.as_secs_f64()
            }
            Self::Slots(slots) => duration.as_secs_f64() / slots as f64,
        }
    }
}

/// What is scarce in one lane, and across all lanes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Scarcity {
    pub(super) own: Scarce,
    pub(super) common: Scarce,
}

impl Scarcity {
    pub(crate) fn expected_costs(self, call: &Estimate) -> Costs {
        self.costs(|unit| call.load(unit).total(), call.forecast.duration.max(SHORTEST_CALL))
    }

    /// The costs of a call that has ended after this long.
    pub(crate) fn real_costs(self, call: &Estimate, spent: Spent, took: Duration) -> Costs {
        let amount = |unit| {
            let charge = call.final_charge(spent, unit);
            charge.upfront as f64 + charge.output as f64
        };
        self.costs(amount, took)
    }

    fn costs(self, amount: impl Fn(Unit) -> f64 + Copy, duration: Duration) -> Costs {
        Costs { own: self.own.cost(amount, duration), common: self.common.cost(amount, duration) }
    }
}
