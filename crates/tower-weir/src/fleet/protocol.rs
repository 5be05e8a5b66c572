//! What a member and its store say to each other.
//!
//! `tower-weir-redis` is built on this. It is no part of the public API, and changes without notice.

#![allow(missing_docs, reason = "a field is explained only where its name does not do so")]

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};

/// Milliseconds. A moment counts from the Unix epoch, on the store's clock.
pub type Millis = f64;

/// How long the store keeps what a member holds, unless the member speaks again. A member renews
/// after a third of this, so one lost exchange does not free its slots.
pub const LEASE: Duration = Duration::from_secs(6);
/// A member that waits speaks at least this often, and an idle one looks at the store's health.
pub const TICK: Duration = Duration::from_secs(1);
/// How long the processes have to tell a store that has lost its records what they spent: a tick to
/// learn of the loss, one for their idle members to be started, and one to spare.
pub const RECOVERY: Duration = TICK.saturating_mul(3);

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

    /// The same for two stores that keep the same records.
    fn fleet_id(&self) -> u64;
}

#[derive(Clone, Copy, Debug)]
pub struct Health {
    pub phase: Phase,
    /// How often sharing has stopped.
    pub outages: u64,
    /// How often the store has been found to have lost all of its records.
    pub losses: u64,
    /// When it was last found so, or zero.
    pub lost_at: Millis,
    /// The size of the fleet, as last seen. At least 1.
    pub processes: u64,
    /// Calls are to be refused while the store is down.
    pub refuses: bool,
    /// The deadline of one exchange.
    pub timeout: Duration,
}

impl Health {
    /// Rises whenever the store may have forgotten something.
    pub fn upsets(&self) -> u64 {
        self.outages + self.losses
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Sharing,
    Down,
    /// The store is back, but its counts are too low until every process has reported. A call
    /// must fit both them and the process's share.
    Resuming,
}

/// One call's weight on a counter, or a sum of them. It is the `Load` of `admission`, with times on
/// the store's clock. Records keep it as a list, in the order of these fields.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[serde(into = "[f64; 8]")]
pub struct Weight {
    pub upfront: f64,
    pub upfront_variance: f64,
    pub fixed_hold: f64,
    pub output_mean: f64,
    pub output_variance: f64,
    /// For each millisecond.
    pub output_rate: f64,
    pub rate_times_start: f64,
    pub output_ceiling: f64,
}

impl From<Weight> for [f64; 8] {
    fn from(weight: Weight) -> Self {
        [
            weight.upfront,
            weight.upfront_variance,
            weight.fixed_hold,
            weight.output_mean,
            weight.output_variance,
            weight.output_rate,
            weight.rate_times_start,
            weight.output_ceiling,
        ]
    }
}

/// A member's reports, and its claims. The store grants the first so many.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Exchange {
    /// One lane or budget of one process.
    pub member: String,
    /// A claim must fit them all.
    pub reports: Vec<RecordReport>,
    /// How many calls ask to go. Each counter's report has their weights.
    pub claims: usize,
    /// The calls of this priority that wait, those claimed included. With any, the member keeps a
    /// place in the record's line.
    pub backlog: usize,
    pub priority: u8,
    pub terms: RuleTerms,
}

/// The figures that the admission rule needs, beside those of each counter.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct RuleTerms {
    /// How long a call may take to reach the provider.
    pub transit: Millis,
    /// How long a call tends to last.
    pub duration: Millis,
    pub input_safety: f64,
    pub output_safety: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum RecordKind {
    Lane,
    Global,
    /// A claim passes if anything is left, and what a dead member held counts as spent.
    Budget,
}

/// What a member tells the store of its part in one record.
#[derive(Clone, Debug, Serialize)]
pub struct RecordReport {
    pub kind: RecordKind,
    /// Any text. It must not be stored as it is.
    #[serde(skip)]
    pub name: Arc<str>,
    /// Counts this member's exchanges.
    pub number: u64,
    /// When the record that has this member's spending began. If the store's began at another
    /// time, that spending has been lost.
    pub born: Option<Millis>,
    /// This member's calls in flight.
    pub calls: u64,
    pub max_calls: Option<u64>,
    pub paused_until: Option<Millis>,
    pub counters: Vec<CounterReport>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum CounterKind {
    Sliding,
    /// A second sliding window, in which each output counts from when it was generated.
    Generated,
    Bucket,
    Period,
}

#[derive(Clone, Debug, Serialize)]
pub struct CounterReport {
    /// `UNIT:KIND:WINDOW`.
    pub id: String,
    pub kind: CounterKind,
    pub window: Millis,
    /// When this period ends, and the next, since the store may be in either.
    pub period_ends: Millis,
    pub next_period_ends: Millis,
    /// What may be spent in each window.
    pub allowed: f64,
    /// What is open to these claims at once.
    pub size: f64,
    /// Calls go out evenly, with no burst.
    pub is_even: bool,
    /// The index of the [`Generated`](CounterKind::Generated) counter of the same quota.
    pub as_generated: Option<usize>,
    /// This member's calls in flight.
    pub held: Weight,
    /// The count of a period that the member saw before an outage. A store that has restarted from
    /// an older snapshot raises its own to this.
    pub at_least: f64,
    pub changes: Vec<Change>,
    pub claims: Vec<Weight>,
    pub wants_history: bool,
}

/// Spending that the store has not confirmed. It is sent again until it has been.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Change {
    /// The exchange that first told of it, by which the store knows whether it has counted it.
    pub number: u64,
    pub at: Millis,
    /// Less than zero for a refund.
    pub amount: i64,
}

#[derive(Debug, Deserialize)]
pub struct Answer {
    pub now: Millis,
    /// The reports whose records are gone, by index. If there are any, nothing was done.
    pub lost: Vec<usize>,
    pub granted: usize,
    /// Why the next claim was not granted.
    pub denial: Option<ClaimDenial>,
    /// One for each report.
    pub records: Vec<RecordState>,
}

#[derive(Debug, Deserialize)]
pub struct ClaimDenial {
    /// `None` if it depends on what other calls do.
    pub likely: Option<Millis>,
    pub earliest: Millis,
    /// The index of the report.
    pub record: usize,
    /// The index of the counter. `None` for a pause, or the cap on calls.
    pub counter: Option<usize>,
}

#[derive(Debug, Deserialize)]
pub struct RecordState {
    pub born: Millis,
    pub paused_until: Millis,
    pub counters: Vec<CounterState>,
}

#[derive(Debug, Deserialize)]
pub struct CounterState {
    /// The most that has counted lately, before this exchange and after it.
    pub peak_before: f64,
    pub peak_after: f64,
    pub used: f64,
    /// What the calls in flight are expected to add, and the part of it that is other members'.
    pub held: f64,
    pub held_by_others: f64,
    /// When the amounts in a sliding window were spent, if that was asked for.
    pub history: Option<Vec<Slice>>,
}

/// The amounts that were spent close together, up to the time `at`.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
pub struct Slice {
    pub at: Millis,
    pub amount: f64,
}
