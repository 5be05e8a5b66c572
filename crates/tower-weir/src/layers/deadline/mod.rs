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

/// Ends a call that takes too long in all: its queue, its attempts and its body.
///
/// The caller gets a 504, or a [`BodyError`](crate::BodyError) if the headers have gone out. The
/// call ends then even if its caller has stopped reading. The layers below start no wait that would
/// pass the deadline. A request's own [`Deadline`](crate::Deadline) applies if it is the earlier one.
///
/// It limits what is below it, so it belongs inside the meter and outside the cache. Below the
/// retries it would limit each attempt, and one that it ended would not be tried again:
/// [`TimeoutLayer`](crate::TimeoutLayer) is the layer for that.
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

    fn configure(&self, settings: &mut ChainSettings) {
        settings.total = settings.total.into_iter().chain(self.total.map(Span::get)).min();
    }
}
