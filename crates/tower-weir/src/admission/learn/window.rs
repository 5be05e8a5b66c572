//! Telling a quota's window from the times until its reset.
//!
//! A bucket is whole again after `window × used / limit`. A sliding or a fixed window is whole
//! again after at most one window. So each reading votes for the usual windows with which it would
//! fit a bucket, and if none wins, the longest reset that was seen is the window.

use std::time::Duration;

use crate::admission::limits::{DAY, MINUTE};
use crate::provider::QuotaReading;
use crate::support::clock::Time;

/// The windows that providers use, the likeliest first.
pub(super) const USUAL: [Duration; 5] =
    [MINUTE, DAY, Duration::from_secs(3600), Duration::from_secs(10), Duration::from_secs(1)];

/// No provider's quota takes longer than this to be whole again.
pub(super) const LONGEST_RESET: Duration = DAY.saturating_mul(2);

/// The votes are halved at this many, so that a change of plan shows in time.
const MAX_VOTES: u32 = 64;

#[derive(Debug)]
pub(super) struct WindowGuess {
    /// How many readings fit a bucket with each usual window, and how many there were.
    fits: [u32; USUAL.len()],
    votes: u32,
    longest_reset: Duration,
    /// When that was read.
    longest_at: Time,
    since: Time,
    /// Set while the window may be shorter than the guess: a reading from then on will tell.
    pub(super) unsure_until: Option<Time>,
}

impl WindowGuess {
    pub(super) fn new(now: Time) -> Self {
        Self {
            fits: [0; _],
            votes: 0,
            longest_reset: Duration::ZERO,
            longest_at: now,
            since: now,
            unsure_until: None,
        }
    }

    /// The best guess after this reading.
    pub(super) fn update(&mut self, reading: &QuotaReading, now: Time) -> Duration {
        if let Some(stated) = reading.window {
            return stated;
        }
        if let Some(reset) = reading.reset.filter(|reset| *reset <= LONGEST_RESET) {
            // A quota cannot be whole far sooner than was said, so that reading was wrong.
            if self.longest_reset > 2 * MINUTE
                && now + reset < self.longest_at + self.longest_reset / 2
            {
                self.longest_reset = MINUTE;
            }
            let longest = self.longest_reset;
            self.vote(reading, reset);
            if self.longest_reset > longest {
                self.longest_at = now;
            }
        }
        self.unsure_until = None;
        // It is a bucket with a usual window if four readings in five fit that.
        let is_bucket = |index: &usize| self.fits[*index] * 5 >= self.votes * 4;
        if let Some(window) = (0..USUAL.len()).find(is_bucket).map(|index| USUAL[index]) {
            // To take a minute for a day would shut the lane, so one chance fit is not enough.
            let is_sure = window <= MINUTE || self.longest_reset > 2 * MINUTE || self.votes >= 3;
            return if is_sure { window } else { MINUTE };
        }
        let seconds = self.longest_reset.as_secs_f64().ceil().max(1.0) as u64;
        // Long windows are whole minutes. A reset may be a few seconds over, from the clocks.
        if seconds >= 30 {
            return MINUTE * (seconds - 5).div_ceil(60) as u32;
        }
        // A short reset may only be the end of a fixed minute, until another window has followed.
        let window = Duration::from_secs(seconds);
        self.unsure_until = Some(self.since + 2 * window).filter(|&time| now < time);
        if self.unsure_until.is_some() { MINUTE } else { window }
    }

    fn vote(&mut self, reading: &QuotaReading, reset: Duration) {
        // An empty bucket may be in debt, and then takes longer than a window to fill.
        let Some(remaining) = reading.remaining.filter(|&remaining| remaining > 0) else {
            self.longest_reset = self.longest_reset.max(reset.min(MINUTE));
            return;
        };
        self.longest_reset = self.longest_reset.max(reset);
        if self.votes == MAX_VOTES {
            self.votes /= 2;
            self.fits = self.fits.map(|fits| fits.div_ceil(2));
        }
        self.votes += 1;
        let (used, reset) = ((reading.limit - remaining) as f64, reset.as_secs_f64());
        for (fits, window) in self.fits.iter_mut().zip(USUAL) {
            let each = window.as_secs_f64() / reading.limit as f64;
            // Both numbers are rounded, to a whole unit and to a millisecond.
            let least = 0.95 * (used - 1.0).max(used.min(1.0)) * each - 0.002;
            *fits += u32::from((least..1.05 * (used + 1.0) * each + 0.002).contains(&reset));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::provider::{Detail, Unit};

    /// Readings as the second when they came, what remained, and the reset in seconds.
    fn guess(limit: u64, readings: &[(u64, u64, f64)]) -> u64 {
        let mut guess = WindowGuess::new(Time::ZERO);
        let windows = readings.iter().map(|&(at, remaining, reset)| {
            let (remaining, reset) = (Some(remaining), Some(Duration::from_secs_f64(reset)));
            let reading = QuotaReading {
                unit: Unit::Tokens,
                limit,
                remaining,
                reset,
                window: None,
                detail: Detail::Exact,
            };
            guess.update(&reading, Time::from_secs(at))
        });
        windows.fold(0, |_, window| window.as_secs())
    }

    #[test]
    fn a_bucket_tells_a_minute_from_a_day() {
        assert_eq!(guess(5000, &[(0, 4999, 0.012)]), 60);
        assert_eq!(guess(200_000, &[(0, 195_882, 1.235)]), 60);
        assert_eq!(guess(10_000, &[(0, 9999, 8.64); 3]), 86_400);
        assert_eq!(guess(14_400, &[(0, 14_399, 6.0); 3]), 86_400);
    }

    #[test]
    fn a_sliding_minute_is_not_taken_for_a_longer_bucket() {
        assert_eq!(guess(60, &[(0, 59, 60.0)]), 60);
        assert_eq!(guess(600, &[(0, 599, 60.0)]), 60);
        assert_eq!(guess(60, &[(0, 59, 60.0), (0, 58, 60.0), (0, 57, 60.0)]), 60);
    }

    #[test]
    fn a_short_window_is_believed_only_once_it_has_recurred() {
        assert_eq!(guess(100, &[(0, 90, 2.0), (1, 80, 1.0)]), 60);
        assert_eq!(guess(100, &[(0, 90, 2.0), (1, 80, 1.0), (5, 30, 1.5)]), 2);
        assert_eq!(guess(100, &[(0, 90, 2.0), (1, 80, 1.0), (5, 30, 57.0)]), 60);
    }
}
