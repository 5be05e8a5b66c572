//! What has happened to a call so far.
//!
//! Layers further down write here, and layers further up read it. A call has one [`CallState`] in
//! each chain that it passes. That of a lower chain has the upper chain's as its parent, and passes
//! on to it what it records. So every state covers all that happened below its own chain, and
//! nothing else: a handler that makes two calls for one inbound request gets two separate reports.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;
use tokio::time::Instant;

use super::outcome::{ChosenTarget, ModelName, Outcome, Source};
use super::tenant::Tenant;
use crate::money::Charges;
use crate::provider::{Ending, Summary, Usage, Verdict};

pub(crate) struct CallState {
    parent: Option<Arc<Self>>,
    started: Instant,
    /// How many times the request has left the layers, or may have.
    sends: AtomicU32,
    record: Mutex<CallRecord>,
    on_outcome: Notify,
}

#[derive(Default)]
pub(crate) struct CallRecord {
    pub(crate) origin: Origin,
    /// What the attempts have cost, if this chain has a meter.
    pub(crate) charges: Charges,
    pub(crate) tenant: Option<Tenant>,
    /// The time spent in queues.
    pub(super) queued: Duration,
    /// Attempts that failed before the request left, such as those that found no connection.
    unsent_attempts: u32,
    has_waiting_breaker: bool,
    /// The circuits that have counted the call as failed, by their addresses.
    failed_at: Vec<usize>,
    /// Boxed, so that a call that waits does not carry its size.
    outcome: Option<Box<Outcome>>,
}

/// Where the answer came from.
#[derive(Clone, Default)]
pub(crate) struct Origin {
    pub(crate) source: Source,
    pub(crate) target: Option<ChosenTarget>,
    /// The answer is not from the route's first choice, and must not be cached as that.
    pub(crate) is_fallback: bool,
    /// The answer has parts from the cache, which must not be kept anew for a second life.
    pub(crate) has_cached_parts: bool,
}

/// How many times a request had been sent at some moment.
///
/// A layer takes one before it passes a call on. If the count has not risen when the call ends or
/// is dropped, the provider never saw the request, and what was reserved for it can be refunded.
#[derive(Clone, Copy)]
pub(crate) struct SendCount(u32);

/// A [`SendCount`] together with its call, for a guard that outlives the borrow of the call.
pub(crate) struct SendWatch {
    state: Arc<CallState>,
    before: SendCount,
}

impl SendWatch {
    pub(crate) fn start(state: &Arc<CallState>) -> Self {
        Self { state: state.clone(), before: state.send_count() }
    }

    pub(crate) fn is_sent(&self) -> bool {
        self.state.is_sent_since(self.before)
    }
}

/// What is known of a call at the moment when it ends. Its cost may still rise after that.
#[derive(Clone)]
pub(crate) struct CallEnd {
    verdict: Verdict,
    usage: Option<Usage>,
    model: ModelName,
    at: Instant,
}

impl CallEnd {
    /// `request` is the call's summary, if it has been scanned.
    pub(crate) fn now(ending: &Ending, request: Option<Arc<Summary>>) -> Self {
        let model = match request.filter(|request| request.model().is_some()) {
            Some(request) => ModelName::InRequest(request),
            None => ModelName::InResponse(ending.model.clone()),
        };
        Self { verdict: ending.verdict, usage: ending.usage, model, at: Instant::now() }
    }
}

impl CallState {
    pub(crate) fn new(parent: Option<Arc<Self>>) -> Arc<Self> {
        Arc::new(Self {
            parent,
            started: Instant::now(),
            sends: AtomicU32::new(0),
            record: Mutex::default(),
            on_outcome: Notify::new(),
        })
    }

