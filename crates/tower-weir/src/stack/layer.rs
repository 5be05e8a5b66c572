//! The layer that is all the others, in the right order.

use std::sync::Arc;

use http::{Request, Response};
use tower::{BoxError, Layer, Service};

use super::config::Config;
use super::custom::{CustomLayers, InnerService};
use super::outline::Outline;
use super::tenants::TenantLayer;
use crate::body::Body;
use crate::call::{Chain, InnerError, impl_layer};
use crate::fleet::{self, protocol::FleetStore};
use crate::layers::batch::BatchLayer;
use crate::layers::budget::{BudgetLayer, BudgetSnapshot};
use crate::layers::cache::CacheLayer;
use crate::layers::circuit_breaker::{CircuitBreakerLayer, CircuitSnapshot};
use crate::layers::deadline::DeadlineLayer;
use crate::layers::inspect::InspectLayer;
use crate::layers::meter::{MeterLayer, ModelSnapshot};
use crate::layers::rate_limit::{LaneSnapshot, RateLimitLayer};
use crate::layers::retry::JitterRetryLayer;
use crate::layers::route::{MemberSnapshot, RouteLayer};
use crate::layers::single_flight::SingleFlightLayer;
use crate::layers::timeout::TimeoutLayer;
use crate::support::setting::{ConfigError, Hook};
use crate::support::store::{CacheStore, DynStore};
use crate::support::telemetry::snapshot;

