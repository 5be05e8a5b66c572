//! What lanes and budgets have in common as members of a fleet: when they speak to the store, how
//! many calls they claim at once, and how soon they ask again after a no.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::names::Fleet;
use super::protocol::{Answer, ClaimDenial, Exchange, Health, LEASE, Phase, TICK};
use super::sync::{Step, SyncTask};
use super::time::{Now, millis};
use crate::admission::MAX_TRANSIT;
use crate::call::{Refusal, RefusalKind};
use crate::support::clock::Time;

/// How long an idle lane's task goes on watching the store's health. The spending of most lanes has
/// lapsed by then, so they never need a recheck.
const LINGER: Duration = Duration::from_secs(60);
/// The most calls that one exchange claims. Redis runs nothing else meanwhile.
const LARGEST_BATCH: usize = 64;
/// Other processes' calls end unseen. So a member that waits for those asks again after a quarter
/// of what it has waited so far, within these bounds.
const SHORTEST_POLL: Duration = Duration::from_millis(5);
const LONGEST_POLL: Duration = Duration::from_millis(200);
/// A call that waits for nothing but the store may need this many exchanges: one that has begun,
/// one that finds the store's record lost, and its own.
const EXCHANGES_TO_ANSWER: u32 = 3;

/// The refusal for a call, if the store is down and the user wants no call to go then.
pub(crate) fn store_is_down() -> Refusal {
    Refusal::new(RefusalKind::StoreUnavailable, "the shared store cannot be reached")
        .with_retry_after(TICK)
}

/// How long a call may wait for the store's answer, however short its `max_wait`.
pub(super) fn answer_timeout(health: Health) -> Duration {
    health.timeout.saturating_mul(EXCHANGES_TO_ANSWER)
}

/// What a member needs of the store now.
pub(super) struct Needs {
    /// It has something to ask or to tell.
    pub(super) is_due: bool,
    /// It has calls that wait or are in flight.
    pub(super) is_busy: bool,
    /// The store keeps something for it that must be renewed.
    pub(super) holds: bool,
    /// Some of its spending still counts.
    pub(super) has_spent: bool,
}

/// `D` is what the member remembers of a claim that was denied.
pub(super) struct Membership<D> {
    pub(super) task: Arc<SyncTask>,
    id: u64,
    /// The store does not know what the member holds now.
    has_changed: bool,
    /// The last exchange was not done, so it must be made again.
    is_unanswered: bool,
    spoke_at: Time,
    busy_at: Time,
    /// How long the task of an idle member with spending goes on, before the rechecks take over.
    pub(super) linger: Duration,
    /// The store's count of outages and losses, as last seen.
    upsets: u64,
    /// How many calls the next exchange may claim. It doubles while the store grants them all, so
    /// that a long queue takes few exchanges, and little is given back if the lane cannot use it.
    pub(super) batch: usize,
    last_denial: Option<LastDenial<D>>,
}

struct LastDenial<D> {
    reason: D,
    /// When the store began to deny claims.
    since: Time,
    ask_again_at: Time,
}

impl<D> Membership<D> {
    pub(super) fn new(fleet: &Fleet) -> Self {
        Self {
            task: SyncTask::new(fleet),
            // A program may seed `fastrand` alike in every process.
            id: RandomState::new().hash_one(()),
            has_changed: false,
            is_unanswered: false,
            spoke_at: Time::ZERO,
            busy_at: Time::ZERO,
            linger: LINGER,
            upsets: fleet.store.0.health().upsets(),
            batch: 1,
            last_denial: None,
        }
    }

    pub(super) fn health(&self) -> Health {
        self.task.store.0.health()
    }

    pub(super) fn now(&self, local: Time) -> Now {
        Now { store: self.task.store.0.now(), local }
    }

    /// A call has come, so the task must not stop yet.
    pub(super) fn note_call(&mut self, now: Time) {
        self.busy_at = now;
    }

