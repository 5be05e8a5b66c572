//! One member's part in one of the store's counters.
//!
//! The member keeps all of its own spending for as long as that counts. So it can send again what
//! the store has not confirmed, and tell everything anew to a store that has lost its data.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::protocol::{Change, CounterKind, CounterReport, CounterState, Millis, Slice, Weight};
use super::time::{duration, millis};
use crate::admission::{Calendar, MAX_TRANSIT, Rise, Thresholds};
use crate::support::setting::Share;

/// Amounts within one of this many parts of a window are kept as one, as they are in the store.
const SLICES: f64 = 256.0;
/// How often in a window the times of the fleet's spending are fetched. They are only needed if the
/// store fails, and are the largest part of an answer.
const HISTORIES: f64 = 16.0;

/// How spending lapses in a counter.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Shape {
    Sliding(Duration),
    /// A second sliding window, in which each output counts from when it was generated.
    Generated(Duration),
    Bucket(Duration),
    Period(Calendar),
}

impl Shape {
    pub(super) fn kind(&self) -> CounterKind {
        match self {
            Self::Sliding(_) => CounterKind::Sliding,
            Self::Generated(_) => CounterKind::Generated,
            Self::Bucket(_) => CounterKind::Bucket,
            Self::Period(_) => CounterKind::Period,
        }
    }

    fn window(&self) -> Millis {
        match self {
            Self::Sliding(window) | Self::Generated(window) | Self::Bucket(window) => {
                millis(*window)
            }
            Self::Period(_) => 0.0,
        }
    }

    /// The name of a counter within its record. It is part of the stored format.
    fn id(&self, unit: &str) -> String {
        let kind = match self {
            Self::Sliding(_) => "sliding",
            Self::Generated(_) => "generated",
            Self::Bucket(_) => "bucket",
            Self::Period(_) => "period",
        };
        format!("{unit}:{kind}:{}", self.window().round())
    }
}

/// The whole fleet's count, as last seen.
#[derive(Clone, Debug, Default)]
pub(super) struct FleetCount {
    pub(super) at: Millis,
    pub(super) used: f64,
    pub(super) held: f64,
    pub(super) held_by_others: f64,
    /// When much of it was spent. This may be older than the rest.
    pub(super) history: Arc<[Slice]>,
}

/// What this member has spent within one slice of the window.
#[derive(Clone, Copy, Debug, Default)]
struct OwnSlice {
    last: Millis,
    amount: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct UnsentKey {
    /// The number of the exchange that first tells of the amount.
    exchange: u64,
    slice: u64,
}

#[derive(Debug)]
pub(super) struct SharedCounter {
    pub(super) id: String,
    pub(super) unit: &'static str,
    pub(super) shape: Shape,
    pub(super) fleet: FleetCount,
    history_at: Millis,
    /// All of ours that still counts, by the number of its slice.
    own: BTreeMap<u64, OwnSlice>,
    /// The part of that which the store has not confirmed.
    unsent: BTreeMap<UnsentKey, OwnSlice>,
    /// What was spent before this no longer counts.
    since: Millis,
    period_ends: Millis,
    next_period_ends: Millis,
    thresholds: Thresholds,
}

impl SharedCounter {
    pub(super) fn new(unit: &'static str, shape: Shape, alert_at: &[Share]) -> Self {
        Self {
            id: shape.id(unit),
            unit,
            shape,
            fleet: FleetCount::default(),
            history_at: 0.0,
            own: BTreeMap::new(),
            unsent: BTreeMap::new(),
            since: 0.0,
            period_ends: 0.0,
            next_period_ends: 0.0,
            thresholds: Thresholds::new(alert_at),
        }
    }

    /// Forgets what has lapsed.
    pub(super) fn advance(&mut self, now: Millis) {
        let Shape::Period(calendar) = &self.shape else {
            self.since = now - self.shape.window() - millis(MAX_TRANSIT);
            while self.own.first_key_value().is_some_and(|(_, slice)| slice.last < self.since) {
                self.own.pop_first();
            }
            return self.unsent.retain(|_, slice| slice.last >= self.since);
        };
        if self.period_ends <= now {
            let ends = calendar.end_of(Duration::from_millis(now as u64));
            self.since = self.period_ends;
            self.period_ends = millis(ends);
            self.next_period_ends = millis(calendar.end_of(ends));
            self.own.clear();
            self.unsent.clear();
            self.fleet = FleetCount::default();
        }
    }

