//! All the budgets of one layer, and the prices by which a call pays them.

use std::sync::Arc;

use super::budget::BudgetSnapshot;
use super::owners::{KeyedBudgets, Owners};
use super::plan::PlanBudgets;
use super::quote::Quoter;
use super::quotes::Quotes;
use super::reservation::Reservation;
use super::settings::Settings;
use crate::admission::Balance;
use crate::call::{Call, Refusal};
use crate::money::Prices;
use crate::support::clock::Clock;
use crate::support::successor::Successor;
use crate::support::telemetry::{self, Gauges, Publisher, Readings};

pub(super) struct Budgets {
    pub(super) settings: Arc<Settings>,
    pub(super) quoter: Quoter,
    owners: Owners,
    publisher: Publisher,
    pub(super) successor: Successor<Arc<Self>>,
}

impl Budgets {
    pub(super) fn new(settings: Settings, prices: Prices) -> Self {
        let settings = Arc::new(settings);
        Self::of(Owners::Keys(Box::new(KeyedBudgets::new(settings.clone()))), settings, prices)
    }

    pub(super) fn of_plans(plans: Arc<PlanBudgets>, prices: Prices) -> Self {
        Self::of(Owners::Tenants(plans.clone()), plans.settings.clone(), prices)
    }

    fn of(owners: Owners, settings: Arc<Settings>, prices: Prices) -> Self {
        let quoter = Quoter::new(&settings, prices, Clock::start());
        Self {
            settings,
            quoter,
            owners,
            publisher: Publisher::default(),
            successor: Successor::new(),
        }
    }

    /// `None` for a call that costs nothing, which may go even if the budget is spent.
    pub(super) async fn reserve(&self, call: &Call) -> Result<Option<Reservation>, Refusal> {
        let has_limit = self.owners.has_limit_for(call);
        if !has_limit && self.quoter.prices.is_empty() {
            return Ok(None);
        }
        let Some(quotes) = Quotes::of(call, &self.quoter, has_limit)? else { return Ok(None) };
        let holds = self.owners.hold(call, quotes.amount()).await?;
        Ok(Some(Reservation::new(holds, quotes, call)))
    }

    /// The budgets of a layer that a user has made, which are never those of plans.
    pub(super) fn keyed(&self) -> &KeyedBudgets {
        match &self.successor.get().map_or(self, |successor| successor).owners {
            Owners::Keys(keyed) => keyed,
            Owners::Tenants(_) => unreachable!("the layer for plans is not given out"),
        }
    }

    pub(super) fn snapshot(&self) -> Vec<BudgetSnapshot> {
        let table = &self.keyed().table;
        table.budgets.all(table.queues.clock.now()).iter().map(|budget| budget.snapshot()).collect()
    }
}

impl Gauges for Budgets {
    fn publisher(&self) -> &Publisher {
        &self.publisher
    }

    fn publish(&self, readings: &mut Readings) -> bool {
        // Some tenant has always spent its plan, so a gauge for the fullest would tell nothing.
        let Owners::Keys(keyed) = &self.owners else { return false };
        let (mut share, mut resets_in) = (if keyed.limit() == 0 { 1.0 } else { 0.0 }, None);
        keyed.table.budgets.for_each(|budget| {
            let balance @ Balance { spent, limit, .. } = budget.balance();
            if spent > 0 && limit > 0 {
                share = f64::max(share, spent as f64 / limit as f64);
                resets_in = Some(balance.resets_in);
            }
        });
        let kind = if self.settings.key.is_some() { "key" } else { "global" };
        let per = telemetry::label(&self.settings.per.to_string(), true);
        readings.set(&telemetry::BUDGET_USED, &[("kind", kind), ("per", per)], share);
        readings.expiry = resets_in;
        keyed.table.budgets.is_any_in_use()
    }
}
