//! The task that speaks to the store for one lane or budget, and when it does so.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::task::AbortHandle;

use super::seam::{Answer, Exchange, FleetStore, Health, LEASE, Phase, Scope, TICK};
use super::{Now, Store};
use crate::call::{Refusal, RefusalKind};
use crate::support::clock::Time;

/// How long an idle member stays ready to tell a restarted store what it has spent. After that it
/// does so with its next call.
const LINGER: Duration = Duration::from_secs(60);

/// A lane or a budget. Both methods run under its lock.
pub(crate) trait Party: Send + Sync + 'static {
    /// What it must remember of an exchange.
    type Asked: Send;

    fn prepare(&self) -> Step<Self::Asked>;

    fn receive(self: &Arc<Self>, exchange: &Exchange, asked: Self::Asked, answer: Option<Answer>);
}

pub(crate) enum Step<A> {
    Ask(Exchange, A),
    Rest(Duration),
    Stop,
}

/// What a party needs of the store now.
pub(crate) struct Needs {
    /// It has something to ask or to tell.
    pub(crate) is_due: bool,
    /// It has calls that wait or are in flight.
    pub(crate) is_busy: bool,
    /// The store keeps something for it that must be renewed.
    pub(crate) holds: bool,
    /// Some of its spending still counts.
    pub(crate) has_spent: bool,
}

#[derive(Debug)]
pub(crate) struct Link {
    store: Store,
    member: u64,
    wake: Arc<Notify>,
    task: Option<AbortHandle>,
    /// What the member holds has changed, or the last exchange came to nothing.
    is_stale: bool,
    spoke_at: Time,
    busy_at: Time,
    outages: u64,
}

impl Link {
    pub(crate) fn new(store: Store) -> Self {
        Self {
            outages: store.0.health().outages,
            store,
            // A program may seed `fastrand` alike in every process.
            member: std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ()),
            wake: Arc::default(),
            task: None,
            is_stale: false,
            spoke_at: Time::ZERO,
            busy_at: Time::ZERO,
        }
    }

    pub(crate) fn health(&self) -> Health {
        self.store.0.health()
    }

    pub(crate) fn now(&self, here: Time) -> Now {
        Now { there: self.store.0.now(), here }
    }

    /// The refusal for a call, if the store is down and the user wants no call to go then.
    pub(crate) fn refusal() -> Refusal {
        Refusal::new(RefusalKind::StoreUnavailable, "the shared store cannot be reached")
            .with_retry_after(TICK)
    }

    /// Sees to it that the task runs.
    pub(crate) fn keep(&mut self, party: &Arc<impl Party>, now: Time) {
        self.busy_at = now;
        if self.task.as_ref().is_none_or(AbortHandle::is_finished) {
            let task = run(party.clone(), self.store.0.clone(), self.wake.clone());
            self.task = Some(tokio::spawn(task).abort_handle());
        }
    }

    pub(crate) fn wake(&self) {
        self.wake.notify_one();
    }

    /// What the member holds has changed.
    pub(crate) fn touch(&mut self) {
        self.is_stale = true;
        self.wake();
    }

    /// What to do in place of an exchange, unless one is due.
    pub(crate) fn rest<A>(&mut self, health: Health, needs: &Needs, now: Time) -> Option<Step<A>> {
        if needs.is_busy {
            self.busy_at = now;
        }
        let is_back = std::mem::replace(&mut self.outages, health.outages) != health.outages;
        self.is_stale |= is_back && (needs.holds || needs.has_spent);
        let must_renew = needs.holds && now >= self.spoke_at + LEASE / 3;
        let is_due = needs.is_due || self.is_stale || must_renew;
        if is_due && health.phase != Phase::Down {
            (self.is_stale, self.spoke_at) = (false, now);
            return None;
        }
        // Spending that the store has not heard of is kept for as long as it counts.
        let linger = if needs.has_spent { LINGER } else { TICK };
        if now > self.busy_at + linger && !(is_due && needs.has_spent) {
            self.task = None;
            return Some(Step::Stop);
        }
        Some(Step::Rest(if health.phase == Phase::Sharing { TICK } else { TICK / 4 }))
    }

    pub(crate) fn exchange(&self, scopes: Vec<Scope>) -> Exchange {
        Exchange { member: format!("{:016x}", self.member), scopes, ..Exchange::default() }
    }

    /// Returns the answer if the store has done the exchange, which must otherwise be made again.
    pub(crate) fn done(&mut self, answer: Option<Answer>) -> Option<Answer> {
        let answer = answer.filter(|answer| answer.lost.is_empty());
        self.is_stale |= answer.is_none();
        answer
    }
}

async fn run(party: Arc<impl Party>, store: Arc<dyn FleetStore>, wake: Arc<Notify>) {
    loop {
        match party.prepare() {
            Step::Ask(exchange, asked) => {
                let answer = store.exchange(&exchange).await;
                party.receive(&exchange, asked, answer);
            }
            Step::Rest(time) => _ = tokio::time::timeout(time, wake.notified()).await,
            Step::Stop => return,
        }
    }
}
