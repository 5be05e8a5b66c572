//! Sharing quotas and budgets between processes, through a store such as Redis.
//!
//! The store keeps a *record* for each lane, for the global limits and for each budget. A lane or a
//! budget of one process is a *member* of the fleet. Its calls wait in its own queue, as they would
//! with no store. For the first of them it makes an *exchange* (`protocol`): it reports what it has
//! spent and what its calls in flight hold, and *claims* room for the calls that wait. The store
//! applies the admission rule to the whole fleet's count, and grants as many claims as fit.
//!
//! | File | What it holds |
//! |---|---|
//! | `lane`, `budget` | what each kind of member asks, and what it does with the answer |
//! | `own_share` | this process's part of the limits, which applies while the store is down |
//! | `shared_quotas` | a lane's quotas in the store's terms |
//! | `shared_record`, `shared_counter` | what a member has spent, until the store has confirmed it |
//! | `membership`, `sync` | when a member speaks to the store, and the task that does so |
//! | `recheck` | the task that has idle members look whether the store still has their spending |
//! | `names` | the names of records |
//! | `memory` | a store in memory, for tests |
//!
//! Only `sync` and `recheck` wait or do I/O. The rest runs under its member's lock.

mod budget;
mod lane;
mod membership;
#[cfg(feature = "__memory-store")]
pub(crate) mod memory;
mod names;
mod own_share;
pub(crate) mod protocol;
mod recheck;
mod shared_counter;
mod shared_quotas;
mod shared_record;
mod sync;
mod time;

pub(crate) use budget::{BudgetDenial, FleetBudget};
pub(crate) use lane::{Asked, Claim, FleetLane, FleetLimiter, Receipt, Waiting};
pub(crate) use membership::store_is_down;
pub(crate) use names::{Fleet, LayerName, Store};
pub(crate) use sync::{Member, Step, SyncTask};
