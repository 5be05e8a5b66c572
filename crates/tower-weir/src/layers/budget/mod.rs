//! Stopping at a limit on spending.
//!
//! Before an attempt goes, a `quote` prices the most that it is likely to use, and its `budget`
//! holds that much. While all that is left is held, calls stand in the budget's queue (`wait`). A
//! `reservation` then follows the response, and pays what the attempt really cost. With a store,
//! the budget is also a member of a fleet (`sharing`).
//!
//! The `owners` of the budgets are the keys of a closure, or else tenants, whose limits come from
//! their `plan`. A `table` keeps those of one period. In a budget that tenants share, `unsent` bounds
//! what each one's waiting calls hold.

#[expect(clippy::module_inception, reason = "the layer has many budgets, and this file is one")]
mod budget;
mod budgets;
mod layer;
mod owners;
mod plan;
mod quote;
mod quotes;
mod reservation;
mod settings;
mod sharing;
mod surplus;
mod table;
mod unsent;

pub use budget::BudgetSnapshot;
pub use layer::BudgetLayer;
pub(crate) use plan::PlanBudgets;
pub use plan::Spending;
pub(crate) use settings::Settings;
