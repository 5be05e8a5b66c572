//! Many customers on one provider account: their names, their shares, their plans and their money.

#[expect(dead_code, reason = "the tests of the layers use all of it")]
#[path = "../support.rs"]
mod support;

mod budgets;
mod crowding;
mod fleet;
mod load;
mod lookups;
mod many;
mod money;
mod names;
mod nested;
mod plans;
mod reload;
mod shares;