/// All the layers of this crate as one, in the right order. Most programs need only this.
///
/// [`new`](Self::new) gives a stack with a meter, retries, a circuit breaker, a rate limiter that
/// learns the provider's limits, and timeouts. The `with_` methods replace one of those, or add one
/// of the other layers, such as a cache or a budget. The order in which you call them does not
/// matter. [`from_config`](Self::from_config) builds the same stack from a file.
///
/// Make one and clone it wherever you need it, because clones share their quotas, circuits and
/// cache. [`snapshot`](Self::snapshot) shows their state.
///
/// If the meter has no prices, it uses those of the budget.
///
/// # Example
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), tower::BoxError> {
/// # let (http_client, request) = (weir_sim::Sim::new(), weir_sim::Chat::new("Hello").request());
/// use std::time::Duration;
/// use tower::{Layer, ServiceExt};
/// use tower_weir::{CacheLayer, RateLimitLayer, SingleFlightLayer, WeirLayer};
///
/// let weir = WeirLayer::new()
///     .with_rate_limit(RateLimitLayer::new().rpm(500).tpm(200_000))
///     .with_cache(CacheLayer::new(Duration::from_secs(300)))
///     .with_single_flight(SingleFlightLayer::new());
/// weir.layer(http_client).oneshot(request).await?;
/// assert_eq!(weir.snapshot().lanes()[0].quotas()[0].used(), 1);
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct WeirLayer {
    inspect: Option<InspectLayer>,
    meter: MeterLayer,
    deadline: DeadlineLayer,
    cache: Option<CacheLayer>,
    single_flight: Option<SingleFlightLayer>,
    batch: Option<BatchLayer>,
    route: Option<RouteLayer>,
    retry: JitterRetryLayer,
    budget: Option<BudgetLayer>,
    more_budgets: Vec<BudgetLayer>,
    tenants: Option<TenantLayer>,
    circuit_breaker: CircuitBreakerLayer,
    rate_limit: RateLimitLayer,
    timeout: TimeoutLayer,
    call_layers: CustomLayers,
    attempt_layers: CustomLayers,
    store: Option<SharedStore>,
    /// Of the configuration that this was made from, for a reload to compare.
    outline: Arc<Outline>,
}

/// One store, as each of the two things that it is.
#[derive(Clone, Debug)]
struct SharedStore {
    counts: fleet::Store,
    answers: Hook<dyn DynStore>,
}

snapshot! {
    /// The state of a [`WeirLayer`] at one moment, for a status page. It holds no secrets.
    Snapshot {
        /// The limiter's lanes.
        lanes: Vec<LaneSnapshot> => &[LaneSnapshot],
        /// The circuits.
        circuits: Vec<CircuitSnapshot> => &[CircuitSnapshot],
        /// The members of the routes' groups.
        members: Vec<MemberSnapshot> => &[MemberSnapshot],
        /// The budgets.
        budgets: Vec<BudgetSnapshot> => &[BudgetSnapshot],
        /// The meter's totals.
        models: Vec<ModelSnapshot> => &[ModelSnapshot],
    }
}

macro_rules! parts {
    ($($with:ident, $name:ident: $layer:ident => $view:ty = $show:path;)*) => {$(
        #[doc = concat!("Sets the [`", stringify!($layer), "`], in place of any that was set before.")]
        pub fn $with(self, layer: $layer) -> Self {
            Self { $name: layer.into(), ..self }.shared()
        }

        #[doc = concat!("The [`", stringify!($layer), "`], to read or to build on.")]
        pub fn $name(&self) -> $view {
            $show(&self.$name)
        }
    )*};
}

impl WeirLayer {
    /// The stack with its defaults. It learns the provider's limits.
    pub fn new() -> Self {
        Self::from_config(Config::default()).expect("the defaults agree with each other")
    }

    /// The stack that `config` describes. Its [warnings](Config::warnings) are logged.
    ///
    /// # Errors
    ///
    /// If its keys contradict each other, or it names an environment variable that is not set.
    pub fn from_config(config: Config) -> Result<Self, ConfigError> {
        let outline = Arc::new(config.outline().clone());
        let config = config.into_tables()?;
        let budget = |settings| BudgetLayer::from_settings(settings, config.prices.clone());
        Ok(Self {
            inspect: config.inspect.map(InspectLayer::from_settings),
            meter: MeterLayer::new(config.prices.clone()),
            deadline: DeadlineLayer { total: config.timeout.total },
            cache: config.cache.map(CacheLayer::from_settings),
            single_flight: config.single_flight.map(SingleFlightLayer::from_settings),
            batch: config.batch.map(BatchLayer::from_settings),
            route: config.routes.map(RouteLayer::from_settings).transpose()?,
            retry: JitterRetryLayer::from_settings(config.retry),
            budget: config.budget.map(budget),
            more_budgets: config.budgets.into_iter().map(budget).collect(),
            tenants: config.tenants.map(|it| TenantLayer::from_settings(it, config.prices.clone())),
            circuit_breaker: CircuitBreakerLayer::from_settings(config.circuit_breaker),
            rate_limit: RateLimitLayer::from_settings(config.limit),
            timeout: TimeoutLayer::from_settings(config.timeout),
            call_layers: CustomLayers::default(),
            attempt_layers: CustomLayers::default(),
            store: None,
            outline,
        }
        .shared())
    }

    parts! {
        with_inspect, inspect: InspectLayer => Option<&InspectLayer> = Option::as_ref;
        with_meter, meter: MeterLayer => &MeterLayer = std::convert::identity;
        with_deadline, deadline: DeadlineLayer => &DeadlineLayer = std::convert::identity;
        with_tenants, tenants: TenantLayer => Option<&TenantLayer> = Option::as_ref;
        with_cache, cache: CacheLayer => Option<&CacheLayer> = Option::as_ref;
        with_single_flight, single_flight: SingleFlightLayer => Option<&SingleFlightLayer> = Option::as_ref;
        with_batch, batch: BatchLayer => Option<&BatchLayer> = Option::as_ref;
        with_route, route: RouteLayer => Option<&RouteLayer> = Option::as_ref;
        with_retry, retry: JitterRetryLayer => &JitterRetryLayer = std::convert::identity;
        with_budget, budget: BudgetLayer => Option<&BudgetLayer> = Option::as_ref;
        with_circuit_breaker, circuit_breaker: CircuitBreakerLayer => &CircuitBreakerLayer = std::convert::identity;
        with_rate_limit, rate_limit: RateLimitLayer => &RateLimitLayer = std::convert::identity;
        with_timeout, timeout: TimeoutLayer => &TimeoutLayer = std::convert::identity;
    }

    /// Adds a budget beside the others, as a day's beside a month's. A call pays all of them or none.
    ///
    /// With a store, two budgets of one period need different [names](BudgetLayer::name).
    pub fn and_budget(mut self, layer: BudgetLayer) -> Self {
        self.more_budgets.push(layer);
        self.shared()
    }

    /// The [`budget`](Self::budget), and then those that have been [added](Self::and_budget).
    pub fn budgets(&self) -> impl Iterator<Item = &BudgetLayer> {
        self.budget.iter().chain(&self.more_budgets)
    }

    /// Adds a layer of your own that sees each call once, as its caller made it.
    ///
    /// It stands below the meter and the deadline, and above the cache. So it also sees calls that
    /// the cache answers, and the meter reports a call that it refuses. This is the place for a
    /// guard. Of several layers, the first that you add is the outermost.
    ///
    /// The layer can read each request's [`RequestInfo`](crate::RequestInfo), and can answer with a
    /// [`Refusal`](crate::Refusal). The stack's error type is your client's, so an error of the
    /// layer's own becomes a refusal of the kind [`LayerFailed`](crate::RefusalKind::LayerFailed).
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> Result<(), tower::BoxError> {
    /// # let (http_client, long_prompt) = (weir_sim::Sim::new(), weir_sim::Chat::sized(9000, 5).request());
    /// use http::Request;
    /// use tower::layer::layer_fn;
    /// use tower::{Layer, ServiceExt, service_fn};
    /// use tower_weir::{Body, InnerService, Refusal, RefusalKind, RequestInfo, WeirLayer};
    ///
    /// let guard = layer_fn(|inner: InnerService| {
    ///     service_fn(move |request: Request<Body>| {
    ///         let inner = inner.clone();
    ///         async move {
    ///             let info = request.extensions().get::<RequestInfo>();
    ///             if info.is_some_and(|info| info.input_tokens() > 8000) {
    ///                 let refusal = Refusal::new(RefusalKind::TooLarge, "the prompt is too long");
    ///                 return Ok(refusal.respond_to(&request));
    ///             }
    ///             inner.oneshot(request).await
    ///         }
    ///     })
    /// });
    /// let client = WeirLayer::new().with_call_layer(guard).layer(http_client);
    /// assert_eq!(client.oneshot(long_prompt).await?.status(), 413);
    /// # Ok(())
    /// # }
    /// ```
    pub fn with_call_layer<L, B>(mut self, layer: L) -> Self
    where
        L: Layer<InnerService> + Send + Sync + 'static,
        L::Service: Service<Request<Body>, Response = Response<B>, Error: Into<BoxError>>,
        L::Service: Clone + Send + Sync + 'static,
        <L::Service as Service<Request<Body>>>::Future: Send,
        B: http_body::Body<Error: Into<BoxError>> + Send + 'static,
    {
        self.call_layers.push(layer);
        self
    }

    /// Adds a layer of your own that sees each attempt, just before it is sent.
    ///
    /// It stands below all the other layers. So it sees a retry or a fallback as another request,
    /// with the target's model and credential, and only once that has its quota. This is the place
    /// to sign a request. Its time counts toward the attempt's timeout. In all else it is like
    /// [a layer for calls](Self::with_call_layer).
    pub fn with_attempt_layer<L, B>(mut self, layer: L) -> Self
    where
        L: Layer<InnerService> + Send + Sync + 'static,
        L::Service: Service<Request<Body>, Response = Response<B>, Error: Into<BoxError>>,
        L::Service: Clone + Send + Sync + 'static,
        <L::Service as Service<Request<Body>>>::Future: Send,
        B: http_body::Body<Error: Into<BoxError>> + Send + 'static,
    {
        self.attempt_layers.push(layer);
        self
    }

    /// Shares the limits, the budgets, the tenants' counts and the cache with every process that has
    /// the same `store`, which comes from the `tower-weir-redis` crate.
    ///
    /// It goes to each of those layers, set before or after, that has no store yet. Like any builder
    /// method, that parts the layer from its earlier clones: [`rate_limit`](Self::rate_limit) and
    /// the like give the one in use. An earlier clone of a budget or of the tenants' layer still reads
    /// and changes that one, unless you make a service from it.
    pub fn with_store(self, store: impl FleetStore + CacheStore) -> Self {
        let store = Arc::new(store);
        let store = SharedStore { counts: Hook(store.clone()), answers: Hook(store) };
        Self { store: Some(store), ..self }.shared()
    }

    pub(super) fn outline(&self) -> &Outline {
        &self.outline
    }

    /// Gives each layer what it lacks and the stack has.
    fn shared(mut self) -> Self {
        let of_plans = self.tenants.as_ref().map(TenantLayer::current_prices);
        for prices in
            self.budget.iter().chain(&self.more_budgets).map(BudgetLayer::prices).chain(of_plans)
        {
            self.meter = self.meter.or_prices(prices);
        }
        if let Some(SharedStore { counts, .. }) = &self.store {
            self.tenants = self.tenants.map(|layer| layer.or_store(counts));
        }
        let (prices, max_wait) = (self.meter.prices(), self.rate_limit.own_max_wait());
        self.tenants = self.tenants.map(|layer| layer.within_stack(prices, max_wait));
        let Some(SharedStore { counts, answers }) = &self.store else { return self };
        Self {
            cache: self.cache.map(|layer| layer.or_store(answers)),
            budget: self.budget.map(|layer| layer.or_store(counts)),
            more_budgets: self.more_budgets.into_iter().map(|it| it.or_store(counts)).collect(),
            rate_limit: self.rate_limit.or_store(counts),
            ..self
        }
    }

    /// The lanes, circuits, budgets and totals as they are now.
    pub fn snapshot(&self) -> Snapshot {
        Snapshot {
            lanes: self.rate_limit.snapshot(),
            circuits: self.circuit_breaker.snapshot(),
            members: self.route.as_ref().map(RouteLayer::snapshot).unwrap_or_default(),
            budgets: self.budgets().flat_map(BudgetLayer::snapshot).collect(),
            models: self.meter.snapshot(),
        }
    }

    /// From the innermost outwards.
    fn wrap<S, B>(&self, inner: S) -> Chain<S::Error>
    where
        S: Service<Request<Body>, Response = Response<B>, Error: InnerError, Future: Send>,
        S: Clone + Send + Sync + 'static,
        B: http_body::Body<Error: Into<BoxError>> + Send + 'static,
    {
        let chain = if self.attempt_layers.is_empty() {
            Chain::over(inner)
        } else {
            Chain::over(self.attempt_layers.wrap(inner))
        };
        let chain = chain.under(&self.timeout).under(&self.rate_limit).under(&self.circuit_breaker);
        // A call that waits for a budget of its own must not yet hold one that others share. And one
        // whose day and month are both spent should be told when the month ends.
        let mut budgets = Vec::from_iter(self.budgets());
        budgets.sort_by_key(|budget| (budget.has_keys(), budget.period()));
        let chain = budgets.into_iter().fold(chain, Chain::under);
        let chain = self.tenants.iter().fold(chain, |chain, tenants| tenants.paying(chain));
        let chain = chain.under(&self.retry).under_any(&self.route);
        let chain = self.tenants.iter().fold(chain, |chain, tenants| tenants.limiting(chain));
        let chain =
            chain.under_any(&self.batch).under_any(&self.single_flight).under_any(&self.cache);
        let chain = if self.call_layers.is_empty() {
            chain
        } else {
            // The chain below could inherit the settings, but would then copy them for each call.
            Chain::over(self.call_layers.wrap(self.inspected(chain).finish()))
                .configured(|settings| self.rate_limit.bound_reading(settings))
                .configured(|settings| settings.leaves_asking_to_others = true)
        };
        self.inspected(chain.under(&self.deadline).under(&self.meter))
    }

    /// Tells a chain how to read a request, and how to name its tenant.
    fn inspected<E: InnerError>(&self, chain: Chain<E>) -> Chain<E> {
        let chain = self.tenants.iter().fold(chain, |chain, tenants| tenants.naming(chain));
        match &self.inspect {
            Some(inspect) => chain.configured(|settings| inspect.configure(settings)),
            None => chain,
        }
    }
}

impl_layer!(WeirLayer, |layer, inner| layer.wrap(inner));

impl Default for WeirLayer {
    fn default() -> Self {
        Self::new()
    }
}
