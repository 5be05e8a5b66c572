//! What the simulator saw and charged.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use crate::Unit;
use crate::quota::Bill;

/// How much a simulator remembers. Each level includes those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum History {
    /// Only [`Stats`], so that memory stays flat.
    Totals,
    /// A [`Record`] of each call.
    Timeline,
    /// Each request, with its headers and body.
    #[default]
    Requests,
}

/// A number of tokens each way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tokens {
    /// Tokens of the prompt.
    pub input: u64,
    /// Tokens of the answer.
    pub output: u64,
}

impl Tokens {
    /// Input and output together.
    pub fn total(self) -> u64 {
        self.input + self.output
    }
}

impl std::ops::AddAssign for Tokens {
    fn add_assign(&mut self, other: Self) {
        self.input += other.input;
        self.output += other.output;
    }
}

/// How a call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It has not ended yet.
    Open,
    /// The whole answer was handed over.
    Succeeded,
    /// It got a 429, from a limit or from the script.
    Refused,
    /// The request was invalid, or the script failed it.
    Failed,
    /// The caller hung up first.
    Abandoned,
}

/// Totals since the start, without the unseen client.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Calls that arrived.
    pub calls: u64,
    /// Calls that ended as [`Outcome::Succeeded`].
    pub succeeded: u64,
    /// Calls that ended as [`Outcome::Refused`].
    pub refused: u64,
    /// Calls that ended as [`Outcome::Failed`].
    pub failed: u64,
    /// Calls that ended as [`Outcome::Abandoned`].
    pub abandoned: u64,
    /// Calls at work now. A stream is open until it is read to its end or dropped.
    pub open: u64,
    /// The most calls that were open at once.
    pub peak_open: u64,
    /// Calls that wait for a [slot](crate::Builder::slots) now.
    pub queued: u64,
    /// The most calls that waited for a slot at once.
    pub peak_queued: u64,
    /// Tokens charged to quotas. A call's output is added when it ends.
    pub charged: Tokens,
    /// The sum of the usage that responses stated.
    pub reported: Tokens,
    /// The input tokens of the calls that were admitted, cached or not.
    pub input: u64,
    /// Those of the input tokens that were found in the prompt cache.
    pub cached: u64,
}

/// One call, as the provider saw it.
#[derive(Clone, Debug)]
pub struct Record {
    /// The model asked for; empty if the request named none.
    pub model: Arc<str>,
    /// When it arrived, after the network delay.
    pub arrived: Duration,
    /// When it got a slot and was admitted, if it was.
    pub started: Option<Duration>,
    /// When it ended.
    pub ended: Option<Duration>,
    /// How it ended.
    pub outcome: Outcome,
    pub(crate) bill: Option<Bill>,
}

/// Every call so far, with times counted from the simulator's start.
#[derive(Clone, Debug, Default)]
pub struct Timeline {
    /// The calls in order of arrival, so that call `n` is at index `n - 1`.
    pub calls: Vec<Record>,
    pub(crate) unseen: Vec<Bill>,
}

impl Timeline {
    /// The calls that arrived within `span`.
    pub fn arrivals(&self, span: Range<Duration>) -> &[Record] {
        let index = |time| self.calls.partition_point(|call| call.arrived < time);
        self.calls.get(index(span.start)..index(span.end)).unwrap_or_default()
    }

    /// How many of the calls that arrived within `span` got a 429.
    pub fn refused(&self, span: Range<Duration>) -> u64 {
        self.arrivals(span).iter().filter(|call| call.outcome == Outcome::Refused).count() as u64
    }

    /// What was charged within `span` for calls that succeeded, then or later.
    pub fn used(&self, unit: Unit, span: Range<Duration>) -> u64 {
        let succeeded = self.calls.iter().filter(|call| call.outcome == Outcome::Succeeded);
        succeeded.filter_map(|call| call.bill.as_ref()).map(|bill| bill.within(unit, &span)).sum()
    }

    /// The time that calls held slots within `span`, added up. One that has not ended holds its
    /// slot to the end of the span.
    pub fn busy(&self, span: Range<Duration>) -> Duration {
        let held = |call: &Record| {
            let until = call.ended.map_or(span.end, |ended| ended.min(span.end));
            Some(until.saturating_sub(call.started?.max(span.start)))
        };
        self.calls.iter().filter_map(held).sum()
    }

    /// What was charged within `span` to the unseen client.
    pub fn unseen(&self, unit: Unit, span: Range<Duration>) -> u64 {
        self.unseen.iter().map(|bill| bill.within(unit, &span)).sum()
    }
}
