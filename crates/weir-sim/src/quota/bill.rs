//! What one call is charged, and when.

use std::ops::Range;
use std::time::Duration;

use super::{Charge, Unit};
use crate::{Builder, Tokens};

/// Output that is charged as it is generated goes in steps of this many tokens. Steps of one
/// would make a long run several times slower, to move each charge by a fraction of a second.
const STEP: u64 = 8;

/// What a call with no cap reserves under a burndown rate: the longest output of most Claude models.
const LONGEST_OUTPUT: u64 = 64_000;

/// What a call's charges and times follow from.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Demand {
    pub(crate) size: Tokens,
    /// The part of the input that is cached.
    pub(crate) cached: u64,
    pub(crate) cap: Option<u64>,
}

/// How a bill changed when its reservation was settled, in tokens of output.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Settlement {
    pub(crate) refund: u64,
    pub(crate) extra: u64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Bill {
    pub(crate) admitted: Duration,
    pub(crate) upfront: Tokens,
    /// Output that is charged after admission.
    pub(crate) later: u64,
    /// The length of the answer, whatever is charged for it.
    output: u64,
    step: u64,
    starts: Duration,
    per_token: Duration,
    ends: Duration,
}

impl Bill {
    pub(crate) fn new(settings: &Builder, now: Duration, demand: Demand) -> Self {
        let Demand { size, cached, cap } = demand;
        let (upfront, later, step) = match settings.charge {
            _ if settings.burndown.is_some() => (cap.unwrap_or(LONGEST_OUTPUT), 0, u64::MAX),
            Charge::OutputAtEnd => (0, size.output, u64::MAX),
            Charge::OutputAsGenerated => (0, size.output, STEP),
            Charge::InputOnly => (0, 0, u64::MAX),
            Charge::InputPlusCap => (cap.unwrap_or(size.output), 0, u64::MAX),
        };
        let uncached = size.input - cached;
        let starts = now + settings.first_token + settings.per_input_token * uncached as u32;
        let per_token = settings.per_token;
        let ends = starts + per_token * size.output as u32;
        let input = if settings.cached_input_is_free { uncached } else { size.input };
        let upfront = Tokens { input, output: upfront };
        Self { admitted: now, upfront, later, output: size.output, step, starts, per_token, ends }
    }

    /// When the answer's first `tokens` are ready.
    pub(crate) fn time_of(&self, tokens: u64) -> Duration {
        self.starts + self.per_token * tokens as u32
    }

    /// The time and size of the next charge, once `paid` tokens of output have been charged.
    pub(super) fn instalment(&self, paid: u64) -> Option<(Duration, u64)> {
        let amount = self.step.min(self.later - paid);
        (amount > 0).then(|| (self.time_of(paid + amount).min(self.ends), amount))
    }

    /// Stops generating, so that only what exists by `now` is owed.
    pub(crate) fn stop(&mut self, now: Duration) {
        if now < self.ends {
            let elapsed = now.saturating_sub(self.starts).as_nanos();
            let generated = elapsed.checked_div(self.per_token.as_nanos()).unwrap_or(0);
            self.later = self.later.min(generated as u64);
            self.output = self.output.min(generated as u64);
            self.ends = now;
        }
    }

    /// Replaces the reserved output by `rate` times the real one. What the reservation covers
    /// stays charged on arrival, and the rest is charged at the end.
    pub(crate) fn settle(&mut self, rate: u64) -> Settlement {
        let (reserved, owed) = (self.upfront.output, self.output * rate);
        self.upfront.output = reserved.min(owed);
        self.later = owed.saturating_sub(reserved);
        self.starts = self.ends;
        self.per_token = Duration::ZERO;
        Settlement { refund: reserved.saturating_sub(owed), extra: self.later }
    }

    pub(crate) fn within(&self, unit: Unit, span: &Range<Duration>) -> u64 {
        if self.admitted >= span.end || self.ends < span.start {
            return 0;
        }
        let mut sum = if span.contains(&self.admitted) { unit.of(1, self.upfront) } else { 0 };
        let mut paid = 0;
        while let Some((at, output)) = self.instalment(paid) {
            paid += output;
            if span.contains(&at) {
                sum += unit.of(0, Tokens { input: 0, output });
            }
        }
        sum
    }
}