    /// What the member holds has changed, and the store must hear of it.
    pub(super) fn note_change(&mut self) {
        self.has_changed = true;
        self.task.wake();
    }

    /// What to do in place of an exchange, unless one is due.
    pub(super) fn rest<A>(&mut self, health: Health, needs: &Needs, now: Time) -> Option<Step<A>> {
        if needs.is_busy {
            self.busy_at = now;
        }
        let is_back = std::mem::replace(&mut self.upsets, health.upsets()) != health.upsets();
        let must_recheck = self.task.must_recheck.swap(false, Relaxed);
        self.has_changed |= (is_back || must_recheck) && (needs.holds || needs.has_spent);
        self.task.has_spent.store(needs.has_spent, Relaxed);
        let must_renew = needs.holds && now >= self.spoke_at + LEASE / 3;
        let is_due = needs.is_due || self.has_changed || self.is_unanswered || must_renew;
        if is_due && health.phase != Phase::Down {
            return None;
        }
        // Spending that the store has not heard of is kept for as long as it counts.
        let linger = if needs.has_spent { self.linger } else { TICK };
        if now > self.busy_at + linger && !(is_due && needs.has_spent) {
            return Some(Step::Stop);
        }
        let usual = if health.phase == Phase::Sharing { TICK } else { TICK / 4 };
        let denial = self.last_denial.as_ref().filter(|denial| now < denial.ask_again_at);
        Some(Step::Rest(denial.map_or(usual, |denial| usual.min(denial.ask_again_at - now))))
    }

    /// An exchange with nothing in it yet.
    pub(super) fn begin_exchange(&mut self, now: Time) -> Exchange {
        self.has_changed = false;
        self.is_unanswered = true;
        self.spoke_at = now;
        Exchange { member: format!("{:016x}", self.id), ..Exchange::default() }
    }

    /// Returns the answer if the store has done the exchange.
    pub(super) fn end_exchange(&mut self, answer: Option<Answer>) -> Option<Answer> {
        let answer = answer.filter(|answer| answer.lost.is_empty());
        self.is_unanswered = answer.is_none();
        answer
    }

    /// Notes how a member's claims fared. It could use `used` of those that were granted.
    pub(super) fn note_claims(
        &mut self,
        answer: &Answer,
        used: usize,
        reason: impl FnOnce(&ClaimDenial) -> Option<D>,
        now: Now,
    ) {
        self.batch = if used < answer.granted { 1 } else { (2 * used).clamp(1, LARGEST_BATCH) };
        let unbroken = self.last_denial.take().filter(|_| used == 0);
        let since = unbroken.map_or(now.local, |denial| denial.since);
        let Some(denial) = &answer.denial else { return };
        // Other processes' calls can end, and free room sooner than the store foresaw.
        let is_sure = denial.likely.is_some_and(|it| it <= denial.earliest + millis(MAX_TRANSIT));
        let poll = ((now.local - since) / 4).clamp(SHORTEST_POLL, LONGEST_POLL);
        let latest = now.local + if is_sure { TICK } else { poll };
        let ask_again_at = denial.likely.map_or(latest, |likely| latest.min(now.to_local(likely)));
        self.last_denial = reason(denial).map(|reason| LastDenial { reason, since, ask_again_at });
    }

    /// The store's last no, even if it is time to ask again.
    pub(super) fn last_denial(&self) -> Option<&D> {
        self.last_denial.as_ref().map(|denial| &denial.reason)
    }

    /// The store's last no, while it still holds.
    pub(super) fn denial_at(&self, now: Time) -> Option<&D> {
        self.last_denial.as_ref().filter(|it| now < it.ask_again_at).map(|denial| &denial.reason)
    }

    /// The member has given something back, so the store's last no may no longer hold.
    pub(super) fn note_release(&mut self, now: Time) {
        if let Some(denial) = &mut self.last_denial {
            denial.ask_again_at = now;
        }
        self.note_change();
    }
}
