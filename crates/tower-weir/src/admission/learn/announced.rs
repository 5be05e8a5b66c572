//! A quota that the provider announces, and the part of it that somebody else spends.
//!
//! Only our own calls bring news of what others spend. So a lane that is short of quota spends it
//! steadily and not in a burst, which would be out before the news is in. And a lane that the news
//! has shut lets one call go now and then, to fetch fresh news.

use std::time::Duration;

use super::others::Others;
use super::refill::RefillGuess;
use super::window::WindowGuess;
use crate::admission::counter::Pacer;
use crate::admission::limits::{Limits, MINUTE, Quota};
use crate::provider::{Detail, QuotaReading};
use crate::support::clock::Time;

/// The provider's count differs from ours by up to this share of a quota with nobody else at work.
pub(crate) const COUNT_NOISE: f64 = 0.03;
/// A reading this old no longer shuts a lane: the provider's day may have ended, or it was wrong.
pub(crate) const READING_LIFETIME: Duration = Duration::from_secs(600);
/// A lane that only one or two readings have shut lets a call go after this long.
const RETEST: Duration = Duration::from_secs(2);
/// A limit that falls to less than one in this many parts is believed only if it is repeated.
const SUDDEN_FALL: u64 = 2;
/// What others spend is a sum of random calls, and drifts while the news of it ages. Its standard
/// deviation is then about this times the root of the sum times one call.
const DRIFT: f64 = 0.55;
/// A quota this full is being used up, and from then on it is spent steadily.
const NEARLY_FULL: f64 = 0.8;
/// Steady spending is this much faster than even, so that the pace alone never wastes quota.
const STEADY_SPEED: f64 = 1.5;
/// The share of a window's spending that may still go at once, so that a few calls need not wait.
const STEADY_BURST: f64 = 0.03;
/// The mean share of a call follows about this many calls.
const SHARE_MEMORY: f64 = 16.0;

#[derive(Debug)]
pub(crate) struct Announced {
    window: WindowGuess,
    refill: RefillGuess,
    /// Until then, the provider has counted more than we have taken from a bucket of our own.
    overdrawn_until: Time,
    limit: u64,
    /// False if the limit is only the most that has been seen to remain.
    is_limit_stated: bool,
    /// The last reading gave a far lower limit, and was not believed.
    has_doubted: bool,
    /// A configured quota is at least as strict.
    is_covered: bool,
    /// Until then, a refusal has shown that the configured quota alone does not keep us within this.
    contested_until: Time,
    read_at: Time,
    booked_at: Time,
    others: Others,
    /// With no news by then, one call may go and fetch some.
    probe_at: Time,
    /// One call may go then whatever the count, since the window may be shorter than we think.
    recheck_at: Option<Time>,
    steady_until: Time,
    pacer: Pacer,
    /// The share of the quota that a call tends to take.
    mean_share: f64,
}

impl Announced {
    pub(crate) fn new(now: Time) -> Self {
        Self {
            window: WindowGuess::new(now),
            refill: RefillGuess::default(),
            overdrawn_until: Time::ZERO,
            limit: 0,
            is_limit_stated: false,
            has_doubted: false,
            is_covered: false,
            contested_until: Time::ZERO,
            read_at: now,
            booked_at: now,
            others: Others::default(),
            probe_at: now,
            recheck_at: None,
            steady_until: Time::ZERO,
            pacer: Pacer::default(),
            mean_share: 0.0,
        }
    }

    /// True if `reading` is too unlike the ones before it to be believed by itself.
    pub(crate) fn doubts(&mut self, reading: &QuotaReading) -> bool {
        if reading.detail == Detail::RemainingOnly {
            return self.is_limit_stated && reading.limit > self.limit;
        }
        self.has_doubted = !self.has_doubted && reading.limit < self.limit / SUDDEN_FALL;
        self.has_doubted
    }

    /// Takes in the reading of a call that was accepted `age` ago, as evidence for a bucket.
    pub(crate) fn note_refill(&mut self, reading: &QuotaReading, age: Duration) {
        self.refill.update(reading, age);
    }

    /// The provider has counted more than a bucket that only we take from would lack.
    pub(crate) fn note_overdrawn(&mut self, quota: Quota, now: Time) {
        self.overdrawn_until = now + 2 * quota.window;
    }

    /// True if the readings show that `quota` is a token bucket, and one that we have to ourselves.
    pub(crate) fn is_bucket(&self, quota: Quota) -> bool {
        self.refill.window() == Some(quota.window) && self.overdrawn_until <= self.read_at
    }

    /// The quota that `reading` describes, given the readings before it and the user's `limits`.
    pub(crate) fn quota_in(&mut self, reading: &QuotaReading, limits: &Limits, now: Time) -> Quota {
        let (unit, amount) = (reading.unit, self.limit_in(reading, limits));
        let guess = self.window.update(reading, now);
        let refill = self.refill.window();
        // A configured quota of the very same size is surely this one, and tells its window.
        let configured = limits.all_quotas().find(|it| it.unit == unit && it.amount == amount);
        let configured = configured.filter(|_| reading.window.is_none());
        let window = configured.map(|quota| quota.window).or(refill);
        self.recheck_at = self.window.unsure_until.filter(|_| window.is_none());
        let window = window.unwrap_or(guess);
        self.is_covered = limits
            .all_quotas()
            .any(|it| it.unit == unit && it.window == window && it.amount <= amount);
        Quota { unit, amount, window }
    }

