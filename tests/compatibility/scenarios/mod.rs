//! A scenario for each kind of thing that is kept in Redis.
//!
//! A scenario's name is also that of its fixture. Its configuration and its first half must stay as
//! they were when the fixture was saved.

mod budgets;
mod cache;
mod limits;