    /// Notes an amount, or a correction of one. If an `exchange` is named, the store has yet to
    /// hear of it, and that one will be the first to tell.
    pub(super) fn add(&mut self, at: Millis, amount: i64, exchange: Option<u64>) {
        if amount == 0 || at < self.since {
            return;
        }
        let slice = match self.shape {
            Shape::Period(_) => 0,
            _ => (at / (self.shape.window() / SLICES)) as u64,
        };
        let add_to = |sum: &mut OwnSlice| {
            sum.last = sum.last.max(at);
            sum.amount = sum.amount.saturating_add(amount);
        };
        add_to(self.own.entry(slice).or_default());
        if let Some(exchange) = exchange {
            add_to(self.unsent.entry(UnsentKey { exchange, slice }).or_default());
        }
    }

    /// What this member has spent.
    pub(super) fn own(&self) -> f64 {
        self.own.values().map(|slice| slice.amount as f64).sum()
    }

    /// The part of that which is not in the fleet's count.
    pub(super) fn unsent(&self) -> f64 {
        self.unsent.values().map(|slice| slice.amount as f64).sum()
    }

    pub(super) fn has_spending(&self) -> bool {
        !self.own.is_empty()
    }

    pub(super) fn has_unsent(&self) -> bool {
        !self.unsent.is_empty()
    }

    /// When the count starts again, or else when all that is in it now has lapsed.
    pub(super) fn ends(&self, now: Millis) -> Millis {
        self.period_ends.max(now + self.shape.window())
    }

    /// The report, with no limit and no claims yet.
    pub(super) fn report(&self, now: Millis) -> CounterReport {
        let window = self.shape.window();
        let changes = self.unsent.iter().map(|(key, slice)| Change {
            number: key.exchange,
            at: slice.last,
            amount: slice.amount,
        });
        CounterReport {
            id: self.id.clone(),
            kind: self.shape.kind(),
            window,
            period_ends: self.period_ends,
            next_period_ends: self.next_period_ends,
            allowed: 0.0,
            size: f64::INFINITY,
            is_even: false,
            as_generated: None,
            held: Weight::default(),
            at_least: 0.0,
            changes: changes.collect(),
            claims: Vec::new(),
            wants_history: now > self.history_at + window / HISTORIES,
        }
    }

    /// The store has answered the exchange of this number.
    pub(super) fn confirm(&mut self, number: u64, state: &CounterState, now: Millis) {
        self.unsent.retain(|key, _| key.exchange > number);
        self.advance(now);
        // The answer is about a period that has ended here.
        if now < self.since {
            return;
        }
        if let Some(history) = &state.history {
            self.fleet.history = history.as_slice().into();
            self.history_at = now;
        }
        let CounterState { used, held, held_by_others, .. } = *state;
        self.fleet = FleetCount { at: now, used, held, held_by_others, ..self.fleet.clone() };
    }

    /// The store has lost everything, so the next `exchange` must tell all of it again.
    pub(super) fn resend_all(&mut self, exchange: u64) {
        if let Shape::Period(_) = self.shape {
            // Until the store answers, our part would count twice, and a budget would seem spent.
            self.fleet.used = (self.fleet.used - (self.own() - self.unsent())).max(0.0);
        }
        let all = self.own.iter().map(|(&slice, &sum)| (UnsentKey { exchange, slice }, sum));
        self.unsent = all.collect();
    }

    pub(super) fn rearm_alerts(&mut self) {
        self.thresholds.rearm();
    }

    /// The thresholds that this member's exchange has passed, so that one process warns of each.
    pub(super) fn passed(&mut self, state: &CounterState, limit: f64, now: Millis) -> Vec<f64> {
        let span = duration(now)..duration(self.ends(now));
        let rise = Rise { from: state.peak_before / limit, to: state.peak_after / limit };
        self.thresholds.passed(rise, span).collect()
    }
}
