//! Telling what holds for a whole lane from what holds for one credential.
//!
//! The keys of one organisation share a quota, so a lane is shared and learns from all its answers.
//! But a key may also belong to another account, whose pauses and limits are nobody else's. Such a
//! key becomes an exception: it gets a lane of its own, `L`, which its calls pass before the shared
//! one. That lane learns as any other does, is in no fleet, and expires.
//!
//! | A credential's answer has | It goes to |
//! |---|---|
//! | a pause of over two minutes | its own lane |
//! | a throttle, while other credentials call and are not throttled | its own lane, and pauses the shared one briefly |
//! | a smaller limit than another credential reports, or far less of it left | its own lane |
//! | a limit, while another credential calls and has no recent answer to compare it with | its own lane, until the two agree |
//! | anything else | the shared lane |
//!
//! A caller whose credential keeps being rejected is refused here, between probes.

use std::time::Duration;

use super::lane::Observation;
use super::limits::MINUTE;
use crate::call::{CallerId, CredentialId};
use crate::provider::{Detail, QuotaReading, Unit, Verdict};
use crate::support::clock::Time;
use crate::support::expiring::Expiring;
use crate::support::last_two::LastTwo;

/// How long anything is remembered of a credential. It outlasts a rate that is learned from refusals.
const MEMORY: Duration = Duration::from_secs(600);
/// The longest that one credential's throttle holds the others back. If it is theirs too, they then
/// meet it themselves, at the cost of one refusal.
pub(crate) const UNCONFIRMED_PAUSE: Duration = Duration::from_secs(5);
/// Two credentials that are told of remainders this far apart, as a share of the limit, hardly draw
/// on the same quota.
const REMAINDER_GAP: f64 = 0.25;
/// A caller is refused here after this many rejections in a row. Fewer may be a key that is just
/// being rotated, or a few forbidden prompts.
const REJECTIONS: u32 = 10;
/// The first wait between the probes of a rejected credential, and the longest. A key that has been
/// mended should work again while its owner is still watching.
const FIRST_REJECTION_GAP: Duration = Duration::from_secs(1);
const LONGEST_REJECTION_GAP: Duration = Duration::from_secs(30);
/// The first wait until a very long pause is tested. It then doubles.
const FIRST_PAUSE_GAP: Duration = Duration::from_secs(10);

type Readings = [Option<QuotaReading>; Unit::ALL.len()];

/// What one lane knows of the credentials that use it.
pub(crate) struct Credentials<L> {
    /// Those that have called.
    calling: LastTwo<CredentialId>,
    /// Those that have been throttled, and have had no success since.
    throttled: LastTwo<CredentialId>,
    /// Those whose answers were no exception, with their last readings.
    sources: LastTwo<CredentialId, Readings>,
    /// It is an exception only because there was no other answer to compare its readings with.
    unconfirmed: Option<CredentialId>,
    exceptions: Expiring<CredentialId, Exception<L>>,
    /// The callers whose calls have succeeded.
    accepted: LastTwo<CallerId>,
    /// By caller, so that one tenant's forbidden prompts do not lock a key that others use too.
    rejected: Expiring<CallerId, Rejections>,
}

struct Exception<L> {
    lane: L,
    /// Set while it has a pause so long that its calls are refused, and do not wait.
    probes: Option<Probes>,
}

struct Rejections {
    count: u32,
    probes: Probes,
}

/// Single calls that test whether something still holds, at doubling intervals.
struct Probes {
    next: Time,
    gap: Duration,
}

/// Which lanes a call passes.
pub(crate) enum Path<L> {
    Shared,
    /// Its credential's own lane, and then the shared one.
    Own(L),
    /// The shared one alone, to test its credential's long pause.
    Probe,
}

/// Which lane an answer teaches.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Applies {
    ToAll,
    ToCredential,
    /// A first throttle, which may turn out to hold for all.
    PerhapsToAll,
}

impl Probes {
    fn after(gap: Duration, now: Time) -> Self {
        Self { next: now + gap, gap }
    }

    /// True if a probe is due, which the caller must then send.
    fn take(&mut self, longest_gap: Duration, now: Time) -> bool {
        let is_due = self.next <= now;
        if is_due {
            *self = Self::after((2 * self.gap).min(longest_gap), now);
        }
        is_due
    }
}