    /// Where only what remains is given, the limit is the most that has remained, or the user's own.
    fn limit_in(&mut self, reading: &QuotaReading, limits: &Limits) -> u64 {
        if reading.detail == Detail::RemainingOnly {
            let configured = limits.all_quotas().filter(|it| it.unit == reading.unit);
            let configured = configured.filter(|it| it.window == MINUTE).map(|it| it.amount);
            let configured = configured.max().filter(|_| !self.is_limit_stated);
            self.limit = self.limit.max(reading.limit).max(configured.unwrap_or(0));
        } else {
            self.limit = reading.limit;
            self.is_limit_stated = true;
        }
        self.limit
    }

    /// The pace that has been set no longer applies, as when the quota has changed.
    pub(crate) fn restart_pacing(&mut self) {
        self.pacer = Pacer::default();
        self.steady_until = Time::ZERO;
    }

    /// A reading has shown that others had spent this much.
    pub(crate) fn note_others(&mut self, quota: Quota, spent: f64, now: Time) {
        let lifetime = news_lifetime(quota);
        self.others.note(spent, lifetime, now);
        self.read_at = now;
        self.probe_at =
            now + if self.others.is_doubtful() { RETEST.min(lifetime) } else { lifetime };
    }

    /// The provider has refused a call for lack of room in this quota.
    pub(crate) fn note_refusal(&mut self, quota: Quota, now: Time) {
        self.contested_until = now + 2 * quota.window;
        self.others.confirm();
        self.probe_at = now + news_lifetime(quota);
    }

    /// What others have lately spent in a window.
    pub(crate) fn spent_by_others(&self) -> f64 {
        self.others.spent()
    }

    /// When a call fits beside what others spend. `size` is the part of the quota that is open to
    /// the call, and `fits_within` tells when it fits a quota of any size.
    pub(crate) fn not_until(
        &self,
        quota: Quota,
        size: f64,
        fits_within: impl Fn(f64) -> Time,
        now: Time,
    ) -> Time {
        // One call fetches news, but not out of a share that is to be left unused.
        let is_long_shut = self.is_stale(now) && now >= self.booked_at + READING_LIFETIME;
        if is_long_shut && size >= quota.amount as f64 {
            return Time::ZERO;
        }
        let others = self.spent_by_others();
        let drift = DRIFT * (others * self.mean_share * quota.amount as f64).sqrt();
        // Headroom that `utilization` leaves is for just such others.
        let ours = size.min(quota.amount as f64 - others - drift);
        let mut time = if ours < 1.0 { Time::MAX } else { fits_within(ours) };
        if ours < size {
            time = time.min(fits_within(size).max(self.probe_at));
        }
        let paced = self.pacer.next().saturating_sub(quota.window.mul_f64(STEADY_BURST));
        time.max(paced).min(self.recheck_at.unwrap_or(Time::MAX))
    }

    /// A call takes this `share` of the quota, of which we have then spent `fullness`.
    pub(crate) fn book(&mut self, quota: Quota, share: f64, fullness: f64, now: Time) {
        self.booked_at = now;
        self.mean_share += (share - self.mean_share) / SHARE_MEMORY;
        self.recheck_at.take_if(|time| *time <= now);
        if now >= self.probe_at {
            self.probe_at = now + news_lifetime(quota);
        }
        let ours = (1.0 - self.spent_by_others() / quota.amount as f64).max(COUNT_NOISE);
        if fullness > NEARLY_FULL * ours && quota.window <= MINUTE {
            self.steady_until = now + 2 * quota.window;
        }
        // A bucket that is nearly empty paces the calls by itself.
        if now < self.steady_until && !self.is_redundant() && !self.is_bucket(quota) {
            let share_of_window = (share / ours / STEADY_SPEED).min(1.0);
            self.pacer.take(now, share_of_window * quota.window.as_secs_f64());
        }
    }

    /// True if keeping to the configured quotas is enough to keep to this one.
    pub(crate) fn is_redundant(&self) -> bool {
        self.is_covered && self.spent_by_others() == 0.0 && self.contested_until <= self.read_at
    }

    pub(crate) fn is_stale(&self, now: Time) -> bool {
        now >= self.read_at + READING_LIFETIME
    }

    /// False if the limit may be higher: it was not stated, or may have been raised since.
    pub(crate) fn is_limit_sure(&self, now: Time) -> bool {
        self.is_limit_stated && now < self.read_at + MINUTE
    }
}

/// How long news of what others spend holds.
fn news_lifetime(quota: Quota) -> Duration {
    quota.window.min(MINUTE)
}
