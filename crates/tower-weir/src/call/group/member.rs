//! A target of a route, as the layers below the route see it.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use http::Extensions;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::health::{Health, Sign};
use crate::provider::{Destination, Usage};
use crate::support::worker::Worker;

/// Where a call goes, and on what terms. A route that is changed gets new ones.
#[derive(Debug)]
pub(crate) struct Member {
    pub(crate) name: Arc<str>,
    pub(crate) destination: Destination,
    /// It has a lane and a circuit of its own, and not those of its host and model.
    pub(crate) is_apart: bool,
    /// The most attempts that one call makes here.
    pub(crate) attempts: Option<u64>,
    /// The longest wait for an attempt's first content.
    pub(crate) response_timeout: Option<Duration>,
    pub(crate) state: Arc<MemberState>,
}

/// What is known of a member. It is the same in every route that has the member, and outlasts a
/// change to those.
#[derive(Debug, Default)]
pub(crate) struct MemberState {
    /// What the layers below should know of it, by type, such as the limiter's `Limits`.
    settings: Mutex<Extensions>,
    /// Changes with the settings, so that a layer can tell cheaply whether it has the latest.
    version: AtomicU64,
    /// No route has it any more, so a call that is under way goes there only as a last resort.
    is_removed: AtomicBool,
    pub(super) record: Mutex<MemberRecord>,
    /// The drivers of the queues whose first call could go here, once it is well again.
    watchers: Mutex<Vec<Weak<Worker>>>,
}

#[derive(Debug, Default)]
pub(super) struct MemberRecord {
    pub(super) health: Health,
    pub(super) totals: MemberTotals,
    /// When it last had its turn, by a count that all members share.
    pub(super) last_turn: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct MemberTotals {
    pub(crate) attempts: u64,
    pub(crate) failures: u64,
    pub(crate) usage: Usage,
}

/// Numbers that are never the same for two members, for versions and turns.
pub(super) fn next_number() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Relaxed)
}

impl MemberState {
    pub(crate) fn configure(&self, settings: Extensions) {
        *self.settings.lock() = settings;
        self.version.store(next_number(), Relaxed);
    }

    pub(crate) fn version(&self) -> u64 {
        self.version.load(Relaxed)
    }

    pub(crate) fn setting<T: Clone + Send + Sync + 'static>(&self) -> Option<T> {
        self.settings.lock().get().cloned()
    }

    pub(crate) fn remove(&self) {
        self.is_removed.store(true, Relaxed);
    }

    pub(super) fn is_removed(&self) -> bool {
        self.is_removed.load(Relaxed)
    }

    pub(crate) fn totals(&self) -> MemberTotals {
        self.record.lock().totals
    }

    /// True if it is being rested and probed.
    pub(crate) fn is_down(&self) -> bool {
        self.record.lock().health.is_down()
    }

    /// Has `driver` woken whenever the member may have become usable again.
    pub(super) fn watch(&self, driver: &Arc<Worker>) {
        let (mut watchers, driver) = (self.watchers.lock(), Arc::downgrade(driver));
        watchers.retain(|other| other.strong_count() > 0 && !other.ptr_eq(&driver));
        watchers.push(driver);
    }

    pub(crate) fn wake_watchers(&self) {
        self.watchers.lock().iter().filter_map(Weak::upgrade).for_each(|driver| driver.wake());
    }
}

impl Member {
    /// The name under which it may have a price of its own.
    pub(crate) fn priced_as(&self) -> Option<Arc<str>> {
        (self.name != self.destination.model).then(|| self.name.clone())
    }

    /// True if this knows what `other` has stored. A member is still the same with a new key.
    pub(crate) fn has_account_of(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.state, &other.state)
            || self.destination.has_account_of(&other.destination)
    }

    /// Another member has answered a call that this one had had for long. A member that hangs would
    /// otherwise never be seen to fail, since each of its attempts is cancelled.
    pub(crate) fn note_overtaken(&self) {
        self.note(Sign::Failed, None);
    }

    pub(super) fn note(&self, sign: Sign, usage: Option<Usage>) {
        let mut record = self.state.record.lock();
        let was_down = record.health.is_down();
        record.health.note(sign, Instant::now());
        record.totals.failures += u64::from(matches!(sign, Sign::Failed | Sign::Unusable));
        record.totals.usage.add(&usage.unwrap_or_default());
        let is_down = record.health.is_down();
        drop(record);
        let member = &*self.name;
        if is_down && !was_down {
            tracing::warn!(member, "a member is down");
        } else if was_down && !is_down {
            tracing::info!(member, "a member is back");
            self.state.wake_watchers();
        }
    }
}
