//! Not calling a provider that is failing.

mod circuit;
mod machine;
mod settings;
mod tally;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use tokio::time::{Instant, timeout_at};

use crate::call::{Call, ChainSettings};
use crate::call::{InnerError, Middleware, Next, impl_layer};
use crate::call::{Refusal, RefusalKind, Reply};
use crate::endpoint::{self, Keyed, OVERFLOW};
use crate::provider::Verdict;
use crate::support::backlog::Backlog;
use crate::support::clock::Clock;
use crate::support::setting::{Count, Hook, Share, Span, Window, setters};
use crate::support::telemetry::{self, Gauges, Publisher, Readings};
pub use circuit::CircuitSnapshot;
use circuit::{Circuit, Permit};
use machine::Health;
pub(crate) use settings::Settings;
pub use settings::{CircuitState, WhenOpen};

/// Stops calling a host and model that fail, and tries them again after a while.
///
/// A call is judged when its body ends. 5xx, timeouts, transport errors and broken streams are
/// failures. 429 and the other 4xx count neither way.
///
/// It belongs inside the retries and outside the limiter. Then an open circuit spends no quota,
/// and calls that are queued when it opens are not sent.
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), tower::BoxError> {
/// # let failing_client = weir_sim::Sim::builder().fault(weir_sim::Fault::status(500)).build();
/// # let request = || weir_sim::Chat::new("Hello").request();
/// use tower::{Layer, ServiceExt};
/// use tower_weir::{CircuitBreakerLayer, CircuitState};
///
/// let breaker = CircuitBreakerLayer::new().min_calls(3);
/// let client = breaker.layer(failing_client);
/// for status in [500, 500, 500, 503] {
///     assert_eq!(client.clone().oneshot(request()).await?.status(), status);
/// }
/// assert_eq!(breaker.snapshot()[0].state(), CircuitState::Open);
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
#[must_use]
pub struct CircuitBreakerLayer {
    shared: Arc<Shared>,
}

struct Shared {
    settings: Arc<Settings>,
    circuits: Keyed<Circuit>,
    backlog: Backlog,
    clock: Clock,
    publisher: Publisher,
}

/// A call that waits looks again this much later for each attempt that it has made, so that the
/// probes are those with the most attempts left.
const HANDICAP: Duration = Duration::from_millis(5);

impl CircuitBreakerLayer {
    /// A layer with the default settings.
    pub fn new() -> Self {
        Self::from_settings(Settings::default())
    }

    setters! {
        /// The share of failed calls at which a circuit opens. The default is 0.3.
        failure_rate(share: f64) as Share;
        /// The fewest calls in the window on which a circuit opens. The default is 20.
        min_calls(calls: u64) as Count;
        /// How long a call counts for. The default is 60 s.
        window(window: Duration) as Window;
        /// How long a circuit stays open before it lets probes through. The default is 30 s.
        open_for(time: Duration) as Span;
        /// How many probes may be out at once. The first to end decides. The default is 3.
        probes(probes: u64) as Count;
        /// How long a probe keeps its place from another. The default is 30 s.
        probe_timeout(time: Duration) as Span;
        /// What becomes of calls while their circuit is open. By default they are refused.
        ///
        /// Where they wait, [`min_calls`](Self::min_calls) failures in a row also open it.
        when_open(when_open: WhenOpen);
        /// How many circuits are kept. Any more share one. The default is 10,000.
        max_circuits(circuits: u64) as Count;
        /// The memory that requests may take while they wait. The default is 2 GiB.
        max_queue_bytes(bytes: u64) as Count;
    }

    /// Gives each key its own circuit, in place of each host and model.
    pub fn key(self, key: impl Fn(&Parts) -> String + Send + Sync + 'static) -> Self {
        self.with(|settings| settings.key = Some(Hook(Arc::new(key))))
    }

    /// Calls `on_change` with a circuit's key, which is `host/model` by default, and its new state.
    pub fn on_change(self, on_change: impl Fn(&str, CircuitState) + Send + Sync + 'static) -> Self {
        self.with(|settings| settings.on_change = Some(Hook(Arc::new(on_change))))
    }

    /// Every circuit as it is now, in the order of their names.
    pub fn snapshot(&self) -> Vec<CircuitSnapshot> {
        self.shared.snapshot()
    }

    pub(crate) fn from_settings(settings: Settings) -> Self {
        let shared = Shared {
            circuits: Keyed::new(settings.max_circuits),
            backlog: Backlog::new(settings.max_queue_bytes),
            settings: Arc::new(settings),
            clock: Clock::start(),
            publisher: Publisher::default(),
        };
        Self { shared: Arc::new(shared) }
    }

    fn with(self, change: impl FnOnce(&mut Settings)) -> Self {
        let mut settings = Settings::clone(&self.shared.settings);
        change(&mut settings);
        Self::from_settings(settings)
    }
}

impl_layer!(CircuitBreakerLayer);

impl Middleware for CircuitBreakerLayer {
    async fn call<E: InnerError>(&self, call: &mut Call, next: &Next<E>) -> Result<Reply, E> {
        let circuit = self.shared.circuit_of(call);
        self.shared.keep_published();
        let waits = self.shared.settings.when_open == WhenOpen::Wait && call.max_wait.is_none();
        if waits {
            call.keep = true;
            call.state.note_waiting_breaker();
        }
        let journey = call.state.clone();
        loop {
            let admitted = match circuit.admit() {
                Err(_) if waits => Box::pin(self.shared.wait(&circuit, call)).await,
                other => other.map_err(|denial| self.shared.refusal(&circuit, denial)),
            };
            let permit = match admitted {
                Ok(permit) => permit,
                Err(refusal) => return Ok(Reply::refuse(refusal, call.is_grpc())),
            };
            let mark = journey.send_count();
            match permit.unless_recalled(next.call(call), || journey.is_sent_since(mark)).await {
                Some(result) => return judge(result, permit),
                None if call.is_spent => return Ok(Reply::refuse(open(&circuit), call.is_grpc())),
                None => {}
            }
        }
    }

    fn configure(&self, intake: &mut ChainSettings) {
        intake.keys.extend(self.shared.settings.key.clone());
    }
}

fn judge<E>(mut result: Result<Reply, E>, permit: Permit) -> Result<Reply, E> {
    match &mut result {
        Err(_) => permit.settle(Health::Bad),
        Ok(reply) if reply.refusal().is_some() && !reply.is_timeout() => {}
        Ok(reply) => reply.on_end(|ending| match ending.verdict {
            Verdict::Success => permit.settle(Health::Good),
            Verdict::Failed => permit.settle(Health::Bad),
            _ => {}
        }),
    }
    result
}

fn open(circuit: &Circuit) -> Refusal {
    let message = format!("the circuit for {} is open, after too many failures", circuit.name);
    Refusal::new(RefusalKind::CircuitOpen, message)
}

impl Shared {
    fn circuit_of(&self, call: &Call) -> Arc<Circuit> {
        let get = |name: &str, key: &str| {
            self.circuits.get(
                name,
                || self.clock.now(),
                |name| {
                    let key = endpoint::abridged(if name == OVERFLOW { name } else { key });
                    Circuit::new(name, key, self.settings.clone(), self.clock)
                },
            )
        };
        match self.settings.key.as_ref().map(|key| key.0(&call.head)) {
            Some(key) => get(&endpoint::disguise(key.as_bytes()), &key),
            None => get(call.summary().host_and_model(), call.summary().host_and_model()),
        }
    }

    fn refusal(&self, circuit: &Circuit, (state, until): (CircuitState, Duration)) -> Refusal {
        let wait = until.saturating_sub(self.clock.now());
        // A probe may end at any moment.
        let soon = if state == CircuitState::Open { wait } else { Duration::from_secs(1) };
        open(circuit).with_retry_after(wait.min(soon))
    }

    async fn wait(&self, circuit: &Arc<Circuit>, call: &Call) -> Result<Permit, Refusal> {
        let Some(_place) = self.backlog.enter(call.body_len()) else {
            let limit = self.backlog.max_bytes;
            let message = format!("calls that wait for a circuit fill max_queue_bytes of {limit}");
            return Err(Refusal::new(RefusalKind::QueueFull, message));
        };
        tracing::debug!(circuit = &*circuit.name, "waiting for the circuit to close");
        let mut since = Instant::now();
        loop {
            let room = circuit.on_room.notified();
            let (state, until) = match circuit.admit() {
                Ok(permit) => return Ok(permit),
                Err(denial) => denial,
            };
            let again = self.clock.instant_of(until) + HANDICAP * call.state.attempts().min(20);
            if call.urgency.is_due_by(if state == CircuitState::Open { again } else { since }) {
                return Err(self.refusal(circuit, (state, until)));
            }
            _ = timeout_at(call.urgency.deadline().map_or(again, |due| due.min(again)), room).await;
            let before = std::mem::replace(&mut since, Instant::now());
            call.state.add_queued(since - before);
        }
    }

    fn snapshot(&self) -> Vec<CircuitSnapshot> {
        self.circuits.all(self.clock.now()).iter().map(|circuit| circuit.snapshot()).collect()
    }
}

impl Gauges for Shared {
    fn publisher(&self) -> &Publisher {
        &self.publisher
    }

    fn publish(&self, readings: &mut Readings) -> bool {
        use CircuitState::{Closed, HalfOpen, Open};
        let circuits = self.snapshot();
        let mut by_label: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for circuit in &circuits {
            let label = telemetry::label(&circuit.name, circuit.calls > circuit.failures);
            by_label.entry(label).or_default().push(circuit.state);
        }
        for (label, states) in by_label {
            for state in [Closed, Open, HalfOpen] {
                let count = states.iter().filter(|&&other| other == state).count();
                let labels = [("circuit", label), ("state", state.as_str())];
                readings.set(&telemetry::CIRCUITS, &labels, count as f64);
            }
        }
        // A call in flight may yet change its circuit.
        circuits.iter().any(|circuit| circuit.state == Open) || self.circuits.is_any_in_use()
    }
}

impl Default for CircuitBreakerLayer {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for CircuitBreakerLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CircuitBreakerLayer").field(&self.shared.settings).finish()
    }
}
