//! What one call is charged, and when.

use std::ops::Range;
use std::time::Duration;

use super::{Charge, Unit};
use crate::{Builder, Tokens};

/// Output that is charged as it is generated goes in steps of this many tokens. Steps of one
/// would make a long run several times slower, to move each charge by a fraction of a second.
const STEP: u64 = 8;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Bill {
    pub(crate) admitted: Duration,
    pub(crate) upfront: Tokens,
    /// Output that is charged after admission.
    pub(crate) later: u64,
    step: u64,
    starts: Duration,
    per_token: Duration,
    ends: Duration,
}

impl Bill {
    pub(crate) fn new(settings: &Builder, now: Duration, size: Tokens, cap: Option<u64>) -> Self {
        let (upfront, later, step) = match settings.charge {
            Charge::OutputAtEnd => (0, size.output, u64::MAX),
            Charge::OutputAsGenerated => (0, size.output, STEP),
            Charge::InputOnly => (0, 0, u64::MAX),
            Charge::InputPlusCap => (cap.unwrap_or(size.output), 0, u64::MAX),
        };
        let starts = now + settings.first_token;
        let per_token = settings.per_token;
        let ends = starts + per_token * size.output as u32;
        let upfront = Tokens { input: size.input, output: upfront };
        Self { admitted: now, upfront, later, step, starts, per_token, ends }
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
            self.ends = now;
        }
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
