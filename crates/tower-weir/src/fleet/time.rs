//! Turning times on this process's clock into times on the store's, and back.

use std::time::Duration;

use super::protocol::{Millis, Weight};
use crate::admission::Load;
use crate::support::clock::Time;
use crate::support::setting::FOREVER;

pub(super) fn millis(duration: Duration) -> Millis {
    duration.as_secs_f64() * 1000.0
}

/// Zero for a negative time.
pub(super) fn duration(millis: Millis) -> Duration {
    Duration::try_from_secs_f64(millis.max(0.0) / 1000.0).unwrap_or(FOREVER)
}

/// The same moment on both clocks.
#[derive(Clone, Copy)]
pub(super) struct Now {
    pub(super) store: Millis,
    pub(super) local: Time,
}

impl Now {
    pub(super) fn to_store(self, time: Time) -> Millis {
        self.store + millis(time) - millis(self.local)
    }

    pub(super) fn to_local(self, time: Millis) -> Time {
        duration(millis(self.local) + time - self.store)
    }

    /// A load as the store counts it.
    pub(super) fn weight_of(self, load: Load) -> Weight {
        let output_rate = load.output_rate / 1000.0;
        Weight {
            upfront: load.upfront,
            upfront_variance: load.upfront_variance,
            fixed_hold: load.fixed_hold,
            output_mean: load.output_mean,
            output_variance: load.output_variance,
            output_rate,
            rate_times_start: load.rate_times_start + output_rate * self.to_store(Time::ZERO),
            output_ceiling: load.output_ceiling,
        }
    }
}