impl<L: Clone> Credentials<L> {
    /// If this caller's credential keeps being rejected, how long it is until the next probe.
    pub(crate) fn refuses(&mut self, caller: CallerId, now: Time) -> Option<Duration> {
        let rejections = self.rejected.get(caller, now).filter(|it| it.count >= REJECTIONS)?;
        let is_probe = rejections.probes.take(LONGEST_REJECTION_GAP, now);
        (!is_probe).then(|| rejections.probes.next - now)
    }

    /// Unless the rejection `is_sure` to be about the key, it may be about the prompt. It is taken
    /// to be if the key has just worked.
    pub(crate) fn note_rejected(&mut self, caller: CallerId, is_sure: bool, now: Time) {
        if !is_sure && self.accepted.within(MINUTE, now).any(|seen| seen.key == caller) {
            return;
        }
        let probes = || Probes::after(FIRST_REJECTION_GAP, now);
        let make = || Rejections { count: 0, probes: probes() };
        let rejections = self.rejected.get_or_insert(caller, now + MEMORY, now, make);
        rejections.count = rejections.count.saturating_add(1);
        if rejections.count == REJECTIONS {
            rejections.probes = probes();
        }
    }

    pub(crate) fn note_accepted(&mut self, caller: CallerId, now: Time) {
        self.accepted.note(caller, (), now);
        self.rejected.remove(caller);
    }

    /// A call with this credential has come. Returns the one other credential from which the shared
    /// lane has all that it has learned, if there is one and this credential is no exception.
    pub(crate) fn note_call(&mut self, credential: CredentialId, now: Time) -> Option<Source> {
        self.calling.note(credential, (), now);
        self.sole_source(credential, now).filter(|_| self.exceptions.get(credential, now).is_none())
    }

    /// A call with this credential asks to go. If it is to be a probe, it must then be sent.
    pub(crate) fn path_for(&mut self, credential: CredentialId, now: Time) -> Path<L> {
        let Some(exception) = self.exceptions.get(credential, now) else { return Path::Shared };
        let is_probe = exception.probes.as_mut().is_some_and(|it| it.take(Duration::MAX, now));
        if is_probe { Path::Probe } else { Path::Own(exception.lane.clone()) }
    }

    /// The credential's own lane, if it is an exception.
    pub(crate) fn own_lane(&mut self, credential: CredentialId, now: Time) -> Option<L> {
        self.exceptions.get(credential, now).map(|exception| exception.lane.clone())
    }

    /// When the credential's long pause is next tested, if it has one.
    pub(crate) fn next_probe(&mut self, credential: CredentialId, now: Time) -> Option<Time> {
        Some(self.exceptions.get(credential, now)?.probes.as_ref()?.next)
    }

    /// Makes the credential an exception, or keeps it one, until well after `pause` has ended.
    pub(crate) fn except(
        &mut self,
        credential: CredentialId,
        pause: Duration,
        now: Time,
        make: impl FnOnce() -> L,
    ) -> L {
        let expires = now + pause + MEMORY;
        let make = || Exception { lane: make(), probes: None };
        let lane = self.exceptions.get_or_insert(credential, expires, now, make).lane.clone();
        self.exceptions.keep_until(credential, expires);
        lane
    }

    /// Has a call of this exception go now and then, in spite of its pause.
    pub(crate) fn start_probing(&mut self, credential: CredentialId, now: Time) {
        if let Some(exception) = self.exceptions.get(credential, now) {
            exception.probes.get_or_insert_with(|| Probes::after(FIRST_PAUSE_GAP, now));
        }
    }

    /// Returns the lane that the credential had.
    pub(crate) fn end_exception(&mut self, credential: CredentialId) -> Option<L> {
        self.exceptions.remove(credential).map(|exception| exception.lane)
    }

    /// The one credential from which the shared lane has all that it has learned, and when it last
    /// did, unless that is `newcomer`.
    fn sole_source(&self, newcomer: CredentialId, now: Time) -> Option<Source> {
        let mut sources = self.sources.within(Duration::from_secs(u32::MAX.into()), now);
        let first = sources.next().filter(|first| first.key != newcomer)?;
        let is_sole = sources.next().is_none_or(|second| second.at + MEMORY < first.at);
        is_sole.then_some(Source { credential: first.key, at: first.at })
    }

