//! The limits across all lanes, and the line in which lanes wait for them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::account::{Account, Entry};
use super::gate::Moment;
use super::limits::Limits;
use super::load::Spent;
use super::opening::{Cause, ON_CHANGE, Opening};
use super::queue::Rank;
use crate::admission::Alert;
use crate::provider::Charge;
use crate::support::clock::Time;

/// Its lock is taken after a lane's, and not at all while there are no global limits.
pub(super) struct Global {
    is_limited: AtomicBool,
    /// The account's cold hold, or zero. Lanes read it with no lock.
    cold_hold: Arc<AtomicU64>,
    state: Mutex<State>,
}

/// A call's rank, and where its own lane stands in the line.
type Turn = (Rank, Option<Rank>);

struct State {
    account: Account,
    /// The first call of each lane that waits for nothing else, and how to wake that lane.
    line: BTreeMap<Rank, Arc<Notify>>,
}

impl State {
    /// The call as it would be booked here, unless it must wait.
    fn check(&self, entry: &Entry, moment: &Moment, (rank, place): Turn) -> Result<Entry, Opening> {
        let entry = entry.under(&self.account.limits);
        let opening = self.account.opening(&entry, moment);
        if self.line.range(..rank).any(|(&other, _)| Some(other) != place) {
            let cause = if opening.likely > entry.at { opening.cause } else { Cause::Queue };
            return Err(Opening { likely: ON_CHANGE, cause, ..opening });
        }
        if opening.likely > entry.at { Err(opening) } else { Ok(entry) }
    }

    fn wake_first(&self) {
        if let Some(lane) = self.line.values().next() {
            lane.notify_waiters();
        }
    }
}

impl Global {
    pub(super) fn new(account: Account) -> Self {
        let is_limited = AtomicBool::new(!account.limits.is_empty());
        let cold_hold = Arc::new(account.cold_hold().unwrap_or(0).into());
        Self { is_limited, cold_hold, state: Mutex::new(State { account, line: BTreeMap::new() }) }
    }

    pub(super) fn is_limited(&self) -> bool {
        self.is_limited.load(Relaxed)
    }

    pub(super) fn cold_hold(&self) -> Arc<AtomicU64> {
        self.cold_hold.clone()
    }

    pub(super) fn configure(&self, limits: Limits, now: Time) {
        let mut state = self.state.lock();
        self.is_limited.store(!limits.is_empty(), Relaxed);
        state.account.configure(limits, now);
        self.cold_hold.store(state.account.cold_hold().unwrap_or(0), Relaxed);
        state.wake_first();
    }

    /// Reads the account, if there are global limits.
    pub(super) fn read<T>(&self, read: impl FnOnce(&Account) -> T) -> Option<T> {
        self.is_limited().then(|| read(&self.state.lock().account))
    }

    /// Whether [`Self::book`] would book the call.
    pub(super) fn check(&self, entry: &Entry, moment: &Moment, turn: Turn) -> Result<(), Opening> {
        if !self.is_limited() {
            return Ok(());
        }
        self.state.lock().check(entry, moment, turn).map(drop)
    }

    /// Books a call unless another lane is ahead of it.
    pub(super) fn book(
        &self,
        entry: &Entry,
        moment: &Moment,
        turn: Turn,
    ) -> Result<Option<Charge>, Opening> {
        if !self.is_limited() {
            return Ok(None);
        }
        let mut state = self.state.lock();
        let entry = state.check(entry, moment, turn)?;
        state.account.book(&entry);
        Ok(Some(entry.charge))
    }

    pub(super) fn settle(&self, entry: &Entry, spent: Spent, now: Time) {
        let mut state = self.state.lock();
        state.account.settle(entry, spent, now);
        state.wake_first();
    }

    /// Moves a lane from its `place` in the line to another, or out of it.
    pub(super) fn stand(&self, lane: &Arc<Notify>, place: &mut Option<Rank>, to: Option<Rank>) {
        if *place == to {
            return;
        }
        let mut state = self.state.lock();
        if let Some(old) = std::mem::replace(place, to) {
            state.line.remove(&old);
        }
        state.line.extend(to.map(|rank| (rank, lane.clone())));
        state.wake_first();
    }

    pub(super) fn add_alerts(&self, alerts: Vec<Alert>) {
        self.state.lock().account.alerts.extend(alerts);
    }

    pub(super) fn take_alerts(&self) -> Vec<Alert> {
        std::mem::take(&mut self.state.lock().account.alerts)
    }
}
