//! What somebody else spends of a quota, as the readings of its headers show.

use std::time::Duration;

use crate::support::clock::Time;

/// Answers come out of order, so what others spend is taken at its peak over the last two spans,
/// of which the lifetime of such news has this many.
const SPANS: u32 = 12;
/// Fewer readings than this may be wrong ones.
const READINGS_NEEDED: u32 = 3;

#[derive(Debug, Default)]
pub(super) struct Others {
    /// The most that they had spent in this span, and in the one before.
    peak: f64,
    last_peak: f64,
    span_ends: Time,
    /// How many readings have shown them since they were last gone.
    readings: u32,
}

impl Others {
    /// A reading has shown that they had spent this much. Such news holds for `lifetime`.
    pub(super) fn note(&mut self, spent: f64, lifetime: Duration, now: Time) {
        if spent > 0.0 {
            self.readings = self.readings.saturating_add(1);
        } else if self.is_doubtful() {
            *self = Self::default();
        }
        if self.span_ends <= now {
            let span = lifetime / SPANS;
            self.last_peak = if now < self.span_ends + span { self.peak } else { 0.0 };
            self.peak = 0.0;
            self.span_ends = now + span;
        }
        self.peak = self.peak.max(spent);
        if self.spent() == 0.0 {
            self.readings = 0;
        }
    }

    /// A refusal has borne the readings out.
    pub(super) fn confirm(&mut self) {
        self.readings = self.readings.max(READINGS_NEEDED);
    }

    /// What they have lately spent in a window.
    pub(super) fn spent(&self) -> f64 {
        self.peak.max(self.last_peak)
    }

    /// True if only one or two readings have shown them.
    pub(super) fn is_doubtful(&self) -> bool {
        (1..READINGS_NEEDED).contains(&self.readings)
    }
}
