//! Which failures are tried again, and after how long.
//!
//! A failure is tried again if it is the endpoint's, or a throttle. The wait is the provider's hint
//! plus a random part of a span that doubles with each attempt, so that calls which failed together
//! do not come back together.

use std::time::Duration;

use super::settings::Settings;
use crate::call::{RefusalKind, Reply};
use crate::provider::{Advice, Fault, Owner, Verdict};

/// A failure that another attempt could cure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Failure {
    pub(super) cause: Cause,
    /// The provider surely did nothing with the request.
    is_unprocessed: bool,
    /// The least time to wait, by the provider.
    hint: Option<Duration>,
    /// The request itself may be the cause. One more attempt tells that from chance.
    may_be_own: bool,
}

/// Why an attempt is repeated, as logs and metrics name it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cause {
    Throttled,
    Failed,
    Timeout,
    Transport,
}

impl Cause {
    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::Throttled => "throttled",
            Self::Failed => "failed",
            Self::Timeout => "timeout",
            Self::Transport => "transport",
        }
    }
}

impl Failure {
    /// An error of the inner service, whose `fault` the wire has decided.
    pub(super) fn transport(is_sent: bool, fault: Fault) -> Self {
        let may_be_own = fault.owner == Owner::Call;
        Self { cause: Cause::Transport, is_unprocessed: !is_sent, hint: None, may_be_own }
    }

    /// `None` for a success, and for a failure that another attempt would not cure.
    pub(super) fn of(reply: &Reply) -> Option<Self> {
        let judgement = reply.judgement();
        let Advice { wait: hint, should_retry } = judgement.advice;
        let is_final = reply.has_content()
            || reply.refusal().is_some_and(|kind| kind != RefusalKind::Timeout)
            || should_retry == Some(false);
        let cause = match judgement.verdict {
            _ if is_final => return None,
            Verdict::Throttled => Cause::Throttled,
            Verdict::Failed if reply.is_timeout() => Cause::Timeout,
            _ if judgement.owner() == Some(Owner::Endpoint) => Cause::Failed,
            Verdict::CallerError if should_retry == Some(true) => Cause::Failed,
            _ => return None,
        };
        Some(Self { cause, is_unprocessed: reply.is_unprocessed(), hint, may_be_own: false })
    }
}

/// The attempts that one call has made.
pub(super) struct Attempts {
    most: u64,
    pub(super) failed: u64,
    timed_out: u64,
}

impl Attempts {
    pub(super) fn up_to(most: u64) -> Self {
        Self { most, failed: 0, timed_out: 0 }
    }

    pub(super) fn is_last(&self) -> bool {
        self.failed + 1 >= self.most
    }

    /// Counts a failed attempt, and gives the wait until the next, if there is to be one.
    ///
    /// `left` is the time until the deadline, and `jitter` is a random number from 0 to 1.
    pub(super) fn backoff(
        &mut self,
        settings: &Settings,
        failure: Failure,
        is_stateful: bool,
        left: Option<Duration>,
        jitter: f64,
    ) -> Option<Duration> {
        let doublings = self.failed.min(u64::from(u32::BITS - 1)) as u32;
        self.failed += 1;
        self.timed_out += u64::from(failure.cause == Cause::Timeout);
        let (floor, longest) = (failure.hint.unwrap_or_default(), settings.max_delay.get());
        let is_over = self.failed >= self.most
            || self.timed_out >= settings.timeout_attempts.0
            || (is_stateful && !failure.is_unprocessed)
            || (failure.may_be_own && self.failed > 1)
            || floor > longest
            || left.is_some_and(|left| left <= floor);
        if is_over {
            return None;
        }
        let spread = settings.base_delay.get().saturating_mul(1 << doublings).min(longest);
        // Half of what is left, so that the attempt has the other half.
        let spread = left.map_or(spread, |left| spread.min((left - floor) / 2));
        Some(floor + spread.mul_f64(jitter))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const fn secs(seconds: u64) -> Duration {
        Duration::from_secs(seconds)
    }

    fn hinted(seconds: u64) -> Failure {
        Failure {
            cause: Cause::Throttled,
            is_unprocessed: true,
            hint: Some(secs(seconds)),
            may_be_own: false,
        }
    }

    #[test]
    fn the_spread_doubles_up_to_the_longest_delay() {
        let (settings, mut attempts) = (Settings::default(), Attempts::up_to(9));
        let waits = std::iter::from_fn(|| {
            attempts.backoff(&settings, Failure::transport(true, Fault::OUTAGE), false, None, 1.0)
        });
        assert_eq!(waits.collect::<Vec<_>>(), [1, 2, 4, 8, 16, 32, 60, 60].map(secs));
    }

    #[test]
    fn a_hint_is_a_floor_unless_it_is_too_long() {
        let wait = |hint, left: Option<u64>, jitter| {
            Attempts::up_to(5).backoff(
                &Settings::default(),
                hinted(hint),
                false,
                left.map(secs),
                jitter,
            )
        };
        assert_eq!(wait(60, None, 0.0), Some(secs(60)));
        assert_eq!(wait(60, None, 1.0), Some(secs(61)));
        assert_eq!(wait(61, None, 0.0), None);
        assert_eq!(wait(10, Some(10), 0.0), None);
        assert_eq!(wait(10, Some(11), 1.0), Some(Duration::from_millis(10_500)));
    }
}
