//! One upstream call for many small ones.

mod gather;
mod known;
mod member;
mod merged;
mod turn;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::RwLock;
use serde::Deserialize;
use tokio::time::Instant;

use crate::call::{Call, KeyFn, Objection};
use crate::call::{InnerError, Middleware, Next, impl_layer};
use crate::call::{Refusal, Reply};
use crate::provider::Inputs;
use crate::support::backlog::{self, Backlog};
use crate::support::setting::{Count, FOREVER, Wait, setters};
use gather::{Kind, Table};
use known::Known;
use member::{Batched, Member, Share};

/// Merges concurrent calls for embeddings into one, which counts as one request against a quota.
///
/// Calls are merged if they differ only in their inputs and in headers that are known noise, and
/// have the same priority, [`Scope`](crate::Scope), lane and budget. Each caller gets its own
/// vectors as the provider wrote them, and a share of the usage by the size of its inputs.
///
/// If the provider finds fault with a merged call, its halves are sent again until the bad input
/// is alone. Any caller may leave, and the upstream call is dropped when the last one does.
///
/// Under a [`CacheLayer`](crate::CacheLayer), each input is also cached by itself, so that a partly
/// known list sends only its new inputs. Only those count in its usage.
///
/// Only embeddings in OpenAI's format are merged, as floats or as base64. All else passes through,
/// and so does a call whose route has conditions, since they are about one call.
///
/// A layer of your own below this one sees a merged call with its first caller's extensions. So
/// put the tenant into the request above this layer.
///
/// It belongs inside the cache and single flight, and outside the routes and the retries.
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
    gathering: Table,
    backlog: Backlog,
    /// The key closures of layers below a foreign layer, which show only when they object to a batch.
    keys_below: RwLock<Vec<KeyFn>>,
    has_warned: AtomicBool,
}

/// No stack has more key closures than this. The bound is for a program that keeps making stacks.
const MAX_KEYS_BELOW: usize = 16;

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Settings {
    max_delay: Wait,
    max_inputs: Count,
    max_tokens: Count,
    max_response_bytes: Count,
    max_queue_bytes: Count,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            max_delay: Wait(Duration::from_millis(5)),
            max_inputs: Count(256),
            // A third of what OpenAI takes, since ours is an estimate.
            max_tokens: Count(100_000),
            // OpenAI's largest, 2,048 vectors of 3,072 floats, is about half of this.
            max_response_bytes: Count(256 << 20),
            max_queue_bytes: backlog::DEFAULT_BYTES,
        }
    }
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
        let shared = Shared {
            settings,
            gathering: Table::default(),
            backlog,
            keys_below: RwLock::default(),
            has_warned: AtomicBool::new(false),
        };
        Self { shared: Arc::new(shared) }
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
        match call.body().and_then(|body| Inputs::read(body, call.summary())) {
            Some(inputs)
                if inputs.each.len() <= longest && is_new && call.conditions().is_empty() =>
            {
                Box::pin(self.shared.embed(call, inputs, next)).await
            }
            _ => next.call(call).await,
        }
    }
}

impl Shared {
    /// A chain below a foreign layer has refused a merged call.
    fn learn(&self, objection: &Objection) {
        match objection {
            Objection::DifferentKeys(keys) => {
                let mut known = self.keys_below.write();
                for key in keys {
                    let is_known = known.iter().any(|other| Arc::ptr_eq(&other.0, &key.0));
                    if !is_known && known.len() < MAX_KEYS_BELOW {
                        known.push(key.clone());
                    }
                }
            }
            Objection::Undecidable if !self.has_warned.swap(true, Relaxed) => tracing::warn!(
                "calls are not merged, since a layer below the batch layer changes their keys or \
                 hides their route's conditions"
            ),
            Objection::Undecidable => {}
        }
    }

    /// Answers from the cache as far as it can, and fetches the rest.
    async fn embed<E: InnerError>(
        self: &Arc<Self>,
        call: &mut Call,
        inputs: Inputs,
        next: &Next<E>,
    ) -> Result<Reply, E> {
        let kind = Kind::of(call, &inputs, &self.keys_below.read().clone());
        let Some(mut known) = Known::look_up(call, kind.identity, &inputs).await else {
            return self.fetch(call, kind, inputs, next).await;
        };
        if let Some(reply) = known.answer(call) {
            return Ok(reply);
        }
        loop {
            let (mut rest, missing) = known.request_for_rest(call, &inputs);
            let mut reply = self.fetch(&mut rest, kind, missing, next).await?;
            reply.buffer(FOREVER, self.settings.max_response_bytes.as_usize()).await;
            if let Some(reply) = known.complete(call, reply) {
                return Ok(reply);
            }
        }
    }

    /// Sends `call`, in a batch if it can join one.
    async fn fetch<E: InnerError>(
        self: &Arc<Self>,
        call: &mut Call,
        kind: Kind,
        inputs: Inputs,
        next: &Next<E>,
    ) -> Result<Reply, E> {
        let due = Instant::now() + self.settings.max_delay.get();
        let Some(place) =
            self.backlog.enter(call.body_len()).filter(|_| !call.urgency.is_due_by(due))
        else {
            return next.call(call).await;
        };
        let (member, ticket) = Member::new(call, inputs, next, due, place);
        self.admit(kind, member);
        match ticket.wait(call).await {
            None => Ok(Reply::refuse(Refusal::deadline(), false)),
            Some(Share::Reply(reply)) => Ok(reply),
            Some(Share::Failed(error)) => error.into_result(),
            Some(Share::Alone(turn)) => {
                call.waited += due.elapsed();
                member::send(call, &**next, turn, || ()).await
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
