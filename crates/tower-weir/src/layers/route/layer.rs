//! The layer as a user builds it and changes it, and what it does with each call.

use std::fmt;
use std::pin::pin;
use std::sync::Arc;

use futures_util::future::{Either, select};
use tokio::time::Instant;

use super::accounts::DEFAULT_REFERENCES;
use super::failover::Failover;
use super::routes::Routes;
use super::snapshot::MemberSnapshot;
use super::table::{self, Route, Table};
use super::target::{self, Target};
use crate::call::{
    Call, ChainSettings, InnerError, Middleware, Next, Reply, SendWatch, WithGroups, impl_layer,
};
use crate::support::setting::{ByModel, ConfigError, Count};

/// Sends a request for a model to the first of a list of [`Target`]s that can answer it, or spreads
/// requests over a [group](Target::group) of them.
///
/// Use it to fall back to another model or provider, to send short prompts to a cheaper model, or
/// to use several keys or regions at once. A request that no target takes passes through unchanged.
/// The `x-weir-target` header and [`Report::target`](crate::Report::target) say which target
/// answered.
///
/// Only the model, the URL and the credential change. Nothing is translated between APIs. Another
/// host or account is sent only the headers that are known not to identify the caller. This layer
/// cannot remove what your HTTP client adds below it, so do not give that client a default
/// credential.
///
/// # When a call moves on
///
/// The next target is tried when one fails, has an open circuit, has no quota left, finds the
/// prompt too long, or would keep the call waiting for longer than its
/// [`max_wait`](Target::max_wait). An error that is the caller's own, such as a 400, is returned at
/// once. If all targets fail, the caller gets the most useful failure, which is a temporary one if
/// there was any.
///
/// A stream moves on only if it fails before any content, so its first events are held back for up
/// to 5 s. A call with side effects never moves on once a provider may have acted on it. A call
/// that refers to something which a provider has stored, or that replays encrypted reasoning, goes
/// to the member of a group that made that thing. In a route with no group, it stays at one host.
///
/// # Where it goes
///
/// Add it to a [`WeirLayer`](crate::WeirLayer) with [`with_route`](crate::WeirLayer::with_route).
/// In a stack of your own, put it below the cache, which does not keep a fallback's answers. Put it
/// above the retries, the circuit breaker and the limiter, so that those apply to each target
/// separately.
///
/// # Example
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
#[derive(Clone)]
#[must_use]
pub struct RouteLayer {
    routes: Arc<Routes>,
}

/// The `[routes]` table.
pub(crate) type Settings = ByModel<Vec<target::Settings>>;

impl RouteLayer {
    /// A layer with no routes.
    pub fn new() -> Self {
        Self { routes: Routes::new(Table::default(), DEFAULT_REFERENCES) }
    }

    /// Sends calls for `model` to `targets`, in this order. A name that ends in `*` stands for all
    /// that begin like it.
    ///
    /// # Panics
    ///
    /// If there is no target, if a group has the same member twice, or if a member has another
    /// [`limit`](Target::limit) in another route.
    #[track_caller]
    pub fn route(
        self,
        model: impl Into<String>,
        targets: impl IntoIterator<Item = Target>,
    ) -> Self {
        let (model, targets) = (model.into(), Vec::from_iter(targets));
        assert!(!targets.is_empty(), "a route must have at least one target");
        let mut table = self.routes.table.read().afresh();
        let checked = table::check(&model, &targets).and_then(|()| {
            table.set(model, targets);
            table.check_limits()
        });
        if let Err(error) = checked {
            panic!("{error}");
        }
        Self { routes: Routes::new(table, self.routes.accounts.capacity) }
    }

    /// For how many stored responses, files and the like it is remembered which member made them.
    /// The default is 100,000. The maker of one that is forgotten is found by asking each member.
    #[track_caller]
    pub fn max_references(self, references: u64) -> Self {
        let table = self.routes.table.read().afresh();
        Self { routes: Routes::new(table, Count::of("max_references", references)) }
    }

