//! Leaving alone a member that is down, out of credit or has a rejected key.
//!
//! A circuit opens only on much evidence, since calls are then refused. Resting a member costs its
//! callers nothing while others work, and if all are resting all are used. So a few failures are
//! enough. One call at a time then probes the member, at growing intervals.

use std::time::Duration;

use tokio::time::Instant;

use crate::provider::{Fault, Judgement, Owner, Verdict};

/// Failures in a row after which a member rests. Fewer can be chance, or one caller's bad calls.
const FAILURES_TO_REST: u32 = 3;
/// A member rests for half as long as it has been down, within these bounds. So it is found again
/// soon after a short outage, and a dead key costs a dozen attempts an hour.
const SHORTEST_REST: Duration = Duration::from_secs(1);
const LONGEST_REST: Duration = Duration::from_secs(300);

#[derive(Debug, Default)]
pub(super) struct Health {
    /// Since its last success.
    failures: u32,
    /// When it first had to rest, if it has not answered a call in full since.
    down_since: Option<Instant>,
    /// Set while it rests.
    next_probe: Option<Instant>,
}

/// What an attempt shows of its member.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Sign {
    /// It has answered in full.
    Works,
    /// It has begun to answer.
    Answers,
    Failed,
    /// No call will succeed until somebody mends its key or its account.
    Unusable,
    Nothing,
}

impl Sign {
    /// `has_own_key` is false if the member sends the caller's credential, for which it is not to
    /// blame.
    pub(super) fn of(judgement: Judgement, has_own_key: bool) -> Self {
        let Some(Fault { owner, is_sure, .. }) = judgement.fault else { return Self::Works };
        match owner {
            Owner::Credential if has_own_key && is_sure => Self::Unusable,
            Owner::Credential if has_own_key => Self::Failed,
            // A throttle is for the lane to deal with.
            Owner::Endpoint if judgement.verdict == Verdict::Failed => Self::Failed,
            _ => Self::Nothing,
        }
    }
}

impl Health {
    /// When its rest ends, if it is resting at `now`.
    pub(super) fn rests_until(&self, now: Instant) -> Option<Instant> {
        self.next_probe.filter(|&time| now < time)
    }

    pub(super) fn is_down(&self) -> bool {
        self.next_probe.is_some()
    }

    /// A call goes to the member. If that is a probe, the next must wait.
    pub(super) fn note_attempt(&mut self, now: Instant) {
        if self.next_probe.is_some_and(|time| time <= now) {
            self.rest(now);
        }
    }

    pub(super) fn note(&mut self, sign: Sign, now: Instant) {
        match sign {
            Sign::Works => *self = Self::default(),
            // A stream can last for minutes, and the member need not rest that long. If it breaks,
            // the failures so far still count.
            Sign::Answers => self.next_probe = None,
            Sign::Failed => self.failures = self.failures.saturating_add(1),
            Sign::Unusable => self.failures = self.failures.max(FAILURES_TO_REST),
            Sign::Nothing => {}
        }
        if matches!(sign, Sign::Failed | Sign::Unusable) && self.failures >= FAILURES_TO_REST {
            self.rest(now);
        }
    }

    fn rest(&mut self, now: Instant) {
        let down_for = now - *self.down_since.get_or_insert(now);
        self.next_probe = Some(now + (down_for / 2).clamp(SHORTEST_REST, LONGEST_REST));
    }
}
