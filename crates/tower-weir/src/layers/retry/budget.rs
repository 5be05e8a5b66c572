//! A bound on the retries of all calls together.
//!
//! Each call earns a part of a retry for its host and model, and each retry spends a whole one. So
//! in an outage the load rises by that part, and not fivefold. One caller whose calls always fail
//! could spend it all, which is why every caller also has a few retries of its own.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tower::retry::budget::{Budget as _, TpsBudget};

use crate::call::{Call, CallerId};
use crate::endpoint::{DEFAULT_KEYS, Idle, Keyed};
use crate::support::clock::{Clock, Time};
use crate::support::expiring::Expiring;
use crate::support::setting::Factor;

/// How long a call earns retries for. It is the longest that tower's budget allows.
const WINDOW: Duration = Duration::from_secs(60);
/// Retries a second that need not be earned, so that light traffic never runs short.
const FREE_RETRIES: u32 = 2;
/// Below this ratio, the integers in tower's budget would overflow.
const LEAST_RATIO: f64 = 0.001;
/// The retries in a window that no other caller can take away: all those of one call, by default.
const OWN_RETRIES: u32 = 4;

/// The retries that are left for one host and model.
pub(super) struct Budget(TpsBudget);

pub(super) struct Budgets {
    ratio: f32,
    /// For each host and model, so that one's outage leaves the others their retries.
    by_endpoint: Keyed<Budget>,
    /// How many retries each caller has asked for in its current window.
    by_caller: Mutex<Expiring<CallerId, u32>>,
    clock: Clock,
}

impl Budgets {
    pub(super) fn new(ratio: Factor) -> Self {
        Self {
            ratio: ratio.0.max(LEAST_RATIO) as f32,
            by_endpoint: Keyed::new(DEFAULT_KEYS),
            by_caller: Mutex::default(),
            clock: Clock::start(),
        }
    }

    /// Adds what `call` earns to the budget of its host and model, and returns that budget.
    pub(super) fn earn(&self, call: &Call) -> Arc<Budget> {
        let make = |_: &str| Budget(TpsBudget::new(WINDOW, FREE_RETRIES, self.ratio));
        let key = call.summary().host_and_model();
        let budget = self.by_endpoint.get(key, || self.clock.now(), make);
        budget.0.deposit();
        budget
    }

    /// Takes one retry for `call`. Returns false if there is none left.
    pub(super) fn spend(&self, budget: &Budget, call: &Call) -> bool {
        let now = self.clock.now();
        let mut by_caller = self.by_caller.lock();
        let asked = by_caller.get_or_insert(call.caller(), now + WINDOW, now, || 0);
        *asked = asked.saturating_add(1);
        budget.0.withdraw() || *asked <= OWN_RETRIES
    }
}

/// A budget does not tell when it was used, so it is forgotten only to make room.
impl Idle for Budget {
    fn idle_since(&self, now: Time) -> Option<Time> {
        Some(now)
    }
}
