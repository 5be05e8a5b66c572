//! The task that speaks to the store for one member.
//!
//! A member has one exchange out at a time, so that its reports arrive in order, and so that all
//! that happens meanwhile goes into the next one. Each runtime that brings calls has a task, since
//! any other may stand idle. The tasks take turns, and one takes over from another that is stuck.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::names::Store;
use super::protocol::{Answer, Exchange};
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
    /// The member is idle, and its next call will start the task again.
    Stop,
}

pub(crate) struct SyncTask {
    pub(super) store: Store,
    worker: Arc<Worker>,
    turns: Mutex<Turns>,
}

#[derive(Default)]
struct Turns {
    /// Counts the turns that tasks have taken.
    last: u64,
    /// Set while the last has not ended: when another task may take over.
    stuck_at: Option<Instant>,
}

impl SyncTask {
    pub(super) fn new(store: Store) -> Arc<Self> {
        Arc::new(Self { store, worker: Arc::default(), turns: Mutex::default() })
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
                    Step::Stop if running.try_stop() => return,
                    Step::Stop => continue,
                },
            };
            _ = timeout(rest, woken).await;
        }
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
