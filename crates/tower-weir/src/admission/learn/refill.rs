//! Telling from a quota's headers that it is a token bucket, and how fast that refills.
//!
//! A bucket is whole again after `window × used / limit`, so each reading gives a range in which its
//! window must lie. The quota is taken for a bucket once several readings agree on a window although
//! their resets differ. A sliding window always has the same reset, and a fixed window's gets
//! shorter as more is used, so neither passes for one.

use std::time::Duration;

use super::window::{LONGEST_RESET, USUAL};
use crate::provider::{Detail, QuotaReading, Unit};

/// Each reading that agrees adds one to the score, and it takes this much to show a bucket.
const SCORE_NEEDED: i32 = 4;
/// One that does not agree takes this much off, so that a few chance agreements count for nothing.
const PENALTY: i32 = 8;
/// The score stays within this of zero. One odd reading then changes nothing, and a few do.
const MOST_SCORE: i32 = 32;
/// Two resets differ once one is this many times the other, beyond their rounding.
const VARIETY: f64 = 1.25;
/// The window is known once the ends of its range are within this factor.
const PRECISION: f64 = 1.15;
/// A provider may work out the three numbers at slightly different moments.
const TOLERANCE: f64 = 0.01;

#[derive(Debug, Default)]
pub(super) struct RefillGuess {
    agreed: Option<Agreed>,
    score: i32,
}

/// What the readings that agree have in common, in seconds.
#[derive(Clone, Copy, Debug)]
struct Agreed {
    window: Range,
    /// One of their resets was at most this, and one at least that.
    shortest_reset: f64,
    longest_reset: f64,
}

#[derive(Clone, Copy, Debug)]
struct Range {
    least: f64,
    most: f64,
}

impl RefillGuess {
    /// Takes in the reading of a call that was accepted `age` ago.
    pub(super) fn update(&mut self, reading: &QuotaReading, age: Duration) {
        let Some(new) = Agreed::of(reading, age) else { return };
        let is_agreed = |it: &Agreed| it.window.least <= it.window.most;
        match Some(self.agreed.map_or(new, |old| old.and(new))).filter(is_agreed) {
            Some(agreed) => {
                self.agreed = Some(agreed);
                self.score = (self.score + 1).min(MOST_SCORE);
            }
            None => {
                self.score = (self.score - PENALTY).max(-MOST_SCORE);
                self.agreed.take_if(|_| self.score < SCORE_NEEDED);
            }
        }
    }

    /// The time in which the bucket refills, if the readings show one.
    pub(super) fn window(&self) -> Option<Duration> {
        let agreed = self.agreed.filter(|_| self.score >= SCORE_NEEDED)?;
        let Range { least, most } = agreed.window;
        if agreed.longest_reset < VARIETY * agreed.shortest_reset || most > PRECISION * least {
            return None;
        }
        // Providers choose round numbers. Of the others the longest is the safe one.
        let round = USUAL.iter().map(Duration::as_secs_f64).chain([most.floor()]);
        let seconds = round.into_iter().find(|it| (least..=most).contains(it));
        let window = Duration::try_from_secs_f64(seconds.unwrap_or((most * 100.0).ceil() / 100.0));
        window.ok().filter(|&window| window <= LONGEST_RESET)
    }
}

impl Agreed {
    /// `None` for a bucket that is empty, since it may be in debt by any amount.
    fn of(reading: &QuotaReading, age: Duration) -> Option<Self> {
        let used = (reading.limit - reading.remaining.filter(|&left| left > 0)?) as f64;
        let reset = reading.reset?.as_secs_f64();
        let (rounding, reset) = match reading.detail {
            // The date that the reset is measured from is that of the response, which may be late.
            Detail::Rounded => (
                if reading.unit == Unit::Requests { 1.0 } else { 501.0 },
                Range { least: reset - 1.0, most: reset + 1.0 + age.as_secs_f64() },
            ),
            _ => (1.0, Range { least: reset - 0.002, most: reset + 0.002 }),
        };
        let limit = reading.limit as f64;
        let mut window = Range {
            least: (1.0 - TOLERANCE) * reset.least.max(0.0) * limit / (used + rounding),
            most: (1.0 + TOLERANCE) * reset.most * limit / (used - rounding).max(0.0),
        };
        if let Some(stated) = reading.window.map(|it| it.as_secs_f64()) {
            window = window.and(Range { least: stated, most: stated });
        }
        Some(Self { window, shortest_reset: reset.most, longest_reset: reset.least })
    }

    fn and(self, other: Self) -> Self {
        Self {
            window: self.window.and(other.window),
            shortest_reset: self.shortest_reset.min(other.shortest_reset),
            longest_reset: self.longest_reset.max(other.longest_reset),
        }
    }
}

impl Range {
    fn and(self, other: Self) -> Self {
        Self { least: self.least.max(other.least), most: self.most.min(other.most) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Readings of a limit of 1,000, as what is used and the reset in seconds.
    fn window(readings: impl IntoIterator<Item = (u64, f64)>) -> Option<f64> {
        let mut guess = RefillGuess::default();
        for (used, reset) in readings {
            let reading = QuotaReading {
                unit: Unit::Tokens,
                limit: 1000,
                remaining: Some(1000 - used),
                reset: Some(Duration::from_secs_f64(reset)),
                window: None,
                detail: Detail::Exact,
            };
            guess.update(&reading, Duration::ZERO);
        }
        guess.window().map(|window| window.as_secs_f64())
    }

    fn bucket(seconds: f64, count: u64) -> impl Iterator<Item = (u64, f64)> {
        (1..=count).map(move |n| (n * 20, seconds * n as f64 / 50.0))
    }

    #[test]
    fn a_bucket_of_any_window_is_told_after_four_readings() {
        assert_eq!(window(bucket(60.0, 3)), None);
        for seconds in [1.0, 3.0, 45.0, 60.0, 86_400.0] {
            assert_eq!(window(bucket(seconds, 40)), Some(seconds));
        }
        assert_eq!(window(bucket(60.0, 4)), Some(60.0));
        assert_eq!(window(bucket(2.5, 40)), Some(2.54));
    }

    #[test]
    fn windows_do_not_pass_for_buckets() {
        assert_eq!(window((1..50).map(|n| (n * 20, 60.0))), None);
        assert_eq!(window([(990, 60.0); 50]), None);
        assert_eq!(window([(1, 60.0); 50]), None);
        assert_eq!(window((1..50).map(|n| (n * 20, 60.0 - n as f64))), None);
    }

    #[test]
    fn one_odd_reading_changes_nothing_and_a_few_do() {
        assert_eq!(window(bucket(60.0, 40).chain([(10, 60.0)])), Some(60.0));
        assert_eq!(window(bucket(60.0, 40).chain([(10, 60.0); 4])), None);
    }
}