    /// Replaces the targets of one route, or adds a route, while running.
    ///
    /// This is how to add a member, to give it a new key or limit, to
    /// [drain](Target::draining) it and to remove it. A member that stays keeps its lane and its
    /// circuit. Calls in flight end where they are, and calls that wait follow the new route.
    ///
    /// ```
    /// use tower_weir::{RouteLayer, Target};
    ///
    /// # fn main() -> Result<(), tower_weir::ConfigError> {
    /// let member = |name, key| Target::new("gpt-4.1").name(name).api_key(key).group("keys");
    /// let routes = RouteLayer::new().route("smart", [member("first", "sk-old")]);
    /// routes.set_route("smart", [member("first", "sk-new"), member("second", "sk-other")])?;
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// If there is no target, or a group has the same member twice. Nothing is changed then.
    pub fn set_route(
        &self,
        model: &str,
        targets: impl IntoIterator<Item = Target>,
    ) -> Result<(), ConfigError> {
        let targets = Vec::from_iter(targets);
        table::check(model, &targets)?;
        self.routes.change(Some(model), |table| table.set(model.into(), targets));
        Ok(())
    }

    /// Every member of a group as it is now, in the order of their names.
    pub fn snapshot(&self) -> Vec<MemberSnapshot> {
        self.routes.table.read().members().map(MemberSnapshot::of).collect()
    }

    pub(crate) fn from_settings(settings: Settings) -> Result<Self, ConfigError> {
        let mut table = Table::default();
        for (model, targets) in settings.0 {
            let read =
                |(at, target)| Target::from_settings(target, &format!("routes.{model:?}[{at}]"));
            let targets: Vec<_> =
                targets.into_iter().enumerate().map(read).collect::<Result<_, _>>()?;
            table::check(&model, &targets)?;
            table.set(model, targets);
        }
        table.check_limits()?;
        Ok(Self { routes: Routes::new(table, DEFAULT_REFERENCES) })
    }

    /// Replaces all routes by those of `new`, as [`set_route`](Self::set_route) does one.
    pub(crate) fn reload(&self, new: &Self) {
        let new = new.routes.table.read().clone();
        self.routes.change(None, |table| table.set_all(&new));
    }

    /// Completes when the route of `call` is no longer `route`, if the call has not been sent by then.
    async fn until_replaced(&self, route: &Arc<Route>, call: &Call) {
        let send = SendWatch::start(&call.state);
        loop {
            let changed = self.routes.on_change.notified();
            let current = self.routes.route_for(call.summary());
            if !send.is_sent() && current.is_none_or(|current| !Arc::ptr_eq(&current, route)) {
                return;
            }
            changed.await;
        }
    }
}

impl_layer!(RouteLayer);

impl Middleware for RouteLayer {
    async fn call<E: InnerError>(&self, call: &mut Call, next: &Next<E>) -> Result<Reply, E> {
        let Routes { accounts, hedges, .. } = &*self.routes;
        while let Some(route) = self.routes.route_for(call.summary()) {
            let began = Instant::now();
            {
                let replaced = pin!(self.until_replaced(&route, call));
                let failover = Box::pin(Failover::new(&route, call, next, accounts, hedges).run());
                match select(replaced, failover).await {
                    Either::Right((Some(result), _)) => return result,
                    Either::Right((None, _)) => break,
                    Either::Left(_) => {}
                }
            }
            call.waited += began.elapsed();
        }
        next.call(call).await
    }

    fn skips(&self, call: &Call) -> bool {
        self.routes.route_for(call.summary()).is_none()
    }

    fn configure(&self, settings: &mut ChainSettings) {
        settings.routes.push(self.routes.clone());
    }

    fn with_groups(&self) -> WithGroups {
        WithGroups::Starts
    }
}

impl Default for RouteLayer {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for RouteLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let table = self.routes.table.read();
        let targets =
            |route: &Route| Vec::from_iter(route.entries.iter().map(|it| it.target.clone()));
        let routes = table.routes.0.iter().map(|(model, route)| (model, targets(route)));
        f.debug_tuple("RouteLayer").field(&std::collections::BTreeMap::from_iter(routes)).finish()
    }
}
