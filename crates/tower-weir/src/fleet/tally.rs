//! One member's part in one shared counter.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::seam::{Counter, Millis, Reading};
use super::{duration, millis};
use crate::admission::{Alarm, Calendar, MAX_TRANSIT};
use crate::support::setting::Share;

/// Amounts within one of this many parts of a window are kept as one, as they are in the store.
const SLICES: f64 = 256.0;
/// How often in a window the times of the fleet's spending are fetched.
const OUTLOOKS: f64 = 16.0;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Shape {
    Sliding(Duration),
    /// A second sliding window, in which each output counts from when it was generated.
    Generated(Duration),
    Bucket(Duration),
    Period(Calendar),
}

impl Shape {
    fn parts(&self) -> (&'static str, Millis) {
        match self {
            Self::Sliding(window) => ("sliding", millis(*window)),
            Self::Generated(window) => ("generated", millis(*window)),
            Self::Bucket(window) => ("bucket", millis(*window)),
            Self::Period(_) => ("period", 0.0),
        }
    }
}

/// The whole fleet's count, as last seen.
#[derive(Clone, Debug, Default)]
pub(crate) struct View {
    pub(crate) at: Millis,
    pub(crate) used: f64,
    pub(crate) held: f64,
    pub(crate) held_by_others: f64,
    /// When much of it was spent. This may be older than the rest.
    pub(crate) outlook: Arc<[(Millis, f64)]>,
}

/// The latest time in a slice, and its sum.
type Slice = (Millis, i64);

#[derive(Debug)]
pub(crate) struct Tally {
    pub(super) id: String,
    pub(crate) unit: &'static str,
    pub(crate) shape: Shape,
    pub(crate) view: View,
    outlook_at: Millis,
    /// All of ours that still counts, to tell again if the store loses it.
    journal: BTreeMap<u64, Slice>,
    /// What the store has not confirmed, by the number of the exchange that first tells of it.
    unsent: BTreeMap<(u64, u64), Slice>,
    /// What was spent before this no longer counts.
    since: Millis,
    /// When a period ends, and the next.
    ends: [Millis; 2],
    alarm: Alarm,
}

impl Tally {
    pub(crate) fn new(unit: &'static str, shape: Shape, alert_at: &[Share]) -> Self {
        let (kind, window) = shape.parts();
        Self {
            id: format!("{unit}:{kind}:{}", window.round()),
            unit,
            shape,
            view: View::default(),
            outlook_at: 0.0,
            journal: BTreeMap::new(),
            unsent: BTreeMap::new(),
            since: 0.0,
            ends: [0.0; 2],
            alarm: Alarm::new(alert_at),
        }
    }

    /// Forgets what has lapsed.
    pub(crate) fn advance(&mut self, now: Millis) {
        let Shape::Period(calendar) = &self.shape else {
            self.since = now - self.shape.parts().1 - millis(MAX_TRANSIT);
            while self.journal.first_key_value().is_some_and(|(_, (at, _))| *at < self.since) {
                self.journal.pop_first();
            }
            return self.unsent.retain(|_, (at, _)| *at >= self.since);
        };
        if self.ends[0] <= now {
            let ends = calendar.end_of(Duration::from_millis(now as u64));
            (self.since, self.ends) = (self.ends[0], [ends, calendar.end_of(ends)].map(millis));
            (self.journal, self.unsent, self.view) = Default::default();
        }
    }

    /// Notes an amount, or a correction of one. With a `number`, the store has yet to hear of it.
    pub(super) fn add(&mut self, at: Millis, amount: i64, number: Option<u64>) {
        if amount == 0 || at < self.since {
            return;
        }
        let slice = match self.shape {
            Shape::Period(_) => 0,
            _ => (at / (self.shape.parts().1 / SLICES)) as u64,
        };
        let add = |sum: &mut Slice| *sum = (sum.0.max(at), sum.1.saturating_add(amount));
        add(self.journal.entry(slice).or_default());
        if let Some(number) = number {
            add(self.unsent.entry((number, slice)).or_default());
        }
    }

    /// What this member has spent.
    pub(crate) fn own(&self) -> f64 {
        self.journal.values().map(|&(_, amount)| amount as f64).sum()
    }

    /// The part of that which is not in the view.
    pub(crate) fn unsent(&self) -> f64 {
        self.unsent.values().map(|&(_, amount)| amount as f64).sum()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.journal.is_empty()
    }

    pub(super) fn has_news(&self) -> bool {
        !self.unsent.is_empty()
    }

    /// When the count starts again, or else when all that is in it now has lapsed.
    pub(crate) fn ends(&self, now: Millis) -> Millis {
        self.ends[0].max(now + self.shape.parts().1)
    }

    /// The report, with no limit and no claims yet.
    pub(super) fn report(&self, now: Millis) -> Counter {
        let (shape, window) = self.shape.parts();
        Counter {
            id: self.id.clone(),
            shape,
            window,
            ends: self.ends,
            allowed: 0.0,
            size: f64::INFINITY,
            is_even: false,
            has_twin: false,
            held: [0.0; _],
            changes: self.unsent.iter().map(|(&(number, _), &(at, n))| (number, at, n)).collect(),
            claims: Vec::new(),
            wants_outlook: now > self.outlook_at + window / OUTLOOKS,
        }
    }

    /// The store has answered the exchange of this number.
    pub(super) fn confirm(&mut self, number: u64, reading: &Reading, now: Millis) {
        self.unsent.retain(|&(first, _), _| first > number);
        self.advance(now);
        if now < self.since {
            return;
        }
        if let Some(outlook) = &reading.outlook {
            (self.view.outlook, self.outlook_at) = (outlook.as_slice().into(), now);
        }
        let Reading { used, held, held_by_others, .. } = *reading;
        self.view = View { at: now, used, held, held_by_others, ..self.view.clone() };
    }

    /// The store has lost everything.
    pub(super) fn retell(&mut self, number: u64) {
        self.unsent = self.journal.iter().map(|(&slice, &sum)| ((number, slice), sum)).collect();
    }

    /// The thresholds that this member's exchange has passed, so that one process warns of each.
    pub(crate) fn passed(&mut self, reading: &Reading, limit: f64, now: Millis) -> Vec<f64> {
        let span = duration(now)..duration(self.ends(now));
        let (before, after) = reading.peaks;
        self.alarm.passed((before / limit, after / limit), span).collect()
    }
}
