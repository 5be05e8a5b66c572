//! Who a call goes to, and the state that layers keep for each.
//!
//! The limiter has a lane for each endpoint, which is a host and a model, and the breaker has a
//! circuit for each. A user's closure can divide calls in another way, as by tenant. [`Key`] names
//! the entry that a call belongs to, and [`Keyed`] keeps the entries within a bound, since callers
//! can invent any number of names.

mod key;
mod table;

pub(crate) use key::{EntryName, GLOBAL, Key, OVERFLOW, disguise};
pub(crate) use table::{DEFAULT_KEYS, DEFAULT_TENANTS, Idle, Keyed};
