//! A limit on the time of a whole call.

use std::time::Duration;

use crate::call::reply::{Refusal, Reply};
use crate::call::service::{Fault, Middleware, Next, impl_layer};
use crate::call::{Call, Intake};
use crate::support::clock::before;
use crate::support::setting::Span;

/// Ends a call that takes too long in all: its queue, its attempts and its body.
///
/// The caller gets a 504, or a [`BodyError`](crate::BodyError) if the headers have gone out. The
/// layers below start no wait that would pass the deadline. A request's own
/// [`Deadline`](crate::Deadline) applies if it is the earlier one.
///
/// It belongs inside the meter and outside the cache. [`TimeoutLayer`](crate::TimeoutLayer) limits
/// a single attempt.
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
    async fn call<E: Fault>(&self, call: &mut Call, next: &Next<E>) -> Result<Reply, E> {
        let Some(deadline) = call.deadline() else { return next.call(call).await };
        let is_in_time = !call.is_due_by(tokio::time::Instant::now());
        if is_in_time && let Some(result) = before(Some(deadline), next.call(call)).await {
            let mut reply = result?;
            reply.guard(|body| body.with_deadline(deadline));
            return Ok(reply);
        }
        Ok(Reply::refuse(Refusal::deadline(), call.is_grpc()))
    }

    fn amend(&self, intake: &mut Intake) {
        intake.total = intake.total.into_iter().chain(self.total.map(Span::get)).min();
    }
}
