//! The rule by which a call fits a quota.
//!
//! Reserving `max_tokens` for each call would waste most of a quota, since answers are far shorter
//! than their caps. So a call in flight holds only the mean output, and the rule adds one margin for
//! all calls together, which grows with the root of their number. A call fits when all of this holds:
//!
//! 1. Its input fits now, with a margin for the error of the estimates. That is checked twice,
//!    since some providers charge output at the end of a call and others as it is generated.
//! 2. The outputs to come fit the room that there will be half a call's duration from now, which is
//!    when they come on average.
//! 3. The calls that are running long, and so will be large, fit the room that there will be when
//!    they end.
//!
//! For a fleet, Redis must apply the rule, so `rule.lua` in `tower-weir-redis` has it a second time.
//! A test there runs both on the same histories. Change them together.

use std::time::Duration;

use super::limits::MINUTE;
use super::load::Load;
pub(crate) use super::load::OUTPUT_SAFETY;
use crate::support::clock::Time;
use crate::wait::ON_CHANGE;

/// Standard deviations of room for the error of the inputs. The provider checks an input at once,
/// so an excess is a refusal, and three make that about one call in a thousand at worst.
pub(crate) const INPUT_SAFETY: f64 = 3.0;
/// A long call is taken to end within this many mean durations.
const LONG_CALL: u32 = 3;

/// A count of spending that lapses with time.
pub(crate) trait Lapsing {
    /// From when on at most `level` counts, if nothing is added. Zero if that has long been so.
    fn falls_to(&self, level: u64) -> Time;
}

/// One quota, as the rule sees it.
pub(crate) struct QuotaView<'a, C> {
    /// What may be spent at once.
    pub(crate) size: f64,
    pub(crate) window: Duration,
    /// What has been spent, with each output counted from the end of its call.
    pub(crate) spent: &'a C,
    /// The same with each output counted from when it was generated.
    pub(crate) spent_as_generated: &'a C,
    /// The sum of the calls in flight, if there are any.
    pub(crate) in_flight: Option<Load>,
    /// When the last of them was admitted.
    pub(crate) last_booked: Time,
    /// Room that is left for other processes' calls, which are ahead of this one.
    pub(crate) ahead: f64,
}

/// The times that the rule depends on.
#[derive(Clone, Copy)]
pub(crate) struct Timing {
    pub(crate) now: Time,
    /// How long a call may take to reach the provider.
    pub(crate) transit: Duration,
    /// How long a call tends to last.
    pub(crate) duration: Duration,
}

/// When a call fits.
pub(crate) struct Fit {
    pub(crate) at: Time,
    /// The calls in flight hold the room, so it will fit much sooner if one of them ends.
    pub(crate) is_held: bool,
}

impl<C: Lapsing> QuotaView<'_, C> {
    /// When a call that weighs `call` fits.
    pub(crate) fn fit(&self, call: Load, timing: Timing) -> Fit {
        if let Some(at) = self.fit_beside(self.in_flight, call, timing) {
            return Fit { at, is_held: false };
        }
        // A stream may stay open for hours, and must not shut the lane for that long. So once the
        // calls in flight are long overdue, what they hold is ignored.
        let overdue = self.last_booked + self.window.max(MINUTE) + timing.duration * LONG_CALL;
        let alone = self.fit_beside(None, call, timing).unwrap_or(ON_CHANGE);
        Fit { at: alone.max(overdue), is_held: true }
    }

    /// The soonest that the call could fit, even if every call in flight were refunded in full.
    pub(crate) fn earliest(&self, call: Load, is_refundable: bool) -> Time {
        let refund = self.in_flight.filter(|_| is_refundable).map_or(0.0, |others| others.upfront);
        self.spent.falls_to(((self.size - call.upfront).max(0.0) + refund) as u64)
    }

    /// `None` if the call does not fit even an empty window, as long as the others are in flight.
    fn fit_beside(&self, in_flight: Option<Load>, call: Load, timing: Timing) -> Option<Time> {
        let Timing { now, transit, duration } = timing;
        let others = in_flight.unwrap_or_default();
        let all = others + call;
        // When the call's input, all fixed holds and `margin` fit beside what `spent` still counts.
        let room_for = |spent: &C, margin: f64| {
            let level = self.size - self.ahead - call.upfront - all.fixed_hold - margin;
            // A call that may not fit even an empty window has that window to itself.
            if level < 0.0 && (in_flight.is_some() || self.ahead > 0.0) {
                return None;
            }
            // What lapses for us now lapses for the provider one transit later.
            Some(match spent.falls_to(level as u64) {
                Time::ZERO => Time::ZERO,
                time => time + transit,
            })
        };

        // 1. The provider checks the call against all that it has charged when the call arrives.
        let input_error = INPUT_SAFETY * all.upfront_variance.sqrt();
        let generated = others.generated(now + transit, self.window);
        // Another call may end, and be charged, while this one is on its way.
        let one_output = call.output_mean + OUTPUT_SAFETY * call.output_variance.sqrt();
        let if_charged_at_end = room_for(self.spent, input_error + generated.min(one_output))?;
        let if_charged_as_generated = room_for(self.spent_as_generated, input_error + generated)?;

        // 2. Of calls that outlast the window, only one window's worth of output counts at a time.
        let outputs = all.output_mean + OUTPUT_SAFETY * all.output_variance.sqrt();
        let to_come = outputs * (self.window.as_secs_f64() / duration.as_secs_f64()).min(1.0);
        let usual_calls = room_for(self.spent, to_come)?.saturating_sub(duration / 2);

        // 3. The calls that last longest turn out the largest, and have the most time.
        let long_calls =
            room_for(self.spent, to_come + generated / 2.0)?.saturating_sub(duration * LONG_CALL);

        Some(if_charged_at_end.max(if_charged_as_generated).max(usual_calls).max(long_calls))
    }
}
