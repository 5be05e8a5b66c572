//! The layer, and its table of the flights that are under way.

use std::fmt;
use std::future::poll_fn;
use std::sync::{Arc, Weak};

use dashmap::Entry;
use http::Response;
use serde::Deserialize;
use tokio::time::Instant;

use super::flight::{Answer, Attempt, Flight, Subscription, Table};
use crate::body::Body;
use crate::call::{
    Call, InnerError, Middleware, Next, Refusal, RefusalKind, Reply, Reuse, SharedError, Source,
    impl_layer,
};
use crate::provider::Verdict;
use crate::support::setting::{Count, setters};
use crate::support::store::Identity;

/// Lets identical requests that are in flight at the same time share one request to the provider.
///
/// Requests are identical by the same rule as for the [`CacheLayer`](crate::CacheLayer). Unlike the
/// cache, this layer keeps nothing once the response has ended.
///
/// It works for streams too: a caller that joins late gets the stream from its start. Any caller
/// may drop its call, and the request to the provider is dropped when the last one does. Each
/// caller keeps its own deadline, and a refusal by a layer below is not shared.
///
/// Calls that may have side effects, gRPC calls, and requests with `Cache-Control: no-cache` or
/// `no-store` are never shared.
///
/// # Where it goes
///
/// Add it to a [`WeirLayer`](crate::WeirLayer) with
/// [`with_single_flight`](crate::WeirLayer::with_single_flight). In a stack of your own, put it
/// below the cache and above the retries.
///
/// # Example
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), tower::BoxError> {
/// # let provider = weir_sim::Sim::new();
/// # let request = || weir_sim::Chat::new("Hello").request();
/// use tower::{Layer, ServiceExt};
/// use tower_weir::SingleFlightLayer;
///
/// let client = SingleFlightLayer::new().layer(provider.clone());
/// tokio::try_join!(client.clone().oneshot(request()), client.oneshot(request()))?;
/// assert_eq!(provider.requests().len(), 1);
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct SingleFlightLayer {
    settings: Settings,
    flights: Arc<Table>,
}

/// The `[single_flight]` table.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Settings {
    max_buffer_bytes: Count,
}

impl Default for Settings {
    fn default() -> Self {
        // A stream of 100,000 tokens, at about 300 bytes an event, fits in this.
        Self { max_buffer_bytes: Count(32 << 20) }
    }
}

impl SingleFlightLayer {
    /// A layer with the default settings.
    pub fn new() -> Self {
        Self::default()
    }

    setters! {
        /// How much of a stream is kept for callers that are behind. The default is 32 MiB.
        ///
        /// Nobody joins a stream that has grown past it, and a reader that falls further behind
        /// gets [`BodyErrorKind::Lagged`](crate::BodyErrorKind::Lagged).
        max_buffer_bytes(bytes: u64) as Count;
    }

    pub(crate) fn from_settings(settings: Settings) -> Self {
        Self { settings, flights: Arc::default() }
    }

    fn with(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(&mut self.settings);
        Self::from_settings(self.settings)
    }

    /// A subscription to the flight for `identity`, which is started if none can be joined. `None`
    /// if that flight is this very call, as when a stack has this layer twice.
    fn subscribe<E: InnerError>(
        &self,
        identity: Identity,
        call: &mut Call,
        next: &Next<E>,
    ) -> Option<Subscription> {
        let mut too_late = Weak::new();
        loop {
            // A flight must be neither locked nor dropped while the table is locked.
            let found = match self.flights.entry(identity) {
                Entry::Occupied(entry) if !entry.get().ptr_eq(&too_late) => entry.get().clone(),
                entry => {
                    let limit = self.settings.max_buffer_bytes.as_usize();
                    let mut shared = call.detach();
                    let callers = shared.urgency.share();
                    let (state, table) = (shared.state.clone(), self.flights.clone());
                    let attempt = attempt(shared, next.clone());
                    let flight = Flight::new(attempt, state, callers, identity, table, limit);
                    let flight = Arc::new(flight);
                    entry.insert(Arc::downgrade(&flight));
                    return Some(Subscription::new(flight, true));
                }
            };
            match found.upgrade() {
                Some(flight) if call.urgency.is_below(&flight.callers) => return None,
                Some(flight) if flight.can_be_joined() => {
                    flight.callers.join(&call.urgency);
                    return Some(Subscription::new(flight, false));
                }
                _ => too_late = found,
            }
        }
    }
}

impl_layer!(SingleFlightLayer);

impl Middleware for SingleFlightLayer {
    async fn call<E: InnerError>(&self, call: &mut Call, next: &Next<E>) -> Result<Reply, E> {
        let is_shareable = call.reuse() == Reuse::Any && !call.summary().is_stateful;
        let Some(identity) = is_shareable.then(|| call.identity()).flatten() else {
            return next.call(call).await;
        };
        let urgency = call.urgency.clone();
        loop {
            let Some(subscription) = self.subscribe(identity, call, next) else {
                return next.call(call).await;
            };
            let joined = (!subscription.is_first).then(Instant::now);
            let Some(answer) =
                urgency.before_deadline(poll_fn(|cx| subscription.poll_answer(cx))).await
            else {
                return Ok(Reply::refuse(Refusal::deadline(), false));
            };
            if joined.is_some() && !matches!(answer, Answer::StartOver) {
                call.state.adopt_answer_of(&subscription.flight.state, Source::Flight);
            }
            let reply = match answer {
                Answer::Reply(reply) => reply,
                Answer::Stream(head) => Reply::new(
                    Response::from_parts(head, Body::stream(subscription)),
                    call.summary(),
                ),
                Answer::Failed(error) => error.into_result()?,
                Answer::StartOver => match joined {
                    Some(joined) => {
                        call.waited += joined.elapsed();
                        continue;
                    }
                    None => Reply::refuse(
                        Refusal::new(RefusalKind::SharedCallFailed, "a shared call panicked"),
                        false,
                    ),
                },
            };
            // After a failure, a layer above may try again.
            call.recorder.take_if(|_| reply.verdict() == Verdict::Success);
            return Ok(reply);
        }
    }
}

/// The upstream call, which outlives any one caller.
fn attempt<E: InnerError>(mut call: Call, next: Next<E>) -> Attempt {
    Box::pin(async move {
        let recorder = call.recorder.take();
        let mut reply = next.call(&mut call).await.map_err(SharedError::new)?;
        if let Some(recorder) = recorder {
            recorder(&call.state, &mut reply);
        }
        Ok(reply)
    })
}

impl fmt::Debug for SingleFlightLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SingleFlightLayer").field(&self.settings).finish()
    }
}

#[cfg(test)]
mod tests {
    use tower::{Layer, ServiceExt};
    use weir_sim::{Chat, Sim};

    #[tokio::test(start_paused = true)]
    async fn a_flight_leaves_the_table_with_its_last_caller() {
        let layer = super::SingleFlightLayer::new();
        let call = layer.layer(Sim::new()).oneshot(Chat::new("Hello").stream().request());
        let response = call.await.unwrap();
        assert_eq!(layer.flights.len(), 1);
        drop(response);
        assert!(layer.flights.is_empty());
    }
}
