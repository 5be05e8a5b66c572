//! The layer, and its loop over the attempts of one call.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::budget::{Budget, Budgets};
use super::policy::{Attempts, Cause, Failure};
use super::settings::Settings;
use crate::call::{Call, InnerError, Middleware, Next, RefusalKind, Reply, WithGroups, impl_layer};
use crate::provider::Verdict;
use crate::support::backlog::Backlog;
use crate::support::setting::{Count, Factor, Span, Wait, setters};
use crate::support::telemetry;

/// Retries a failed request, with exponential backoff and full jitter.
///
/// It retries what the providers' own SDKs do: the statuses 408, 409, 429 and 498, every status
/// from 500 up, and transport errors. It also retries a 200 whose body turns out to be an error, or
/// breaks, before any content has reached the caller. It does not retry what waiting cannot cure,
/// such as a billing error or a refused prompt.
///
/// By default it makes up to five [`attempts`](Self::attempts). The delay before the second is
/// random and at most one second, and that bound then doubles each time. If the provider says how
/// long to wait, as with `Retry-After`, it waits at least that long. When it gives up, the caller
/// gets the provider's last response.
///
/// A call with side effects is retried only if the provider certainly did not process it. gRPC
/// calls, and requests whose bodies are not in memory, are never retried.
///
/// # Where it goes
///
/// Every [`WeirLayer`](crate::WeirLayer) has this layer, and
/// [`with_retry`](crate::WeirLayer::with_retry) replaces it. In a stack of your own, put it above
/// the circuit breaker and the limiter, so that each attempt goes through both.
///
/// # Example
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), tower::BoxError> {
/// # let fault = weir_sim::Fault::status(503).calls(1..=2);
/// # let flaky_client = weir_sim::Sim::builder().fault(fault).build();
/// # let request = weir_sim::Chat::new("Hello").request();
/// use tower::{Layer, ServiceExt};
/// use tower_weir::JitterRetryLayer;
///
/// let client = JitterRetryLayer::new().attempts(3).layer(flaky_client);
/// assert_eq!(client.oneshot(request).await?.status(), 200);
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
#[must_use]
pub struct JitterRetryLayer {
    shared: Arc<Shared>,
}

struct Shared {
    settings: Settings,
    budgets: Budgets,
    /// The calls that wait for their next attempt.
    backlog: Backlog,
}

impl JitterRetryLayer {
    /// A layer with the default settings.
    pub fn new() -> Self {
        Self::from_settings(Settings::default())
    }

    setters! {
        /// The most attempts in all. The default is 5, and 1 turns retries off.
        attempts(attempts: u64) as Count;
        /// The most attempts that may time out, since each may be billed. The default is 2.
        timeout_attempts(attempts: u64) as Count;
        /// The longest first delay, which then doubles. The default is 1 s.
        base_delay(delay: Duration) as Span;
        /// Where the doubling stops, and the longest hint that is waited for. The default is 60 s.
        max_delay(delay: Duration) as Span;
        /// The retries that each call earns for its host and model. The default is 0.2.
        ///
        /// They last a minute, and 120 a minute are free. A throttled call spends none. A share is
        /// rounded up to one in a whole number of calls. Each credential has four a minute even if
        /// others have spent them all.
        retry_ratio(retries: f64) as Factor;
        /// How long a response may be held back, to see whether it fails before any content.
        ///
        /// The default is 5 s, and zero turns it off.
        hold_opening(time: Duration) as Wait;
        /// How much of a response may be held back. The default is 256 KiB.
        max_opening_bytes(bytes: u64) as Count;
        /// The memory that requests may take while they wait to be retried. The default is 2 GiB.
        max_queue_bytes(bytes: u64) as Count;
    }

    pub(crate) fn from_settings(settings: Settings) -> Self {
        let budgets = Budgets::new(settings.retry_ratio);
        let backlog = Backlog::new(settings.max_queue_bytes);
        Self { shared: Arc::new(Shared { settings, budgets, backlog }) }
    }

    fn with(self, change: impl FnOnce(&mut Settings)) -> Self {
        let mut settings = self.shared.settings.clone();
        change(&mut settings);
        Self::from_settings(settings)
    }
}

impl_layer!(JitterRetryLayer);

impl Middleware for JitterRetryLayer {
    async fn call<E: InnerError>(&self, call: &mut Call, next: &Next<E>) -> Result<Reply, E> {
        let Shared { settings, backlog, .. } = &*self.shared;
        let most = call.terms.attempts.unwrap_or(settings.attempts.0);
        if call.body().is_none() || most == 1 {
            return next.call(call).await;
        }
        call.keep = true;
        let budget = self.shared.budgets.earn(call);
        let mut attempts = Attempts::up_to(most);
        let mut last: Option<Box<Result<Reply, E>>> = None;
        loop {
            let sends = call.state.send_count();
            let mut result = next.call(call).await;
            let failure = match &mut result {
                Ok(reply) if tells_less_than_a_failure(reply) => {
                    return last.map_or(result, |last| *last);
                }
                Ok(reply) => {
                    if self.shared.should_hold(reply, call, &attempts) {
                        let (time, bytes) = (settings.hold_opening, settings.max_opening_bytes);
                        Box::pin(reply.hold_opening(time.get(), bytes.as_usize())).await;
                    }
                    Failure::of(reply)
                }
                Err(_) => {
                    Some(Failure::transport(call.state.is_sent_since(sends), call.error_fault))
                }
            };
            let Some(failure) = failure.filter(|_| !is_for_the_route(call)) else { return result };
            let Some(delay) = self.shared.delay(call, failure, &mut attempts, &budget) else {
                return result;
            };
            let Some(_place) = backlog.enter(call.body_len()) else { return result };

            let cause = failure.cause.as_str();
            tracing::info!(cause, attempt = attempts.failed, ?delay, "retrying");
            telemetry::RETRIES.add(&[("cause", cause)], 1);
            // A response that is still open holds a connection and a slot.
            let is_closed = result.as_ref().map_or(true, |reply| reply.as_whole().is_some());
            last = Some(Box::new(result)).filter(|_| is_closed);
            Box::pin(tokio::time::sleep(delay)).await;
        }
    }

    fn with_groups(&self) -> WithGroups {
        WithGroups::Passes
    }
}

/// True if a failed call should go back to its route: to try another member of its group, which
/// needs no backoff, or since it has used up its attempts at all of them.
fn is_for_the_route(call: &Call) -> bool {
    let candidates = call.group.as_ref().map(|group| &group.candidates);
    candidates.is_some_and(|it| it.has_untried() || it.left().is_empty())
}

/// True for a refusal that tells the caller less than the provider's last failure would.
fn tells_less_than_a_failure(reply: &Reply) -> bool {
    reply.verdict() == Verdict::Refused && reply.refusal() != Some(RefusalKind::BudgetExceeded)
}

impl Shared {
    /// True if the start of `reply` should be held back, since a failure in it could be retried.
    fn should_hold(&self, reply: &Reply, call: &Call, attempts: &Attempts) -> bool {
        reply.as_whole().is_none()
            && !self.settings.hold_opening.0.is_zero()
            && !call.summary().is_stateful
            && !attempts.is_last()
    }

    /// The wait until the next attempt, if there is to be one.
    fn delay(
        &self,
        call: &Call,
        failure: Failure,
        attempts: &mut Attempts,
        budget: &Budget,
    ) -> Option<Duration> {
        let left = call.urgency.deadline().map(|deadline| deadline.duration_since(Instant::now()));
        let is_stateful = call.summary().is_stateful;
        let delay =
            attempts.backoff(&self.settings, failure, is_stateful, left, fastrand::f64())?;
        // A call that has somewhere else to go does not sit out a throttle.
        let is_throttled = failure.cause == Cause::Throttled;
        if is_throttled && call.max_wait.is_some_and(|max_wait| delay > max_wait) {
            return None;
        }
        let is_free = is_throttled || call.state.has_waiting_breaker();
        (is_free || self.budgets.spend(budget, call)).then_some(delay)
    }
}

impl Default for JitterRetryLayer {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for JitterRetryLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("JitterRetryLayer").field(&self.shared.settings).finish()
    }
}
