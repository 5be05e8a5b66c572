//! A limit on the time of a whole call.
//!
//! The deadline goes down with the call, so that the layers below can tell when waiting is in vain.
//! This layer enforces it: by dropping the call until there is a response, and then in its body.

use std::time::Duration;

use tokio::time::Instant;

use crate::call::{
    Call, ChainSettings, InnerError, Middleware, Next, Refusal, Reply, Scoped, impl_layer,
};
use crate::support::setting::Span;

/// Limits the total time of a call, including its time in queues, all of its attempts, and its
/// response's body.
///
/// When the time is up, the caller gets a 504, or a [`BodyError`](crate::BodyError) if it already
/// has the response's headers. The call ends then even if the caller has stopped reading. The
/// layers below do not start a wait that would run past the deadline. If a request has its own
/// [`Deadline`](crate::Deadline), the earlier of the two applies.
///
/// To limit each attempt and then try again, use [`TimeoutLayer`](crate::TimeoutLayer).
///
/// # Where it goes
///
/// Add it to a [`WeirLayer`](crate::WeirLayer) with
/// [`with_deadline`](crate::WeirLayer::with_deadline). In a stack of your own, put it below the
/// meter and above the cache. It limits only what is below it, so below the retries it would limit
/// each attempt, and an attempt that it ended would not be retried.
///
/// # Example
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), tower::BoxError> {
/// # let hanging_client = weir_sim::Sim::builder().fault(weir_sim::Fault::hang()).build();
/// # let request = weir_sim::Chat::new("Hello").request();
/// use std::time::Duration;
/// use tower::{Layer, ServiceExt};
/// use tower_weir::DeadlineLayer;
///
/// let client = DeadlineLayer::new(Duration::from_secs(30)).layer(hanging_client);
/// assert_eq!(client.oneshot(request).await?.status(), 504);
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct DeadlineLayer {
    /// Without it, only a request's own deadline is kept.
    pub(crate) total: Option<Span>,
}

impl DeadlineLayer {
    /// Gives each call this long.
    #[track_caller]
    pub fn new(total: Duration) -> Self {
        Self { total: Some(Span::of("total", total)) }
    }
}

impl_layer!(DeadlineLayer);

impl Middleware for DeadlineLayer {
    const IS_PASSIVE: bool = true;

    async fn call<E: InnerError>(&self, call: &mut Call, next: &Next<E>) -> Result<Reply, E> {
        let now = Instant::now();
        let own_deadline = call.urgency.own_deadline_or(self.total.map(|total| now + total.get()));
        let mut call = Scoped::new(call, |call| &mut call.urgency.own_deadline, own_deadline);
        let urgency = call.urgency.clone();
        if !urgency.is_due_by(now)
            && let Some(result) = urgency.before_deadline(next.call(&mut call)).await
        {
            let mut reply = result?;
            if let Some(deadline) = urgency.deadline() {
                reply.end_by(deadline);
            }
            return Ok(reply);
        }
        Ok(Reply::refuse(Refusal::deadline(), call.is_grpc()))
    }

    fn skips(&self, call: &Call) -> bool {
        self.total.is_none() && call.urgency.deadline().is_none()
    }

    fn configure(&self, settings: &mut ChainSettings) {
        settings.total = settings.total.into_iter().chain(self.total.map(Span::get)).min();
    }
}
