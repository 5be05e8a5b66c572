//! What all the queues of one layer have in common.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::holdings::{Holder, Measure, QueueFull};
use super::ledger::SharedLedger;
use crate::call::TenantId;
use crate::support::backlog::Backlog;
use crate::support::clock::Clock;
use crate::support::setting::Count;

pub(crate) struct QueueGroup {
    pub(crate) clock: Clock,
    /// The most calls in each queue.
    pub(super) max_len: usize,
    /// The memory of the calls in all queues together.
    pub(super) backlog: Backlog,
    /// What each tenant has had through all the queues, by which their first calls compare.
    pub(super) ledger: SharedLedger,
    /// Numbers the calls that have had to wait, so that ranks compare across queues too.
    arrivals: AtomicU64,
    /// A call with a tenant has come. Until then no shares are counted.
    has_tenants: AtomicBool,
    /// Of the queues that calls have lately joined, the one that takes most memory. A flood keeps
    /// joining its queue, so this finds it with no search through all the others.
    largest: Mutex<Option<Weak<dyn AnyQueue>>>,
}

/// A queue of the group, whatever its calls wait for.
pub(super) trait AnyQueue: Send + Sync {
    /// The memory that its calls take.
    fn bytes(&self) -> u64;

    /// The flow that would be the first to lose a call.
    fn largest_holder(&self, measure: Measure) -> Option<Holder>;

    /// Refuses one call for the sake of `newcomer`, unless all that could be refused would free less
    /// than is `lacking`. Returns true if it did.
    fn make_way(&self, newcomer: Holder, lacking: u64, full: QueueFull) -> bool;
}

impl QueueGroup {
    pub(crate) fn new(max_len: Option<Count>, max_bytes: Count, clock: Clock) -> Arc<Self> {
        Arc::new(Self {
            clock,
            max_len: max_len.map_or(usize::MAX, Count::as_usize),
            backlog: Backlog::new(max_bytes),
            ledger: SharedLedger::default(),
            arrivals: AtomicU64::new(0),
            has_tenants: AtomicBool::new(false),
            largest: Mutex::new(None),
        })
    }

    pub(super) fn next_arrival(&self) -> u64 {
        self.arrivals.fetch_add(1, Relaxed)
    }

    pub(super) fn note_tenant(&self, tenant: TenantId) {
        if tenant != TenantId::UNNAMED && !self.has_tenants() {
            self.has_tenants.store(true, Relaxed);
        }
    }

    /// True once a call with a tenant has come.
    pub(crate) fn has_tenants(&self) -> bool {
        self.has_tenants.load(Relaxed)
    }

    /// True while what one tenant is given may be at another's expense.
    pub(super) fn is_contended(&self) -> bool {
        self.has_tenants() && !self.backlog.is_empty()
    }

    /// A call has joined `queue`.
    pub(super) fn note_growth(&self, queue: &Arc<impl AnyQueue + 'static>) {
        if self.largest().is_none_or(|largest| largest.bytes() < queue.bytes()) {
            *self.largest.lock() = Some(Arc::downgrade(queue) as _);
        }
    }

    pub(super) fn largest(&self) -> Option<Arc<dyn AnyQueue>> {
        self.largest.lock().as_ref()?.upgrade()
    }
}
