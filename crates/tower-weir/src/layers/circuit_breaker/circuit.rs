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

use super::machine::{Evidence, Health, Machine, NotUntil, Ticket};
use super::settings::{CircuitState, Settings};
use crate::call::{CallState, CallerId, MemberState, Refusal, RefusalKind, SendWatch};
use crate::endpoint::{EntryName, Idle};
use crate::support::clock::{Clock, Time};
use crate::support::expiring::Expiring;
use crate::support::telemetry::snapshot;
use crate::wait::{Denial, GaveUp, ON_CHANGE, QueueGroup, Resource, Turn, WaitQueue};

/// The most that a refusal tells its caller to wait while probes are out, as one may end at once.
const SOON: Duration = Duration::from_secs(1);

/// How long past its opening a caller's own circuit is kept if that caller stays away.
const KEEP_STOPPED: Duration = Duration::from_secs(600);

pub(super) struct Circuit {
    name: EntryName,
    settings: Arc<Settings>,
    clock: Clock,
    machine: Mutex<Machine>,
    /// The callers that have been stopped by themselves, each with a circuit of its own.
    stopped: Mutex<Expiring<CallerId, Arc<Self>>>,
    queue: WaitQueue<(), Permit>,
    queues: Arc<QueueGroup>,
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
            stopped: Mutex::default(),
            queue: WaitQueue::new(queues.clone()),
            queues,
            openings: AtomicU64::new(0),
            on_open: Notify::new(),
        }
    }

    /// The circuit that this caller's calls pass: its own if it has been stopped, or else this one.
    pub(super) fn for_caller(self: &Arc<Self>, caller: CallerId) -> Arc<Self> {
        let now = self.clock.now();
        self.own_circuit(caller, now).unwrap_or_else(|| {
            self.machine.lock().note_call(caller, now);
            self.clone()
        })
    }

    fn own_circuit(&self, caller: CallerId, now: Time) -> Option<Arc<Self>> {
        let mut stopped = self.stopped.lock();
        let own = stopped.get(caller, now)?.clone();
        if own.machine.lock().state() == CircuitState::Closed {
            stopped.remove(caller);
            return None;
        }
        Some(own)
    }

    /// Gives `caller` a circuit of its own, and opens that.
    fn stop(&self, caller: CallerId) {
        let shown: Box<str> = format!("one caller of {}", self.name.shown).into();
        let settings = Arc::new(Settings { on_change: None, ..Settings::clone(&self.settings) });
        let name = EntryName { key: shown.clone(), shown };
        let own = Arc::new(Self::new(name, settings, self.queues.clone()));
        own.update(|machine, now| machine.open(&self.settings, None, now));
        let now = self.clock.now();
        let expires = now + self.settings.open_for.get() + KEEP_STOPPED;
        self.stopped.lock().get_or_insert(caller, expires, now, || own);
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
        let evidence = Health::Unknown.into();
        Ok(Permit { circuit: self.clone(), ticket, openings, evidence, member: None })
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
    evidence: Evidence,
    /// Set in a group, whose calls wait in the limiter's queue and not in the circuit's.
    member: Option<Arc<MemberState>>,
}

impl Permit {
    pub(super) fn at_member(mut self, member: Arc<MemberState>) -> Self {
        self.member = Some(member);
        self
    }

    /// `call` is the state of the call whose attempt this was.
    pub(super) fn settle(mut self, health: Health, caller: CallerId, call: &CallState) {
        let circuit = Arc::as_ptr(&self.circuit).addr();
        let is_counted = call.has_failed_at(circuit);
        let has_failed = matches!(health, Health::Bad | Health::Unsure);
        if has_failed && !is_counted {
            call.note_failed_at(circuit);
        }
        // These are calls that were already under way when their caller was stopped.
        if has_failed && self.circuit.own_circuit(caller, self.circuit.clock.now()).is_some() {
            return;
        }
        self.evidence = Evidence { health, caller: Some(caller), is_counted };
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
        let Self { circuit, ticket, evidence, .. } = &*self;
        let record =
            |machine: &mut Machine, now| machine.record(&circuit.settings, *ticket, *evidence, now);
        if let Some(caller) = circuit.update(record) {
            circuit.stop(caller);
        }
        if ticket.probe.is_some() {
            circuit.queue.wake();
            self.member.iter().for_each(|member| member.wake_watchers());
        }
    }
}
