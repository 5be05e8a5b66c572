//! Asking the user's closure for a tenant's plan, and remembering its answer.
//!
//! The calls of one tenant share one lookup, which goes on for as long as any of them waits for it.
//! If it fails, the last answer stays in force, and only one call at a time waits for another try.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, WeakShared};
use parking_lot::Mutex;
use tower::BoxError;

use crate::admission::Plan;
use crate::call::{Refusal, RefusalKind, Tenant};
use crate::endpoint::{Idle, Keyed};
use crate::support::clock::{Clock, Time};
use crate::support::setting::{Count, Hook};

/// How soon a failed lookup is tried again. A database that is down gets no more than one query in
/// this time for each tenant that calls.
pub(super) const RETRY_AFTER: Duration = Duration::from_secs(1);

type Found = Result<Option<Plan>, BoxError>;

pub(crate) type LookupFn = Hook<dyn Fn(Tenant) -> BoxFuture<'static, Found> + Send + Sync>;

/// A user's closure, with its types erased.
pub(crate) fn lookup_fn<F, E>(lookup: impl Fn(Tenant) -> F + Send + Sync + 'static) -> LookupFn
where
    F: Future<Output = Result<Option<Plan>, E>> + Send + 'static,
    E: Into<BoxError>,
{
    Hook(Arc::new(move |tenant| lookup(tenant).map(|found| found.map_err(Into::into)).boxed()))
}

pub(super) struct Lookups {
    terms: Terms,
    tenants: Keyed<Mutex<Known>>,
}

#[derive(Clone)]
pub(super) struct Terms {
    pub(super) lookup: LookupFn,
    pub(super) ttl: Duration,
    pub(super) timeout: Duration,
    pub(super) clock: Clock,
}

/// What the closure last said of a tenant.
#[derive(Clone, Default)]
pub(super) enum Answer {
    Plan(Arc<Plan>),
    /// The table decides.
    NoPlan,
    /// No lookup has succeeded yet.
    #[default]
    Unknown,
}

#[derive(Default)]
struct Known {
    answer: Answer,
    /// When to ask again.
    due_at: Time,
    has_failed: bool,
    pending: Option<WeakShared<BoxFuture<'static, ()>>>,
    /// Counts the times that the user has said that the plan has changed.
    changes: u64,
}

impl Lookups {
    pub(super) fn new(terms: Terms, max_tenants: Count) -> Self {
        Self { terms, tenants: Keyed::new(max_tenants) }
    }

    /// The closure's answer, which is asked for if the last one is too old.
    pub(super) async fn answer_for(&self, tenant: &Tenant) -> Answer {
        let now = self.terms.clock.now();
        // With no room to remember the answer, each call asks for itself.
        let entry = self.tenants.get_own(tenant.name(), || now, Mutex::default).unwrap_or_default();
        let pending = {
            let mut known = entry.lock();
            match known.pending.as_ref().and_then(WeakShared::upgrade) {
                _ if now < known.due_at => return known.answer.clone(),
                Some(_) if known.has_failed => return known.answer.clone(),
                Some(pending) => pending,
                None => {
                    let ask = self.terms.clone().ask(tenant.clone(), entry.clone(), known.changes);
                    let pending = ask.boxed().shared();
                    known.pending = pending.downgrade();
                    pending
                }
            }
        };
        pending.await;
        entry.lock().answer.clone()
    }

    pub(super) fn last_answer(&self, tenant: &str) -> Answer {
        self.tenants.find(tenant).map(|known| known.lock().answer.clone()).unwrap_or_default()
    }

    /// Makes the tenant's next call ask again.
    pub(super) fn expire(&self, tenant: &str) {
        if let Some(entry) = self.tenants.find(tenant) {
            let mut known = entry.lock();
            known.due_at = Time::ZERO;
            known.pending = None;
            known.changes += 1;
        }
    }
}

impl Terms {
    async fn ask(self, tenant: Tenant, entry: Arc<Mutex<Known>>, changes: u64) {
        // A panic would otherwise reach every call that shares the lookup.
        let lookup = AssertUnwindSafe(async { self.lookup.0(tenant).await }).catch_unwind();
        let found = match tokio::time::timeout(self.timeout, lookup).await {
            Ok(Ok(found)) => found,
            Ok(Err(_)) => Err("it panicked".into()),
            Err(_) => Err("it took too long".into()),
        };
        if let Err(error) = &found {
            // The error may quote a database's URL, with its password.
            let error = Refusal::quoting(RefusalKind::PlanUnavailable, error);
            tracing::warn!(%error, "a tenant's plan could not be looked up");
        }
        let mut known = entry.lock();
        // A lookup that began before the plan changed may have found the old one.
        let is_current = known.changes == changes;
        if is_current {
            known.has_failed = found.is_err();
            known.due_at = self.clock.now() + if found.is_ok() { self.ttl } else { RETRY_AFTER };
            known.pending = None;
        }
        if let Some(plan) =
            found.ok().filter(|_| is_current || matches!(known.answer, Answer::Unknown))
        {
            known.answer = plan.map_or(Answer::NoPlan, |plan| Answer::Plan(Arc::new(plan)));
        }
    }
}

/// An answer is kept for a while after it is due, in case the next lookup fails.
impl Idle for Mutex<Known> {
    fn idle_since(&self, now: Time) -> Option<Time> {
        Some(self.lock().due_at.min(now))
    }
}
