//! A circuit that many calls share, and a call's permit to pass it.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::task::Poll;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::machine::{Health, Machine, Ticket};
use super::settings::{CircuitState, Settings};
use crate::endpoint::Idle;
use crate::support::clock::{Clock, Time};
use crate::support::telemetry::snapshot;

pub(super) struct Circuit {
    /// Safe to show.
    pub(super) name: Box<str>,
    /// For the user's callback alone.
    key: Box<str>,
    settings: Arc<Settings>,
    clock: Clock,
    machine: Mutex<Machine>,
    openings: AtomicU64,
    /// A call that waits should look again.
    pub(super) on_room: Notify,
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
    pub(super) fn new(name: &str, key: Box<str>, settings: Arc<Settings>, clock: Clock) -> Self {
        Self {
            name: name.into(),
            key,
            settings,
            clock,
            machine: Mutex::new(Machine::new()),
            openings: AtomicU64::new(0),
            on_room: Notify::new(),
            on_open: Notify::new(),
        }
    }

    /// A permit, or the state that denies it and the time when there may be one.
    pub(super) fn admit(self: &Arc<Self>) -> Result<Permit, (CircuitState, Time)> {
        let openings = self.openings.load(SeqCst);
        let ticket = self.update(|machine, now| {
            machine.admit(&self.settings, now).map_err(|until| (machine.state(), until))
        })?;
        Ok(Permit { circuit: self.clone(), ticket, openings, health: Health::Unknown })
    }

    pub(super) fn snapshot(&self) -> CircuitSnapshot {
        self.update(|machine, now| {
            machine.advance(now);
            let (calls, failures) = machine.counts(self.settings.window.0, now);
            CircuitSnapshot { name: self.name.to_string(), state: machine.state(), calls, failures }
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
        let circuit = &*self.name;
        if state == CircuitState::Open {
            self.openings.fetch_add(1, SeqCst);
            self.on_open.notify_waiters();
            tracing::warn!(circuit, state = state.as_str(), "circuit changed");
        } else {
            tracing::info!(circuit, state = state.as_str(), "circuit changed");
        }
        if state != CircuitState::HalfOpen {
            self.on_room.notify_waiters();
        }
        if let Some(on_change) = &self.settings.on_change {
            on_change.0(&self.key, state);
        }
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
    pub(super) fn settle(mut self, health: Health) {
        self.health = health;
    }

    /// Runs `attempt`, unless the circuit opens before it is sent.
    pub(super) async fn unless_recalled<F: Future + Unpin>(
        &self,
        mut attempt: F,
        is_sent: impl Fn() -> bool,
    ) -> Option<F::Output> {
        let is_recalled = || self.circuit.openings.load(SeqCst) != self.openings && !is_sent();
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
            circuit.on_room.notify_one();
        }
    }
}
