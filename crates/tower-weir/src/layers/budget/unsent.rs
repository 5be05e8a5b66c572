//! Keeping one tenant's unsent calls from holding all of a budget that many tenants share.
//!
//! A call holds its money while it waits for quota. So a backlog could hold all that is left, and
//! other tenants would wait for money and never reach the limiter, which would have served them.
//!
//! A tenant's unsent calls may therefore hold no more than what stays free, times its weight. One
//! backlog then holds half of what is left, two hold a third each, and there is always some for the
//! next tenant. A tenant can have one unsent call in any case, and calls in flight do not count. So
//! this does not slow a tenant down: its further calls only wait here, and not at the limiter.

use std::collections::HashMap;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::budget::{ALL_HELD, Budget};
use crate::call::{Refusal, SendWatch, TenantId};
use crate::wait::{Denial, GaveUp, NotUntil, ON_CHANGE, QueueGroup, Resource, Turn, WaitQueue};

/// The tenants that have unsent calls in one budget.
#[derive(Clone, Default)]
pub(super) struct UnsentByTenant(Arc<Mutex<HashMap<TenantId, Weak<Unsent>>>>);

/// One tenant's unsent calls.
pub(super) struct Unsent {
    tenant: TenantId,
    table: UnsentByTenant,
    budget: Arc<Budget>,
    amount: Mutex<u64>,
    queue: WaitQueue<UnsentNeed, UnsentCall>,
}

#[derive(Clone, Copy)]
pub(super) struct UnsentNeed {
    pub(super) amount: u64,
    pub(super) weight: f64,
}

/// Counts a call as unsent, until it is dropped.
pub(super) struct UnsentCall {
    unsent: Arc<Unsent>,
    amount: u64,
}

impl UnsentByTenant {
    pub(super) fn of(
        &self,
        tenant: TenantId,
        budget: &Arc<Budget>,
        queues: &Arc<QueueGroup>,
    ) -> Arc<Unsent> {
        let mut tenants = self.0.lock();
        tenants.get(&tenant).and_then(Weak::upgrade).unwrap_or_else(|| {
            let (table, budget, queue) =
                (self.clone(), budget.clone(), WaitQueue::new(queues.clone()));
            let unsent = Arc::new(Unsent { tenant, table, budget, amount: Mutex::new(0), queue });
            tenants.insert(tenant, Arc::downgrade(&unsent));
            unsent
        })
    }
}

impl Drop for Unsent {
    fn drop(&mut self) {
        let mut tenants = self.table.0.lock();
        // The tenant's next call may have made a new entry already.
        if tenants.get(&self.tenant).is_some_and(|entry| entry.strong_count() == 0) {
            tenants.remove(&self.tenant);
        }
    }
}

impl Resource for Unsent {
    type Need = UnsentNeed;
    type Grant = UnsentCall;
    type Cause = &'static str;

    fn queue(&self) -> &WaitQueue<UnsentNeed, UnsentCall> {
        &self.queue
    }

    fn try_grant(
        self: &Arc<Self>,
        need: &UnsentNeed,
        turn: Turn,
    ) -> Result<UnsentCall, Denial<&'static str>> {
        let (balance, mut amount) = (self.budget.balance(), self.amount.lock());
        let (with_call, free) =
            (amount.saturating_add(need.amount), balance.left().saturating_sub(need.amount));
        let is_within_share = *amount == 0 || with_call as f64 <= need.weight * free as f64;
        // A spent budget refuses the call, and it should hear so at once.
        if balance.is_spent() || (turn.is_next && is_within_share) {
            *amount = with_call;
            return Ok(UnsentCall { unsent: self.clone(), amount: need.amount });
        }
        Err(Denial::NotYet(NotUntil::uncertain(ON_CHANGE, ALL_HELD)))
    }

    fn refusal(&self, why: GaveUp<&'static str>) -> Refusal {
        self.budget.refusal(why)
    }

    fn on_wait(&self, _: &'static str) {
        tracing::debug!("waiting for the tenant's earlier calls to be sent");
    }
}

impl UnsentCall {
    /// Runs `attempt`, and stops counting the call as soon as that has sent it.
    pub(super) async fn until_sent<F: Future>(self, attempt: F, send: SendWatch) -> F::Output {
        let (mut unsent, mut attempt) = (Some(self), pin!(attempt));
        poll_fn(|cx| {
            let polled = attempt.as_mut().poll(cx);
            unsent.take_if(|_| send.is_sent());
            polled
        })
        .await
    }
}

impl Drop for UnsentCall {
    fn drop(&mut self) {
        let mut amount = self.unsent.amount.lock();
        *amount = amount.saturating_sub(self.amount);
        drop(amount);
        self.unsent.queue.wake();
    }
}
