//! Calls and failures over a rolling window, in fixed memory.

use std::collections::VecDeque;
use std::time::Duration;

use crate::support::clock::Time;

/// Outcomes lapse together in this many parts of the window, so one counts for 95% of it at least.
const BUCKETS: u32 = 20;

#[derive(Default)]
pub(super) struct History {
    pub(super) calls: u64,
    pub(super) failures: u64,
    /// The failures since the last success.
    pub(super) streak: u64,
    buckets: VecDeque<Bucket>,
}

struct Bucket {
    start: Time,
    calls: u64,
    failures: u64,
}

impl History {
    pub(super) fn add(&mut self, is_failure: bool, window: Duration, now: Time) {
        self.advance(window, now);
        let failures = u64::from(is_failure);
        // All histories have the same buckets, so that one can be taken out of another.
        let past_start = now.as_nanos() % (window / BUCKETS).as_nanos().max(1);
        let start = now.saturating_sub(Duration::from_nanos(past_start as u64));
        match self.buckets.back_mut().filter(|last| start <= last.start) {
            Some(last) => {
                last.calls += 1;
                last.failures += failures;
            }
            None => self.buckets.push_back(Bucket { start, calls: 1, failures }),
        }
        self.calls += 1;
        self.failures += failures;
        self.streak = if is_failure { (self.streak + 1).min(self.failures) } else { 0 };
    }

    /// Takes out calls that were added both here and to `part`.
    pub(super) fn remove(&mut self, part: &Self) {
        for theirs in &part.buckets {
            if let Some(own) = self.buckets.iter_mut().find(|own| own.start == theirs.start) {
                let failures = theirs.failures.min(own.failures);
                let calls = theirs.calls.min(own.calls - own.failures + failures);
                own.calls -= calls;
                own.failures -= failures;
                self.calls -= calls;
                self.failures -= failures;
            }
        }
        self.streak = 0;
    }

    pub(super) fn advance(&mut self, window: Duration, now: Time) {
        while let Some(old) = self.buckets.pop_front_if(|first| first.start + window <= now) {
            self.calls -= old.calls;
            self.failures -= old.failures;
        }
    }
}
