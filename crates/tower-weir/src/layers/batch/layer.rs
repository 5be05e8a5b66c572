//! The layer, and the way of one call through the cache and a batch.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::cached::CachedInputs;
use super::gather::{BatchKey, Gatherers};
use super::merged::Merger;
use super::pending::{self, Batched, CallResult, PendingCall};
use super::settings::Settings;
use crate::call::{Call, InnerError, Middleware, Next, Refusal, Reply, impl_layer};
use crate::provider::{Inputs, is_signed};
use crate::support::backlog::Backlog;
use crate::support::setting::{Count, FOREVER, Wait, setters};

/// Merges concurrent embedding requests into one, which counts as one request against a quota.
///
/// A request waits for up to [`max_delay`](Self::max_delay), 5 ms by default, for others to join
/// it. Requests are merged if they differ only in their inputs and in headers that do not change
/// the answer. They must also have the same priority, tenant and [`Scope`](crate::Scope), and count
/// against the same limits and budget. Each caller gets its own vectors as the provider wrote them,
/// and a share of the usage in proportion to the size of its inputs.
///
/// If the provider rejects a merged request, its halves are sent again until the bad input is
/// alone. Any caller may drop its call, and the request to the provider is dropped when the last
/// one does.
///
/// Below a [`CacheLayer`](crate::CacheLayer), each input is also cached by itself, so a list that
/// is partly known sends only its new inputs. Only those count in its usage.
///
/// Only embeddings in OpenAI's format are merged, as floats or as base64. All other requests pass
/// through. So does one whose route has conditions, because those are about a single request.
///
/// # Where it goes
///
/// Add it to a [`WeirLayer`](crate::WeirLayer) with [`with_batch`](crate::WeirLayer::with_batch).
/// In a stack of your own, put it below the cache and single flight, and above the routes and the
/// retries. A layer of your own below it sees a merged request with only its first caller's
/// extensions, so set the tenant above it.
///
/// # Example
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), tower::BoxError> {
/// # let provider = weir_sim::Sim::new();
/// # let embed = |text: &str| weir_sim::Embed::new(text).request();
/// use tower::{Layer, ServiceExt};
/// use tower_weir::BatchLayer;
///
/// let client = BatchLayer::new().layer(provider.clone());
/// tokio::try_join!(client.clone().oneshot(embed("river")), client.oneshot(embed("weir")))?;
/// assert_eq!(provider.requests().len(), 1);
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
#[must_use]
pub struct BatchLayer {
    shared: Arc<Shared>,
}

struct Shared {
    settings: Settings,
    merger: Arc<Merger>,
    gatherers: Arc<Gatherers>,
    /// The calls that are in a batch.
    backlog: Backlog,
}

impl BatchLayer {
    /// A layer with the default settings.
    pub fn new() -> Self {
        Self::from_settings(Settings::default())
    }

    setters! {
        /// How long a call waits for others to join it. The default is 5 ms.
        ///
        /// While an earlier batch still waits for quota, the next one stays open: it could not be
        /// sent any sooner.
        max_delay(delay: Duration) as Wait;
        /// The most inputs in a merged call. The default is 256. A longer list is sent as it is.
        max_inputs(inputs: u64) as Count;
        /// The most tokens in a merged call, by the estimate. The default is 100,000.
        max_tokens(tokens: u64) as Count;
        /// The largest response that is taken apart. The default is 256 MiB.
        ///
        /// The callers of a larger one are each sent again, alone.
        max_response_bytes(bytes: u64) as Count;
        /// The memory that requests may take while they are in a batch. Any more are sent alone.
        ///
        /// The default is 2 GiB.
        max_queue_bytes(bytes: u64) as Count;
    }

    pub(crate) fn from_settings(settings: Settings) -> Self {
        let backlog = Backlog::new(settings.max_queue_bytes);
        let merger = Arc::new(Merger::new(&settings));
        let gatherers = Arc::new(Gatherers::new(settings, merger.clone()));
        Self { shared: Arc::new(Shared { settings, merger, gatherers, backlog }) }
    }

    fn with(self, change: impl FnOnce(&mut Settings)) -> Self {
        let mut settings = self.shared.settings;
        change(&mut settings);
        Self::from_settings(settings)
    }
}

impl_layer!(BatchLayer);

impl Middleware for BatchLayer {
    async fn call<E: InnerError>(&self, call: &mut Call, next: &Next<E>) -> Result<Reply, E> {
        let longest = self.shared.settings.max_inputs.as_usize().max(Inputs::MOST);
        let is_new = call.head.extensions.get::<Batched>().is_none();
        // A merged call would need a signature of its own.
        let body = call.body().filter(|_| !is_signed(&call.head));
        match body.and_then(|body| Inputs::read(body, call.summary())) {
            Some(inputs)
                if inputs.each.len() <= longest && is_new && call.conditions().is_empty() =>
            {
                Box::pin(self.shared.embed(call, inputs, next)).await
            }
            _ => next.call(call).await,
        }
    }

    fn skips(&self, call: &Call) -> bool {
        call.summary().format.generates()
    }
}

impl Shared {
    /// Answers from the cache as far as it can, and fetches the rest.
    async fn embed<E: InnerError>(
        &self,
        call: &mut Call,
        inputs: Inputs,
        next: &Next<E>,
    ) -> Result<Reply, E> {
        let batch_key = BatchKey::of(call, &inputs, &self.merger.keys_below.all());
        let Some(mut known) = CachedInputs::look_up(call, batch_key.identity, &inputs).await else {
            return self.fetch(call, batch_key, inputs, next).await;
        };
        if let Some(reply) = known.answer(call) {
            return Ok(reply);
        }
        loop {
            let (mut rest, missing) = known.request_for_rest(call, &inputs);
            let mut reply = self.fetch(&mut rest, batch_key, missing, next).await?;
            reply.buffer(FOREVER, self.settings.max_response_bytes.as_usize()).await;
            if let Some(reply) = known.complete(call, reply) {
                return Ok(reply);
            }
        }
    }

    /// Sends `call`, in a batch if it can join one.
    async fn fetch<E: InnerError>(
        &self,
        call: &mut Call,
        batch_key: BatchKey,
        inputs: Inputs,
        next: &Next<E>,
    ) -> Result<Reply, E> {
        let due = Instant::now() + self.settings.max_delay.get();
        let Some(place) =
            self.backlog.enter(call.body_len()).filter(|_| !call.urgency.is_due_by(due))
        else {
            return next.call(call).await;
        };
        let (member, receiver) = PendingCall::new(call, inputs, next, due, place);
        self.gatherers.admit(batch_key, member);
        match receiver.wait(call).await {
            None => Ok(Reply::refuse(Refusal::deadline(), false)),
            Some(CallResult::Reply(reply)) => Ok(reply),
            Some(CallResult::Failed(error)) => error.into_result(),
            Some(CallResult::Alone(queued)) => {
                call.waited += due.elapsed();
                pending::send(call, &**next, queued, || ()).await
            }
        }
    }
}

impl Default for BatchLayer {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for BatchLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("BatchLayer").field(&self.shared.settings).finish()
    }
}