    /// This chain's own record. What is written to it directly does not reach the parent.
    pub(crate) fn record(&self) -> MutexGuard<'_, CallRecord> {
        self.record.lock()
    }

    pub(crate) fn send_count(&self) -> SendCount {
        SendCount(self.sends.load(Relaxed))
    }

    pub(crate) fn is_sent_since(&self, earlier: SendCount) -> bool {
        self.sends.load(Relaxed) > earlier.0
    }

    pub(crate) fn count_send(&self) {
        for state in self.and_parents() {
            state.sends.fetch_add(1, Relaxed);
        }
    }

    /// Takes back a send, for a request that turned out not to have left.
    pub(super) fn uncount_send(&self) {
        for state in self.and_parents() {
            state.sends.fetch_sub(1, Relaxed);
        }
    }

    pub(super) fn count_unsent_attempt(&self) {
        for state in self.and_parents() {
            state.record().unsent_attempts += 1;
        }
    }

    pub(crate) fn attempts(&self) -> u32 {
        self.sends.load(Relaxed) + self.record().unsent_attempts
    }

    /// A layer above reports the tenant that was charged, even if it was named further down.
    pub(super) fn note_tenant(&self, tenant: &Tenant) {
        for state in self.and_parents() {
            state.record().tenant = Some(tenant.clone());
        }
    }

    pub(crate) fn add_queued(&self, time: Duration) {
        for state in self.and_parents() {
            state.record().queued += time;
        }
    }

    pub(crate) fn queued(&self) -> Duration {
        self.record().queued
    }

    /// Tells the layers above that a circuit breaker holds further attempts back during an outage.
    pub(crate) fn note_waiting_breaker(&self) {
        for state in self.and_parents() {
            state.record().has_waiting_breaker = true;
        }
    }

    /// Notes that a circuit has counted this call. A retry above a foreign layer gives each attempt
    /// a state of its own, so the parents are told too.
    pub(crate) fn note_failed_at(&self, circuit: usize) {
        for state in self.and_parents() {
            state.record().failed_at.push(circuit);
        }
    }

    pub(crate) fn has_failed_at(&self, circuit: usize) -> bool {
        self.and_parents().any(|state| state.record().failed_at.contains(&circuit))
    }

    pub(crate) fn has_waiting_breaker(&self) -> bool {
        self.record().has_waiting_breaker
    }

    /// Records that this call has the answer that `other` fetched.
    pub(crate) fn adopt_answer_of(&self, other: &Self, source: Source) {
        let theirs = other.record().origin.clone();
        let origin = &mut self.record().origin;
        origin.source = source;
        origin.target = theirs.target;
        origin.is_fallback = theirs.is_fallback;
    }

    /// Tells the parent where the answer came from, as the answer leaves this chain.
    pub(crate) fn pass_origin_up(&self) {
        let Some(parent) = &self.parent else { return };
        let own = self.record().origin.clone();
        let theirs = &mut parent.record().origin;
        theirs.source = own.source;
        theirs.target = own.target.or(theirs.target.take());
        // A foreign layer may make several calls and return any of the answers, so the reasons not
        // to cache one are never cleared.
        theirs.is_fallback |= own.is_fallback;
        theirs.has_cached_parts |= own.has_cached_parts;
    }

    /// What the call has cost so far, by the nearest meter in this chain or above it.
    pub(crate) fn charges(&self) -> Charges {
        let mut charges = self.and_parents().map(|state| state.record().charges);
        charges.find(Charges::is_metered).unwrap_or_default()
    }

    /// The outcome of the call, with its cost so far.
    pub(crate) fn outcome_at(&self, end: CallEnd) -> Outcome {
        let (charges, attempts) = (self.charges(), self.attempts());
        let record = self.record();
        Outcome {
            verdict: end.verdict,
            source: record.origin.source,
            usage: end.usage,
            charges,
            model: end.model,
            target: record.origin.target.clone(),
            tenant: record.tenant.clone(),
            attempts,
            queued: record.queued,
            duration: end.at.saturating_duration_since(self.started),
        }
    }

    /// Gives the outcome to all who wait for it, now or later.
    pub(super) fn finish(&self, outcome: Outcome) {
        self.record().outcome = Some(Box::new(outcome));
        self.on_outcome.notify_waiters();
    }

    /// Waits until the call has been finished.
    pub(super) async fn outcome(&self) -> Outcome {
        loop {
            let finished = self.on_outcome.notified();
            if let Some(outcome) = self.record().outcome.as_deref().cloned() {
                return outcome;
            }
            finished.await;
        }
    }

    fn and_parents(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |state| state.parent.as_deref())
    }
}
