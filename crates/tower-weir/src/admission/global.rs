//! The limits across all lanes, and the line in which lanes wait for them.
//!
//! Calls wait in their own lane's queue. A lane whose first call lacks nothing but global quota
//! stands in this line with that call's rank. Only the lane with the best rank may take from the
//! global limits, so priority, fair shares and arrival hold across lanes too, while a lane that waits
//! for its own quota holds up no other.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::alert::Crossing;
use super::cause::{Cause, NotUntil};
use super::limits::Limits;
use super::load::{Candidate, ChargeRule, Estimate, Spent};
use super::quota_set::QuotaSet;
use crate::support::clock::Time;
use crate::support::worker::Worker;
use crate::wait::{ON_CHANGE, Rank};

/// Its lock is taken after a lane's, and not at all while there are no global limits.
pub(crate) struct GlobalLimits {
    is_limited: AtomicBool,
    /// A copy of [`QuotaSet::first_calls_hold`], or zero, which lanes read with no lock.
    first_calls_hold: AtomicU64,
    state: Mutex<State>,
}

struct State {
    quotas: QuotaSet,
    /// The rank of each lane's first call, and the driver of that lane's queue.
    line: BTreeMap<Rank, Arc<Worker>>,
}

/// Who asks for global quota.
#[derive(Clone, Copy)]
pub(super) struct Asker {
    pub(super) rank: Rank,
    /// Where the call's own lane stands in the line. A call does not wait behind its own lane.
    pub(super) lane_place: Option<Rank>,
}

impl GlobalLimits {
    pub(crate) fn new(quotas: QuotaSet) -> Self {
        Self {
            is_limited: AtomicBool::new(!quotas.limits.is_empty()),
            first_calls_hold: quotas.first_calls_hold().unwrap_or(0).into(),
            state: Mutex::new(State { quotas, line: BTreeMap::new() }),
        }
    }

    pub(crate) fn is_limited(&self) -> bool {
        self.is_limited.load(Relaxed)
    }

    pub(crate) fn configure(&self, limits: Limits, now: Time) {
        let mut state = self.state.lock();
        self.is_limited.store(!limits.is_empty(), Relaxed);
        state.quotas.configure(limits, now);
        self.first_calls_hold.store(state.quotas.first_calls_hold().unwrap_or(0), Relaxed);
        state.wake_first_lane();
    }

    /// Reads the quotas, if there are global limits.
    pub(crate) fn read<T>(&self, read: impl FnOnce(&QuotaSet) -> T) -> Option<T> {
        self.is_limited().then(|| read(&self.state.lock().quotas))
    }

    pub(crate) fn add_crossings(&self, crossings: Vec<Crossing>) {
        self.state.lock().quotas.crossings.extend(crossings);
    }

    pub(crate) fn take_crossings(&self) -> Vec<Crossing> {
        if !self.is_limited() {
            return Vec::new();
        }
        std::mem::take(&mut self.state.lock().quotas.crossings)
    }

    pub(super) fn note_blocked(&self, cause: Cause) {
        self.state.lock().quotas.scarce.follow(cause);
    }

    pub(super) fn first_calls_hold(&self) -> Option<u64> {
        Some(self.first_calls_hold.load(Relaxed)).filter(|&hold| hold > 0)
    }

    /// Whether [`Self::book`] would book the call.
    pub(super) fn check(&self, candidate: &Candidate, asker: Asker) -> Result<(), NotUntil> {
        if !self.is_limited() {
            return Ok(());
        }
        self.state.lock().check(candidate, asker).map(drop)
    }

    /// Books a call, if there is room and no other lane is ahead. Returns the rule by which it was
    /// charged, or `None` if there are no global limits.
    pub(super) fn book(
        &self,
        candidate: &Candidate,
        asker: Asker,
    ) -> Result<Option<ChargeRule>, NotUntil> {
        if !self.is_limited() {
            return Ok(None);
        }
        let mut state = self.state.lock();
        let estimate = state.check(candidate, asker)?;
        state.quotas.book_for(asker.rank.tenant(), &estimate);
        Ok(Some(estimate.rule))
    }

    pub(super) fn settle(&self, call: &Estimate, spent: Spent, now: Time) {
        let mut state = self.state.lock();
        state.quotas.settle(call, spent, now);
        state.wake_first_lane();
    }

    /// Moves a lane from one place in the line to another. `None` is outside the line.
    pub(crate) fn move_lane(&self, driver: &Arc<Worker>, from: Option<Rank>, to: Option<Rank>) {
        let mut state = self.state.lock();
        if let Some(from) = from {
            state.line.remove(&from);
        }
        state.line.extend(to.map(|rank| (rank, driver.clone())));
        state.wake_first_lane();
    }
}

impl State {
    /// The call as it would be booked here, unless it must wait.
    fn check(&self, candidate: &Candidate, asker: Asker) -> Result<Estimate, NotUntil> {
        let candidate = candidate.under(&self.quotas.limits);
        let not_until = self.quotas.not_until(&candidate);
        let room = not_until.check(candidate.now());
        if self.line.range(..asker.rank).any(|(&other, _)| Some(other) != asker.lane_place) {
            // The line wakes this lane when it is the first.
            let cause = if room.is_err() { not_until.cause } else { Cause::Queue };
            return Err(NotUntil { likely: ON_CHANGE, cause, ..not_until });
        }
        room.map(|()| candidate.estimate)
    }

    fn wake_first_lane(&self) {
        if let Some(driver) = self.line.values().next() {
            driver.wake();
        }
    }
}
