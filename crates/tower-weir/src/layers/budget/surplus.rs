//! Learning what a call costs beyond what its request shows.
//!
//! A request with a search tool may have 300 tokens and bring in 400,000. Nothing in it says so, and
//! so such a call holds an allowance on top of its forecast. The allowance begins at the cost of a
//! very large call, and comes down toward what such calls have really cost as more of them end.
//!
//! Holding too much only makes calls wait when a budget is nearly spent. Holding too little lets
//! them spend money that is not there. So the allowance errs on the high side.

use crate::provider::{Details, Usage};

/// After this many calls, the allowance rests on their costs alone.
const CALLS_TO_TRUST: u64 = 32;
/// The next call may cost this many times as much as the dearest so far.
const MARGIN: u64 = 2;
/// With each call, the dearest surplus so far fades by one part in this many. So one freak call is
/// mostly forgotten after a thousand others.
const FADING: u64 = 256;

/// A usage that a call with the provider's tools will hardly exceed. The tools' results are read
/// again at each step, so the input can be larger than a model's context. The largest that was
/// recorded had 401,468 tokens.
pub(super) fn very_large_usage() -> Usage {
    Usage::new(2_000_000, 100_000).with_details(Details { searches: 100, ..Details::default() })
}

/// What one kind of call to one model has cost beyond its forecast, in billionths.
#[derive(Default)]
pub(super) struct Surplus {
    calls: u64,
    dearest: u64,
}

impl Surplus {
    /// What to hold for the next call. `very_large` is the cost of [`very_large_usage`].
    pub(super) fn allowance(&self, very_large: u64) -> u64 {
        // One cheap call says little, since a model does not use its tools every time.
        let caution = if self.calls < CALLS_TO_TRUST { very_large / (self.calls + 1) } else { 0 };
        caution.max(self.dearest.saturating_mul(MARGIN))
    }

    /// The surplus of the dearest of the recent calls.
    pub(super) fn dearest(&self) -> u64 {
        self.dearest
    }

    /// Notes a call that has reported all of its usage.
    pub(super) fn learn(&mut self, surplus: u64) {
        self.calls = self.calls.saturating_add(1);
        self.dearest = surplus.max(self.dearest - self.dearest / FADING);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_allowance_comes_down_to_what_calls_have_cost_and_rises_at_once() {
        let mut surplus = Surplus::default();
        assert_eq!(surplus.allowance(1_000_000), 1_000_000);
        surplus.learn(1000);
        assert_eq!(surplus.allowance(1_000_000), 500_000);
        (1..CALLS_TO_TRUST).for_each(|_| surplus.learn(1000));
        assert_eq!(surplus.allowance(1_000_000), 2000);
        surplus.learn(5_000_000);
        assert_eq!(surplus.allowance(1_000_000), 10_000_000);
        (0..3000).for_each(|_| surplus.learn(1000));
        assert_eq!(surplus.allowance(1_000_000), 2000);
    }
}
