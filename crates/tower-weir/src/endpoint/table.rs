//! State for each of a bounded number of keys.
//!
//! Idle entries are swept out when a new key arrives. If the table is full even so, all further keys
//! share one entry, so that inventing names gets round neither the bound nor a limit. Where keys
//! stand for customers, who must not pay for each other, a further key gets no entry at all.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use dashmap::DashMap;
use parking_lot::Mutex;

use super::key::OVERFLOW;
use crate::support::clock::Time;
use crate::support::setting::Count;

/// The default bound on lanes, circuits and the like. It is far above the models that a program
/// calls, and a table that is full of made-up names still takes only tens of megabytes.
pub(crate) const DEFAULT_KEYS: Count = Count(10_000);

/// The default bound on tenants and their budgets. It is above the customers that all but the largest
/// services see in a month, and a full table of budgets takes under a gigabyte, or about three in a
/// fleet.
pub(crate) const DEFAULT_TENANTS: Count = Count(1_000_000);

/// How long an idle entry is kept for what it has learned, if there is room. It outlasts the pauses
/// of a job that calls in bursts.
const KEEP_IDLE: Duration = Duration::from_secs(600);
/// A sweep visits every entry, so even a full table gets no more than one in this time.
const SWEEP_EVERY: Duration = Duration::from_secs(1);

/// A large table is swept less often, by this much for each entry. That is hundreds of times as long
/// as the visit takes.
const PAUSE_PER_ENTRY: Duration = Duration::from_micros(50);

/// An entry that can say whether it may be forgotten.
pub(crate) trait Idle {
    /// When this was last used, unless it still holds something that must not be forgotten.
    fn idle_since(&self, now: Time) -> Option<Time>;
}

pub(crate) struct Keyed<T> {
    entries: DashMap<Box<str>, Arc<T>>,
    /// The map's own count would lock every shard.
    len: AtomicUsize,
    capacity: usize,
    next_sweeps: Mutex<NextSweeps>,
}

/// A sweep of a full table drops more than others do, so it does not wait for their pause.
#[derive(Default)]
struct NextSweeps {
    with_room: Time,
    when_full: Time,
}

impl<T: Idle> Keyed<T> {
    pub(crate) fn new(capacity: Count) -> Self {
        let capacity = capacity.as_usize();
        Self { entries: DashMap::new(), len: 0.into(), capacity, next_sweeps: Mutex::default() }
    }

    /// The entry for `key`. `make` is given `key` or, if there is no room for that, [`OVERFLOW`].
    pub(crate) fn get(
        &self,
        key: &str,
        now: impl FnOnce() -> Time,
        make: impl FnOnce(&str) -> T,
    ) -> Arc<T> {
        if let Some(entry) = self.entries.get(key) {
            return entry.clone();
        }
        self.sweep(now());
        let key = if self.is_full() { OVERFLOW } else { key };
        let entry = self.entries.entry(key.into()).or_insert_with(|| {
            self.len.fetch_add(1, Relaxed);
            Arc::new(make(key))
        });
        entry.clone()
    }

    /// The entry for `key` alone. `None` if there is no room for one.
    pub(crate) fn get_own(
        &self,
        key: &str,
        now: impl FnOnce() -> Time,
        make: impl FnOnce() -> T,
    ) -> Option<Arc<T>> {
        if let Some(entry) = self.find(key) {
            return Some(entry);
        }
        self.sweep(now());
        if self.is_full() {
            return self.find(key);
        }
        let entry = self.entries.entry(key.into()).or_insert_with(|| {
            self.len.fetch_add(1, Relaxed);
            Arc::new(make())
        });
        Some(entry.clone())
    }

    pub(crate) fn find(&self, key: &str) -> Option<Arc<T>> {
        self.entries.get(key).map(|entry| entry.clone())
    }

    /// Visits every entry, in no order. `visit` must not use the table.
    pub(crate) fn for_each(&self, mut visit: impl FnMut(&T)) {
        self.entries.iter().for_each(|entry| visit(&entry));
    }

    /// Drops every entry that is idle. Returns how many are left.
    pub(crate) fn forget_idle(&self, now: Time) -> usize {
        self.keep_only(Duration::ZERO, now);
        self.len.load(Relaxed)
    }

    /// Every entry, in the order of their keys.
    pub(crate) fn all(&self, now: Time) -> Vec<Arc<T>> {
        self.sweep(now);
        let mut all: Vec<_> = self.entries.iter().map(|e| (e.key().clone(), e.clone())).collect();
        all.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        all.into_iter().map(|(_, entry)| entry).collect()
    }

    /// True if a call or a task holds on to any entry.
    pub(crate) fn is_any_in_use(&self) -> bool {
        self.entries.iter().any(|entry| Arc::strong_count(&entry) > 1)
    }

    fn is_full(&self) -> bool {
        self.len.load(Relaxed) >= self.capacity
    }

    fn sweep(&self, now: Time) {
        let Some(mut sweeps) = self.next_sweeps.try_lock() else { return };
        let is_full = self.is_full();
        let next = if is_full { &mut sweeps.when_full } else { &mut sweeps.with_room };
        if now < *next {
            return;
        }
        *next = now + SWEEP_EVERY.max(PAUSE_PER_ENTRY.mul_f64(self.len.load(Relaxed) as f64));
        self.keep_only(if is_full { Duration::ZERO } else { KEEP_IDLE }, now);
    }

    /// Drops the entries that have been idle for `kept_for`.
    fn keep_only(&self, kept_for: Duration, now: Time) {
        self.entries.retain(|_, entry| {
            let is_kept = Arc::strong_count(entry) > 1
                || entry.idle_since(now).is_none_or(|since| now < since + kept_for);
            self.len.fetch_sub(usize::from(!is_kept), Relaxed);
            is_kept
        });
    }
}
