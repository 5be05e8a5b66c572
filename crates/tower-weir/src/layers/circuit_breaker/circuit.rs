//! A circuit that many calls share, and a call's permit to pass it.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::machine::{Health, Machine, NotUntil, Ticket};
use super::settings::{CircuitState, Settings};
use crate::call::{Refusal, RefusalKind, SendWatch};
use crate::endpoint::{EntryName, Idle};
use crate::support::clock::{Clock, Time};
use crate::support::telemetry::snapshot;
use crate::wait::{Denial, GaveUp, ON_CHANGE, QueueGroup, Resource, Turn, WaitQueue};

/// The most that a refusal tells its caller to wait while probes are out, as one may end at once.
const SOON: Duration = Duration::from_secs(1);

pub(super) struct Circuit {
    name: EntryName,
    settings: Arc<Settings>,
    clock: Clock,
    machine: Mutex<Machine>,
    queue: WaitQueue<(), Permit>,
    /// How often it has opened. A permit from before the last time is recalled.
    openings: AtomicU64,
    on_open: Notify,
}

snapshot! {
    /// One circuit, at one moment.
    CircuitSnapshot {
        /// The host and model, or a digest of the key that your closure gave.
        name: String => &str,
        /// The state.
        state: CircuitState => CircuitState,
        /// The calls in the window that count. Zero unless the circuit is closed.
        calls: u64 => u64,
        /// How many of those failed.
        failures: u64 => u64,
    }
}

impl Circuit {
    pub(super) fn new(name: EntryName, settings: Arc<Settings>, queues: Arc<QueueGroup>) -> Self {
        Self {
            name,
            settings,
            clock: queues.clock,
            machine: Mutex::new(Machine::new()),
            queue: WaitQueue::new(queues),
            openings: AtomicU64::new(0),
            on_open: Notify::new(),
        }
    }

    /// A permit for a call that does not wait.
    pub(super) fn admit_now(self: &Arc<Self>) -> Result<Permit, Refusal> {
        self.admit().map_err(|not_until| self.refusal(GaveUp::TooLong(not_until)))
    }

    /// If no call may pass now, when one may. This takes no probe's place.
    pub(super) fn closed_until(&self) -> Option<Instant> {
        self.check().err().map(|not_until| self.clock.instant_of(not_until.likely))
    }

    /// The refusal for a call that has found it so.
    pub(super) fn refusal_now(&self) -> Refusal {
        self.check().map_or_else(|it| self.refusal(GaveUp::TooLong(it)), |()| self.open_refusal())
    }

    fn check(&self) -> Result<(), NotUntil> {
        self.update(|machine, now| machine.check(&self.settings, now))
    }

    fn admit(self: &Arc<Self>) -> Result<Permit, NotUntil> {
        let openings = self.openings.load(SeqCst);
        let ticket = self.update(|machine, now| machine.admit(&self.settings, now))?;
        Ok(Permit { circuit: self.clone(), ticket, openings, health: Health::Unknown })
    }

    pub(super) fn open_refusal(&self) -> Refusal {
        let name = &self.name.shown;
        let message = format!("the circuit for {name} is open, after too many failures");
        Refusal::new(RefusalKind::CircuitOpen, message)
    }

    pub(super) fn snapshot(&self) -> CircuitSnapshot {
        self.update(|machine, now| {
            machine.advance(now);
            let state = machine.state();
            let history = machine.history(self.settings.window.0, now);
            CircuitSnapshot {
                name: self.name.shown.to_string(),
                state,
                calls: history.map_or(0, |history| history.calls),
                failures: history.map_or(0, |history| history.failures),
            }
        })
    }

    /// Runs `change` under the lock, and then tells everyone if the state has changed.
    fn update<T>(&self, change: impl FnOnce(&mut Machine, Time) -> T) -> T {
        let now = self.clock.now();
        let mut machine = self.machine.lock();
        let before = machine.state();
        let result = change(&mut machine, now);
        let state = machine.state();
        drop(machine);
        if state != before {
            self.announce(state);
        }
        result
    }

    fn announce(&self, state: CircuitState) {
        let circuit = &*self.name.shown;
        if state == CircuitState::Open {
            self.openings.fetch_add(1, SeqCst);
            self.on_open.notify_waiters();
            // A waiting call whose deadline falls before the next probe can be told so now.
            self.queue.rejoin_all();
            tracing::warn!(circuit, state = state.as_str(), "circuit changed");
        } else {
            tracing::info!(circuit, state = state.as_str(), "circuit changed");
        }
        self.queue.wake();
        if let Some(on_change) = &self.settings.on_change {
            on_change.0(&self.name.key, state);
        }
    }
}

impl Resource for Circuit {
    type Need = ();
    type Grant = Permit;
    type Cause = CircuitState;

    fn queue(&self) -> &WaitQueue<(), Permit> {
        &self.queue
    }

    fn try_grant(self: &Arc<Self>, (): &(), turn: Turn) -> Result<Permit, Denial<CircuitState>> {
        if turn.is_next {
            return self.admit().map_err(Denial::NotYet);
        }
        let behind_others = NotUntil::uncertain(ON_CHANGE, CircuitState::HalfOpen);
        Err(Denial::NotYet(self.check().err().unwrap_or(behind_others)))
    }

    fn refusal(&self, why: GaveUp<CircuitState>) -> Refusal {
        match why {
            GaveUp::TooLong(not_until) | GaveUp::Deadline(not_until) => {
                let wait = not_until.likely.saturating_sub(self.clock.now());
                let is_open = not_until.cause == CircuitState::Open;
                self.open_refusal().with_retry_after(if is_open { wait } else { wait.min(SOON) })
            }
            GaveUp::Full(bound) => {
                let message = format!("calls that wait for a circuit fill {bound}");
                Refusal::new(RefusalKind::QueueFull, message)
            }
        }
    }

    fn on_wait(&self, _: CircuitState) {
        tracing::debug!(circuit = &*self.name.shown, "waiting for the circuit to close");
    }
}

impl Idle for Circuit {
    fn idle_since(&self, now: Time) -> Option<Time> {
        self.machine.lock().idle_since(now)
    }
}

/// Leave for one call. Dropping it records the call, and frees its place if it is a probe.
pub(super) struct Permit {
    circuit: Arc<Circuit>,
    ticket: Ticket,
    openings: u64,
    health: Health,
}

impl Permit {
    pub(super) fn is_probe(&self) -> bool {
        self.ticket.probe.is_some()
    }

    pub(super) fn settle(mut self, health: Health) {
        self.health = health;
    }

    /// Runs `attempt`, unless the circuit opens before it is sent.
    pub(super) async fn unless_recalled<F: Future + Unpin>(
        &self,
        mut attempt: F,
        send: &SendWatch,
    ) -> Option<F::Output> {
        let is_recalled = || self.circuit.openings.load(SeqCst) != self.openings && !send.is_sent();
        let mut opened = pin!(self.circuit.on_open.notified().fuse());
        poll_fn(|cx| {
            if is_recalled() {
                return Poll::Ready(None);
            }
            let polled = attempt.poll_unpin(cx).map(Some);
            if polled.is_pending() && opened.as_mut().poll(cx).is_ready() && is_recalled() {
                return Poll::Ready(None);
            }
            polled
        })
        .await
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let Self { circuit, ticket, health, .. } = &*self;
        circuit.update(|machine, now| machine.record(&circuit.settings, *ticket, *health, now));
        if ticket.probe.is_some() && *health == Health::Unknown {
            circuit.queue.wake();
        }
    }
}
