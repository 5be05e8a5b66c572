//! The layer, and its loop over the targets of one call.

use std::sync::Arc;

use http::request::Parts;
use tokio::time::Instant;

use super::answer::Answer;
use super::target::{self, Target};
use crate::call::{
    Call, ChainSettings, InnerError, Middleware, Next, OPENING_BYTES, OPENING_PATIENCE, Reply,
    impl_layer,
};
use crate::provider::{PricedAs, Summary};
use crate::support::setting::{ByModel, ConfigError};
use crate::support::telemetry;

/// Sends a call for a model to the first of a list of [`Target`]s that can answer it.
///
/// That serves both for tiers, where a condition sends short calls to a cheap model, and for
/// fallback. The next target is tried when one fails, has an open circuit, has no quota left, or
/// would keep the call waiting for longer than its [`max_wait`](Target::max_wait). A caller's own
/// error is returned at once. When all fail, the caller gets the last response that a provider
/// gave. `x-weir-target` and [`Report::target`](crate::Report::target) say which one answered.
///
/// Only the model, URL and credential change. Another host or account is sent just the headers
/// that are known not to identify the caller. What the client below adds is out of sight, so do
/// not give it a default credential.
///
/// A stream moves on only if it fails before any content, so its opening is held for up to 5 s. A
/// call that refers to something which the provider keeps never leaves its host, and one with side
/// effects is sent to one target only. One that replays encrypted reasoning stays at its first
/// target's host. A call that no target takes passes through.
///
/// It belongs inside the cache, which does not keep a fallback's answers, and outside the retries,
/// the circuit breaker and the limiter, so that each target has its own.
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), tower::BoxError> {
/// # let outage = weir_sim::Fault::status(503).model("gpt-4.1-mini");
/// # let provider = weir_sim::Sim::builder().fault(outage).build();
/// # let request = weir_sim::Chat::new("Hello").model("smart").request();
/// # let key = "sk-other";
/// use tower::{Layer, ServiceExt};
/// use tower_weir::{RouteLayer, Target};
///
/// let routes = RouteLayer::new().route("smart", [
///     Target::new("gpt-4.1-mini").max_input_tokens(2000),
///     Target::new("deepseek-chat").base_url("https://api.deepseek.com").api_key(key),
/// ]);
/// // The first target is down.
/// let response = routes.layer(provider).oneshot(request).await?;
/// assert_eq!(response.headers()["x-weir-target"], "deepseek-chat");
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct RouteLayer {
    routes: Arc<ByModel<Vec<Target>>>,
}

/// The `[routes]` table.
pub(crate) type Settings = ByModel<Vec<target::Settings>>;

impl RouteLayer {
    /// A layer with no routes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sends calls for `model` to `targets`, in this order. A name that ends in `*` stands for all
    /// that begin like it.
    #[track_caller]
    pub fn route(
        mut self,
        model: impl Into<String>,
        targets: impl IntoIterator<Item = Target>,
    ) -> Self {
        let targets: Vec<_> = targets.into_iter().collect();
        assert!(!targets.is_empty(), "a route must have at least one target");
        Arc::make_mut(&mut self.routes).0.insert(model.into(), targets);
        self
    }

    pub(crate) fn from_settings(settings: Settings) -> Result<Self, ConfigError> {
        settings.0.into_iter().try_fold(Self::new(), |layer, (model, targets)| {
            let key = format!("routes.{model:?}");
            if targets.is_empty() {
                return Err(ConfigError::new(key, "must have at least one target"));
            }
            let read = |(at, target)| Target::from_settings(target, &format!("{key}[{at}]"));
            let targets: Result<Vec<_>, _> = targets.into_iter().enumerate().map(read).collect();
            Ok(layer.route(model, targets?))
        })
    }

    fn conditions_for(&self, head: &Parts, body: &[u8], request: &Summary) -> Vec<bool> {
        let route = self.routes.get(request.model_to_route()).into_iter().flatten();
        route.filter(|it| it.has_condition()).map(|it| it.takes(head, body, request)).collect()
    }

    /// The targets that `call` may go to, in order.
    fn targets_for(&self, call: &Call) -> Vec<&Target> {
        let request = call.summary();
        let Some((route, body)) = self.routes.get(request.model_to_route()).zip(call.body()) else {
            return Vec::new();
        };
        let most = if request.is_stateful { 1 } else { route.len() };
        let willing = route.iter().filter(|target| target.takes(&call.head, body, request));
        let mut targets: Vec<_> = willing.take(most).collect();
        // The first target is where the earlier turns went, and no other host can read their
        // reasoning.
        if let Some(first) = targets.first().copied().filter(|_| request.is_sealed) {
            targets.retain(|target| target.destination.has_host_of(&first.destination, &call.head));
        }
        targets
    }
}

impl_layer!(RouteLayer);

impl Middleware for RouteLayer {
    async fn call<E: InnerError>(&self, call: &mut Call, next: &Next<E>) -> Result<Reply, E> {
        let targets = self.targets_for(call);
        let mut best: Option<Answer<'_, E>> = None;
        for (place, &target) in targets.iter().enumerate() {
            let has_next = place + 1 < targets.len();
            let Some(result) = Box::pin(ask(target, call, next, has_next)).await else { continue };
            let answer = Answer { result, target, is_fallback: place > 0 };
            if let Some(earlier) = best.take_if(|_| answer.cannot_unseal(call)) {
                return earlier.deliver(call);
            }
            let Some(cause) = answer.reason_to_move_on(call) else { return answer.deliver(call) };
            if !has_next || call.urgency.is_due_by(Instant::now()) {
                return answer.or(best).deliver(call);
            }
            tracing::info!(from = &*target.name.text, cause, "trying the next target");
            let from = telemetry::label(&target.name.text, true);
            telemetry::FALLBACKS.add(&[("from", from), ("cause", cause)], 1);
            // A response that is still open holds a connection and a slot.
            if answer.result.as_ref().map_or(true, |reply| reply.as_whole().is_some()) {
                best = Some(answer.or(best));
            }
        }
        match best {
            Some(answer) => answer.deliver(call),
            None => next.call(call).await,
        }
    }

    fn configure(&self, settings: &mut ChainSettings) {
        if self.routes.0.values().flatten().any(Target::has_condition) {
            let layer = self.clone();
            settings.conditions.push(Arc::new(move |head, body, request| {
                layer.conditions_for(head, body, request)
            }));
        }
    }
}

/// Sends `call` to `target`, unless its model cannot be changed.
async fn ask<E: InnerError>(
    target: &Target,
    call: &Call,
    next: &Next<E>,
    has_next: bool,
) -> Option<Result<Reply, E>> {
    let (mut head, body, mask) =
        target.destination.address(&call.head, call.body()?, call.summary())?;
    head.extensions.remove::<PricedAs>();
    if target.name.text != target.destination.model {
        head.extensions.insert(PricedAs(target.name.text.clone()));
    }
    let mut routed = call.derive(head, body);
    routed.mask = mask.or(routed.mask);
    if has_next {
        routed.max_wait = call.max_wait.into_iter().chain([target.max_wait.get()]).min();
    }
    let mut result = next.call(&mut routed).await;
    if let (Ok(reply), true) = (&mut result, has_next) {
        reply.hold_opening(OPENING_PATIENCE, OPENING_BYTES).await;
    }
    Some(result)
}