    /// The shared lane has forgotten what it learned.
    pub(crate) fn forget_sources(&mut self) {
        self.sources = LastTwo::default();
    }

    /// Decides whom an answer to this credential is about.
    pub(crate) fn judge(
        &mut self,
        credential: CredentialId,
        seen: &Observation,
        now: Time,
    ) -> Applies {
        let has_readings = seen.readings.iter().any(Option::is_some);
        let is_success = seen.verdict == Verdict::Success;
        let applies = match seen.pause {
            _ if self.differs(credential, &seen.readings, now) => Applies::ToCredential,
            Some(pause) if pause.is_credentials_own => Applies::ToCredential,
            Some(_) => self.judge_throttle(credential, &seen.readings, now),
            None => Applies::ToAll,
        };
        if is_success {
            self.throttled.forget(credential);
        }
        if applies != Applies::ToAll || seen.pause.is_some() {
            self.unconfirmed.take_if(|other| *other == credential);
        }
        if applies != Applies::ToAll || !(is_success || has_readings || seen.pause.is_some()) {
            return applies;
        }
        let awaits_other = self.calling.other_than(credential, MINUTE, now).is_some()
            && self.sources.other_than(credential, MINUTE, now).is_none();
        // A throttle that has no headers says nothing against those that came before it.
        let known = self.sources.within(MEMORY, now).find(|source| source.key == credential);
        let known = known.filter(|_| !has_readings && !is_success);
        self.sources.note(credential, known.map_or(seen.readings, |source| source.value), now);
        if has_readings && awaits_other && seen.pause.is_none() {
            if self.exceptions.get(credential, now).is_none() {
                self.unconfirmed = Some(credential);
            }
            return Applies::ToCredential;
        }
        // Its readings have turned out to agree with another's.
        if let Some(agreed) = self.unconfirmed.take_if(|other| *other == credential) {
            self.end_exception(agreed);
        }
        applies
    }

    fn judge_throttle(
        &mut self,
        credential: CredentialId,
        readings: &Readings,
        now: Time,
    ) -> Applies {
        self.throttled.note(credential, (), now);
        let is_alone = self.calling.other_than(credential, MEMORY, now).is_none();
        if let Some(other) = self.throttled.other_than(credential, MINUTE, now).map(|it| it.key) {
            // What the lane learns now rests on both.
            let known = self.sources.within(MEMORY, now).find(|source| source.key == other);
            self.sources.note(other, known.map_or(*readings, |source| source.value), now);
            Applies::ToAll
        } else if is_alone {
            Applies::ToAll
        } else if self.exceptions.get(credential, now).is_some() {
            Applies::ToCredential
        } else {
            Applies::PerhapsToAll
        }
    }

    /// True if another credential has been told of a clearly better quota, or of no such quota.
    fn differs(&self, credential: CredentialId, readings: &Readings, now: Time) -> bool {
        let Some(other) = self.sources.other_than(credential, MEMORY, now) else { return false };
        let is_fresh = now <= other.at + MINUTE;
        readings.iter().zip(&other.value).any(|pair| {
            let (Some(own), Some(other)) = pair else { return pair.0.is_some() };
            // With no stated limit, two remainders differ whenever calls came between them.
            if own.detail == Detail::RemainingOnly {
                return false;
            }
            let gap =
                own.remaining.zip(other.remaining).map(|(own, other)| other.saturating_sub(own));
            own.limit < other.limit
                || (is_fresh
                    && gap.is_some_and(|gap| gap as f64 > REMAINDER_GAP * own.limit as f64))
        })
    }
}

/// A credential from which a lane has learned.
#[derive(Clone, Copy)]
pub(crate) struct Source {
    pub(crate) credential: CredentialId,
    pub(crate) at: Time,
}

impl<L> Default for Credentials<L> {
    fn default() -> Self {
        Self {
            calling: LastTwo::default(),
            throttled: LastTwo::default(),
            sources: LastTwo::default(),
            unconfirmed: None,
            exceptions: Expiring::default(),
            accepted: LastTwo::default(),
            rejected: Expiring::default(),
        }
    }
}
