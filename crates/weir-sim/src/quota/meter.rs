//! The three ways to count against one limit.

use std::collections::VecDeque;
use std::time::Duration;

use super::Algorithm;

#[derive(Debug)]
pub(super) struct Meter {
    limit: u64,
    window: Duration,
    now: Duration,
    count: Count,
}

#[derive(Debug)]
enum Count {
    /// What is missing from a full bucket, times the window in nanoseconds, so nothing is rounded.
    Bucket {
        missing: u128,
    },
    Sliding {
        charges: VecDeque<(Duration, u64)>,
        sum: u64,
    },
    Fixed {
        ends: Duration,
        sum: u64,
    },
}

impl Meter {
    /// `phase`, from 0 to 1, is how much of the first fixed window is already over.
    pub(super) fn new(algorithm: Algorithm, limit: u64, window: Duration, phase: f64) -> Self {
        let count = match algorithm {
            Algorithm::TokenBucket => Count::Bucket { missing: 0 },
            Algorithm::SlidingWindow => Count::Sliding { charges: VecDeque::new(), sum: 0 },
            Algorithm::FixedWindow => Count::Fixed { ends: window.mul_f64(1.0 - phase), sum: 0 },
        };
        Self { limit, window, now: Duration::ZERO, count }
    }

    pub(super) fn advance(&mut self, now: Duration) {
        let now = now.max(self.now);
        match &mut self.count {
            Count::Bucket { missing } => {
                let refill = (now - self.now).as_nanos() * u128::from(self.limit);
                *missing = missing.saturating_sub(refill);
            }
            Count::Sliding { charges, sum } => {
                while let Some((_, amount)) = charges.pop_front_if(|(ends, _)| *ends <= now) {
                    *sum -= amount;
                }
            }
            Count::Fixed { ends, sum } if *ends <= now => {
                let into_window = (now - *ends).as_nanos() % self.window.as_nanos();
                *ends = now + self.window - Duration::from_nanos_u128(into_window);
                *sum = 0;
            }
            Count::Fixed { .. } => {}
        }
        self.now = now;
    }

    /// Charges whether or not there is room.
    pub(super) fn charge(&mut self, amount: u64) {
        match &mut self.count {
            _ if amount == 0 => {}
            Count::Bucket { missing } => *missing += u128::from(amount) * self.window.as_nanos(),
            Count::Sliding { charges, sum } => {
                charges.push_back((self.now + self.window, amount));
                *sum += amount;
            }
            Count::Fixed { sum, .. } => *sum += amount,
        }
    }

    /// Takes back part of what was charged `at` an earlier time, if a window still counts it.
    pub(super) fn refund(&mut self, amount: u64, at: Duration) {
        let expires = at + self.window;
        match &mut self.count {
            Count::Bucket { missing } => {
                *missing = missing.saturating_sub(u128::from(amount) * self.window.as_nanos());
            }
            Count::Sliding { charges, sum } => {
                // Charges of the same moment expire together, so it matters not which one shrinks.
                let first = charges.partition_point(|(ends, _)| *ends < expires);
                let mut left = amount;
                for (ends, charge) in charges.range_mut(first..) {
                    if *ends > expires {
                        break;
                    }
                    let taken = left.min(*charge);
                    *charge -= taken;
                    *sum -= taken;
                    left -= taken;
                }
            }
            Count::Fixed { ends, sum } if expires >= *ends => *sum -= amount,
            Count::Fixed { .. } => {}
        }
    }

    pub(super) fn used(&self) -> u64 {
        match &self.count {
            Count::Bucket { missing } => missing.div_ceil(self.window.as_nanos()) as u64,
            Count::Sliding { sum, .. } | Count::Fixed { sum, .. } => *sum,
        }
    }

    /// How long until `amount` fits, if nothing more is charged. `None` if it never can.
    pub(super) fn wait_for(&self, amount: u64) -> Option<Duration> {
        let allowed = self.limit.checked_sub(amount)?;
        if self.used() <= allowed {
            return Some(Duration::ZERO);
        }
        Some(match &self.count {
            Count::Bucket { missing } => {
                let excess = missing - u128::from(allowed) * self.window.as_nanos();
                Duration::from_nanos_u128(excess.div_ceil(self.limit.into()))
            }
            // Every response asks when the window is empty, which needs no search.
            Count::Sliding { charges, .. } if allowed == 0 => charges.back()?.0 - self.now,
            Count::Sliding { charges, sum } => {
                let mut left = *sum;
                let (ends, _) = charges.iter().find(|(_, amount)| {
                    left -= amount;
                    left <= allowed
                })?;
                *ends - self.now
            }
            Count::Fixed { ends, .. } => *ends - self.now,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const fn secs(seconds: u64) -> Duration {
        Duration::from_secs(seconds)
    }

    #[test]
    fn a_bucket_pays_off_its_debt_and_never_overfills() {
        let mut meter = Meter::new(Algorithm::TokenBucket, 60, secs(60), 0.0);
        meter.charge(90);
        assert_eq!(meter.wait_for(10), Some(secs(40)));
        meter.advance(secs(40) - Duration::from_nanos(1));
        assert_eq!(meter.wait_for(10), Some(Duration::from_nanos(1)));
        meter.advance(secs(1000));
        meter.charge(60);
        assert_eq!(meter.wait_for(1), Some(secs(1)));
    }

    #[test]
    fn a_sliding_window_frees_each_charge_one_window_later() {
        let mut meter = Meter::new(Algorithm::SlidingWindow, 100, secs(60), 0.0);
        for at in [0, 10, 20] {
            meter.advance(secs(at));
            meter.charge(30);
        }
        let waits = [10, 11, 41, 100, 101].map(|amount| meter.wait_for(amount));
        assert_eq!(waits, [Some(secs(0)), Some(secs(40)), Some(secs(50)), Some(secs(60)), None]);
        meter.advance(secs(60));
        assert_eq!(meter.used(), 60);
    }

    #[test]
    fn a_fixed_window_keeps_its_phase_while_idle() {
        let mut meter = Meter::new(Algorithm::FixedWindow, 10, secs(60), 0.75);
        meter.charge(10);
        assert_eq!(meter.wait_for(1), Some(secs(15)));
        meter.advance(secs(620));
        assert_eq!(meter.used(), 0);
        meter.charge(10);
        assert_eq!(meter.wait_for(1), Some(secs(55)));
    }
}
