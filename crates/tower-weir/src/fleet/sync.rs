//! The task that speaks to the store for one member.
//!
//! A member has one exchange out at a time, so that its reports arrive in order, and so that all
//! that happens meanwhile goes into the next one. Each runtime that brings calls has a task, since
//! any other may stand idle. The tasks take turns, and one takes over from another that is stuck.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Poll;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::names::{Fleet, Store};
use super::protocol::{Answer, Exchange};
use super::recheck::Rechecks;
use crate::support::worker::{Running, Worker};

/// The store ends every exchange within its timeout. One that is out for this many times as long
/// belongs to a task that is not being run.
const STUCK_AFTER: u32 = 2;

/// A lane or a budget.
pub(crate) trait Member: Send + Sync + 'static {
    /// What it must remember of an exchange until the answer comes.
    type Asked: Send;

    /// What to do next.
    fn prepare(&self) -> Step<Self::Asked>;

    /// Takes in the answer to an exchange, or `None` if the store has failed.
    fn receive(self: &Arc<Self>, exchange: &Exchange, asked: Self::Asked, answer: Option<Answer>);
}

pub(crate) enum Step<A> {
    Ask(Exchange, A),
    /// Nothing is due for this long, unless the task is woken.
    Rest(Duration),
    /// The member is idle, and its next call or a recheck will start the task again.
    Stop,
}

pub(crate) struct SyncTask {
    pub(super) store: Store,
    worker: Arc<Worker>,
    turns: Mutex<Turns>,
    rechecks: Arc<Rechecks>,
    /// The member has spending that counts, so it must be started again after it stops.
    pub(super) has_spent: AtomicBool,
    /// The member has a note among the `rechecks`.
    awaits_recheck: AtomicBool,
    /// The member has been started in order to look at its record.
    pub(super) must_recheck: AtomicBool,
}

#[derive(Default)]
struct Turns {
    /// Counts the turns that tasks have taken.
    last: u64,
    /// Set while the last has not ended: when another task may take over.
    stuck_at: Option<Instant>,
}

impl SyncTask {
    pub(super) fn new(fleet: &Fleet) -> Arc<Self> {
        Arc::new(Self {
            store: fleet.store.clone(),
            worker: Arc::default(),
            turns: Mutex::default(),
            rechecks: fleet.rechecks.clone(),
            has_spent: false.into(),
            awaits_recheck: false.into(),
            must_recheck: false.into(),
        })
    }

    /// Sees to it that the current runtime has a task for `member`. No lock may be held.
    pub(crate) fn start(self: &Arc<Self>, member: &Arc<impl Member>) {
        self.worker.start(|running| self.clone().run(member.clone(), running));
    }

    /// Has the member asked again what to do.
    pub(super) fn wake(&self) {
        self.worker.wake();
    }

    async fn run(self: Arc<Self>, member: Arc<impl Member>, mut running: Running) {
        loop {
            let woken = pin!(self.worker.woken());
            let rest = match self.take_turn() {
                Err(wait) => wait,
                Ok(turn) => match member.prepare() {
                    Step::Ask(exchange, asked) => {
                        let answer = self.store.0.exchange(&exchange);
                        if let Some(answer) = turn.unless_taken_over(answer).await {
                            member.receive(&exchange, asked, answer);
                        }
                        continue;
                    }
                    Step::Rest(time) => time,
                    Step::Stop if running.try_stop() => return self.recheck_later(&member),
                    Step::Stop => continue,
                },
            };
            _ = timeout(rest, woken).await;
        }
    }

    /// Has a member that stops with spending started again, unless it is dropped first.
    fn recheck_later(self: &Arc<Self>, member: &Arc<impl Member>) {
        if !self.has_spent.load(Relaxed) {
            return;
        }
        if !self.awaits_recheck.swap(true, Relaxed) {
            let (task, member) = (Arc::downgrade(self), Arc::downgrade(member));
            self.rechecks.add(Box::new(move || {
                let (Some(task), Some(member)) = (task.upgrade(), member.upgrade()) else {
                    return false;
                };
                task.awaits_recheck.store(false, Relaxed);
                task.must_recheck.store(true, Relaxed);
                task.start(&member);
                true
            }));
        }
        self.rechecks.keep_running();
    }

    /// If another task has the turn, says how long that may last.
    fn take_turn(&self) -> Result<Turn<'_>, Duration> {
        let (now, patience) = (Instant::now(), self.store.0.health().timeout * STUCK_AFTER);
        let mut turns = self.turns.lock();
        if let Some(stuck_at) = turns.stuck_at.filter(|&time| now < time) {
            return Err(stuck_at - now);
        }
        *turns = Turns { last: turns.last + 1, stuck_at: Some(now + patience) };
        Ok(Turn { turns: &self.turns, number: turns.last })
    }
}

/// One task's leave to speak for the member, until it is dropped.
struct Turn<'a> {
    turns: &'a Mutex<Turns>,
    number: u64,
}

impl Turn<'_> {
    /// A task that was stuck must not go on with its exchange. The store would get it out of order,
    /// or its timeout would pass for an outage.
    async fn unless_taken_over<F: Future + Unpin>(&self, mut exchange: F) -> Option<F::Output> {
        poll_fn(|cx| {
            if self.turns.lock().last != self.number {
                return Poll::Ready(None);
            }
            pin!(&mut exchange).poll(cx).map(Some)
        })
        .await
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut turns = self.turns.lock();
        if turns.last == self.number {
            turns.stuck_at = None;
        }
    }
}
