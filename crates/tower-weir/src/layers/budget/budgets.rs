//! All the budgets of one layer: which of them a call belongs to, and what it must hold there.

use std::sync::Arc;
use std::time::Duration;

use super::budget::{Budget, BudgetSnapshot, Hold, Need, STANDSTILL};
use super::quote::Quoter;
use super::reservation::Reservation;
use super::settings::Settings;
use crate::call::{Call, Refusal};
use crate::endpoint::{GLOBAL, Key, Keyed};
use crate::fleet::{Fleet, FleetBudget};
use crate::money::Prices;
use crate::support::clock::Clock;
use crate::support::setting::Wait;
use crate::support::telemetry::{self, Gauges, Publisher, Readings};
use crate::wait::{self, QueueGroup, WaitRules};

pub(super) struct Budgets {
    pub(super) settings: Arc<Settings>,
    pub(super) quoter: Quoter,
    budgets: Keyed<Budget>,
    queues: Arc<QueueGroup>,
    fleet: Option<Fleet>,
    clock: Clock,
    publisher: Publisher,
}

impl Budgets {
    pub(super) fn new(settings: Settings, prices: Prices) -> Self {
        let clock = Clock::start();
        let fleet = settings.store.clone().map(|store| {
            Fleet::new(store, &FleetBudget::class_of(&settings.per), settings.name.as_ref())
        });
        Self {
            budgets: Keyed::new(settings.max_budgets),
            quoter: Quoter::new(&settings, prices, clock),
            queues: QueueGroup::new(None, settings.max_queue_bytes, clock),
            settings: Arc::new(settings),
            fleet,
            clock,
            publisher: Publisher::default(),
        }
    }

    /// `None` for a call that costs nothing, which may go even if the budget is spent.
    pub(super) async fn reserve(&self, call: &Call) -> Result<Option<Reservation>, Refusal> {
        let Some(quote) = self.quoter.quote(call)? else { return Ok(None) };
        let hold = self.hold(call, quote.amount()).await?;
        Ok(Some(Reservation::new(hold, quote, call)))
    }

    /// Holds `amount`, once it is the call's turn and not all that is left is held.
    async fn hold(&self, call: &Call, amount: u64) -> Result<Hold, Refusal> {
        let gives_up_at = self.clock.now() + STANDSTILL.saturating_sub(call.waited);
        let rules = WaitRules { max_wait: self.settings.max_wait.map(Wait::get), ..<_>::default() };
        wait::acquire(&self.budget_of(call), call, Need { amount, gives_up_at }, rules).await
    }

    fn budget_of(&self, call: &Call) -> Arc<Budget> {
        let closure = self.settings.key.as_ref();
        let key = closure.map_or(Key::named(GLOBAL), |closure| Key::given_by(closure, call));
        let make = |name: &str| {
            let (settings, queues) = (self.settings.clone(), self.queues.clone());
            Budget::new(key.entry_name(name), settings, queues, self.fleet.as_ref())
        };
        self.budgets.get(key.name(), || self.clock.now(), make)
    }

    pub(super) fn snapshot(&self) -> Vec<BudgetSnapshot> {
        self.budgets.all(self.clock.now()).iter().map(|budget| budget.snapshot()).collect()
    }
}

impl Gauges for Budgets {
    fn publisher(&self) -> &Publisher {
        &self.publisher
    }

    fn publish(&self, readings: &mut Readings) -> bool {
        let fullest = self.snapshot().into_iter().max_by_key(|budget| budget.spent);
        let spent = fullest.as_ref().map(BudgetSnapshot::spent).unwrap_or_default();
        let share =
            if self.settings.nanos() == 0 { 1.0 } else { spent.as_f64() / self.settings.limit.0 };
        let kind = if self.settings.key.is_some() { "key" } else { "global" };
        let per = telemetry::label(&self.settings.per.to_string(), true);
        readings.set(&telemetry::BUDGET_USED, &[("kind", kind), ("per", per)], share);
        let resets_in = fullest.filter(|_| spent.as_picos() > 0).map(|it| it.resets_in_seconds);
        readings.expiry = resets_in.map(Duration::from_secs_f64);
        self.budgets.is_any_in_use()
    }
}
