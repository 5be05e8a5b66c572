//! The layer as a user builds it, and what it does with each call.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;

use super::circuit::{CircuitSnapshot, Permit};
use super::circuits::Circuits;
use super::gate::MemberCircuits;
use super::machine::Health;
use super::settings::{CircuitState, Settings, WhenOpen};
use crate::call::{
    Call, CallerId, Candidates, ChainSettings, InnerError, Middleware, Next, Reply, SendWatch,
    WithGroups, impl_layer,
};
use crate::provider::{Fault, Owner, Verdict};
use crate::support::setting::{Count, Hook, Share, Span, Window, setters};
use crate::support::telemetry::Gauges;
use crate::wait::{self, WaitRules};

/// Stops sending requests to a host and model that keep failing, and tries them again after a
/// while.
///
/// Each host and model has a circuit. By default it opens when 30% of the last minute's calls have
/// failed, if there were at least 20. Calls then get a 503 at once, or wait if you set
/// [`when_open`](Self::when_open). After 30 s a few calls are let through as probes, and the
/// circuit closes if the first of them to end has succeeded.
///
/// A call is judged when its body ends, so a stream that breaks after a 200 is a failure. So are
/// 5xx responses, timeouts and transport errors. A 429, or a 4xx that is the caller's own error,
/// counts neither way. A call counts once, however often it is retried. If the failures come from
/// one tenant or API key while others succeed, only that caller is stopped.
///
/// # Where it goes
///
/// Every [`WeirLayer`](crate::WeirLayer) has this layer, and
/// [`with_circuit_breaker`](crate::WeirLayer::with_circuit_breaker) replaces it. In a stack of your
/// own, put it below the retries and above the limiter. An open circuit then uses no quota, and
/// calls that are queued when it opens are not sent.
///
/// # Example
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
    circuits: Arc<Circuits>,
}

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
        self.circuits.snapshot()
    }

    pub(crate) fn from_settings(settings: Settings) -> Self {
        Self { circuits: Arc::new(Circuits::new(settings)) }
    }

    fn with(self, change: impl FnOnce(&mut Settings)) -> Self {
        let mut settings = Settings::clone(&self.circuits.settings);
        change(&mut settings);
        Self::from_settings(settings)
    }
}

impl_layer!(CircuitBreakerLayer);

impl Middleware for CircuitBreakerLayer {
    async fn call<E: InnerError>(&self, call: &mut Call, next: &Next<E>) -> Result<Reply, E> {
        self.circuits.keep_published();
        // A call with a `max_wait` has another target to go to.
        let waits = self.circuits.settings.when_open == WhenOpen::Wait && call.max_wait.is_none();
        if waits {
            call.keep = true;
            call.state.note_waiting_breaker();
        }
        if let Some(group) = &call.group {
            return Box::pin(self.call_group(group.candidates.clone(), waits, call, next)).await;
        }
        let (shared, caller) = (self.circuits.circuit_of(call), call.caller());
        loop {
            let circuit = shared.for_caller(caller);
            let permit = if waits {
                // The probes should be the calls that have the most attempts left.
                let rules = WaitRules { handicap: call.state.attempts(), ..WaitRules::default() };
                Box::pin(wait::acquire(&circuit, call, (), rules)).await
            } else {
                circuit.admit_now()
            };
            let permit = match permit {
                Ok(permit) => permit,
                Err(refusal) => return Ok(Reply::refuse(refusal, call.is_grpc())),
            };
            let send = SendWatch::start(&call.state);
            match permit.unless_recalled(next.call(call), &send).await {
                Some(result) => return judge(result, permit, caller, call),
                None if call.is_spent => {
                    return Ok(Reply::refuse(circuit.open_refusal(), call.is_grpc()));
                }
                None => {}
            }
        }
    }

    fn configure(&self, chain: &mut ChainSettings) {
        chain.keys.extend(self.circuits.settings.key.clone());
    }

    fn with_groups(&self) -> WithGroups {
        WithGroups::Passes
    }
}

impl CircuitBreakerLayer {
    /// Keeps the call from the members whose circuits are open, and judges the one that it goes to.
    async fn call_group<E: InnerError>(
        &self,
        candidates: Arc<Candidates>,
        waits: bool,
        call: &mut Call,
        next: &Next<E>,
    ) -> Result<Reply, E> {
        let caller = call.caller();
        let gate = MemberCircuits::new(&self.circuits, &candidates.list, caller, waits);
        call.group.iter_mut().for_each(|group| group.gates.push(gate.clone()));
        let result = next.call(call).await;
        call.group.iter_mut().for_each(|group| drop(group.gates.pop()));
        match gate.take_permit() {
            Some(permit) => judge(result, permit, caller, call),
            None => result,
        }
    }
}

/// Has the circuit record how the attempt ends.
fn judge<E>(
    mut result: Result<Reply, E>,
    permit: Permit,
    caller: CallerId,
    call: &Call,
) -> Result<Reply, E> {
    match &mut result {
        Err(_) => permit.settle(health_after(call.error_fault), caller, &call.state),
        Ok(reply) if reply.refusal().is_some() && !reply.is_timeout() => {}
        Ok(reply) => {
            let state = call.state.clone();
            reply.on_end(move |ending| match (ending.verdict, ending.fault) {
                (Verdict::Success, _) => permit.settle(Health::Good, caller, &state),
                (Verdict::Failed, Some(fault)) => {
                    permit.settle(health_after(fault), caller, &state);
                }
                _ => {}
            });
        }
    }
    result
}

/// What a failure says about the provider.
fn health_after(fault: Fault) -> Health {
    match fault.owner {
        Owner::Endpoint if fault.is_sure => Health::Bad,
        Owner::Endpoint => Health::Unsure,
        Owner::Call | Owner::Credential | Owner::Us => Health::Unknown,
    }
}

impl Default for CircuitBreakerLayer {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for CircuitBreakerLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CircuitBreakerLayer").field(&self.circuits.settings).finish()
    }
}
