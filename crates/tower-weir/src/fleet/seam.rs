//! What `tower-weir-redis` is built on. It is no part of the public API, and changes without notice.

#![allow(missing_docs, reason = "a field is explained only where its name does not do so")]

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};

/// Milliseconds. A moment counts from the Unix epoch, on the store's clock.
pub type Millis = f64;

/// How long the store keeps what a member holds, unless the member speaks again.
pub const LEASE: Duration = Duration::from_secs(6);
/// A member that waits speaks at least this often, and an idle one looks at the store's health.
pub const TICK: Duration = Duration::from_secs(1);

/// A place where processes keep one count. `tower_weir_redis::RedisStore` is the only one.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot share limits and budgets",
    label = "expected a `tower_weir_redis::RedisStore`",
    note = "a `CacheStore` of your own goes to `CacheLayer::store`"
)]
pub trait FleetStore: Send + Sync + 'static {
    /// Does all of an exchange at once. After a failure, the phase must be [`Phase::Down`].
    fn exchange<'a>(&'a self, exchange: &'a Exchange) -> BoxFuture<'a, Option<Answer>>;

    fn health(&self) -> Health;

    /// The store's time, as well as that can be told without asking.
    fn now(&self) -> Millis;
}

#[derive(Clone, Copy, Debug)]
pub struct Health {
    pub phase: Phase,
    /// How often sharing has stopped.
    pub outages: u64,
    /// The size of the fleet, as last seen. At least 1.
    pub processes: u64,
    /// Calls are to be refused while the store is down.
    pub refuses: bool,
    /// The deadline of one exchange.
    pub timeout: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Sharing,
    Down,
    /// The store is back, but its counts are too low until every process has reported. A call
    /// must fit both them and the process's share.
    Resuming,
}

/// One call's weight on a counter, or a sum of them: booked at once, the variance of that, held in
/// full, the mean and the variance of the output, output a millisecond, that rate times the time
/// of admission, and the most output.
pub type Weight = [f64; 8];

/// A member's report, and its claims. The store grants the first so many.
#[derive(Debug, Default, Serialize)]
pub struct Exchange {
    /// One lane or budget of one process.
    pub member: String,
    /// A claim must fit them all.
    pub scopes: Vec<Scope>,
    pub claims: usize,
    /// The calls of this priority that wait, those claimed included. With any, the member keeps a
    /// place in line.
    pub backlog: usize,
    pub priority: u8,
    pub rule: Rule,
}

/// The terms on which a call fits a quota.
#[derive(Debug, Default, Serialize)]
pub struct Rule {
    pub transit: Millis,
    pub duration: Millis,
    pub input_safety: f64,
    pub output_safety: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Lane,
    Global,
    /// A claim passes if anything is left, and what a dead member held counts as spent.
    Budget,
}

#[derive(Debug, Serialize)]
pub struct Scope {
    pub kind: Kind,
    /// Any text. It must not be stored as it is.
    #[serde(skip)]
    pub name: Arc<str>,
    /// Counts this member's exchanges.
    pub number: u64,
    /// When the record that has this member's spending began.
    pub born: Option<Millis>,
    /// This member's calls in flight.
    pub calls: u64,
    pub max_calls: Option<u64>,
    pub paused_until: Option<Millis>,
    pub counters: Vec<Counter>,
}

#[derive(Debug, Serialize)]
pub struct Counter {
    pub id: String,
    /// `sliding`, `generated`, `bucket` or `period`.
    pub shape: &'static str,
    pub window: Millis,
    /// When this period ends, and the next.
    pub ends: [Millis; 2],
    /// What may be spent in each window.
    pub allowed: f64,
    /// What is open to these claims at once.
    pub size: f64,
    pub is_even: bool,
    /// A `generated` counter stands beside it.
    pub has_twin: bool,
    /// This member's calls in flight.
    pub held: Weight,
    /// The number of the exchange that first told of it, when it was spent, and how much.
    pub changes: Vec<(u64, Millis, i64)>,
    pub claims: Vec<Weight>,
    pub wants_outlook: bool,
}

#[derive(Debug, Deserialize)]
pub struct Answer {
    pub now: Millis,
    /// The scopes whose records are gone. If there are any, nothing was done.
    pub lost: Vec<usize>,
    pub granted: usize,
    /// Why the next claim was not granted.
    pub stop: Option<Stop>,
    pub scopes: Vec<Standing>,
}

#[derive(Debug, Deserialize)]
pub struct Stop {
    /// `None` if it depends on what other calls do.
    pub likely: Option<Millis>,
    pub earliest: Millis,
    pub scope: usize,
    /// `None` for a pause, or the cap on calls.
    pub counter: Option<usize>,
}

#[derive(Debug, Deserialize)]
pub struct Standing {
    pub born: Millis,
    pub paused_until: Millis,
    pub counters: Vec<Reading>,
}

#[derive(Debug, Deserialize)]
pub struct Reading {
    /// The most that has counted lately, before this exchange and after it.
    pub peaks: (f64, f64),
    pub used: f64,
    /// What the calls in flight are expected to add, and the part of it that is other members'.
    pub held: f64,
    pub held_by_others: f64,
    /// When the amounts in a sliding window were spent.
    pub outlook: Option<Vec<(Millis, f64)>>,
}
