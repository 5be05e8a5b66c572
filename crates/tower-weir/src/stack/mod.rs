//! All the layers, in the right order.

mod config;

pub use config::Config;

use std::sync::Arc;

use crate::call::service::{Chain, Fault, impl_layer};
use crate::fleet::{self, seam::FleetStore};
use crate::support::setting::Hook;
use crate::support::store::{CacheStore, DynStore};
use crate::support::telemetry::snapshot;
use crate::{
    BatchLayer, BudgetLayer, BudgetSnapshot, CacheLayer, CircuitBreakerLayer, CircuitSnapshot,
    DeadlineLayer, InspectLayer, JitterRetryLayer, LaneSnapshot, MeterLayer, ModelSnapshot,
    RateLimitLayer, RouteLayer, SingleFlightLayer, TimeoutLayer,
};

/// All the layers, in the right order, whatever the order in which you set them.
///
/// The meter, the retries, the circuit breaker, the limiter and the timeouts are always there. The
/// others are off until you add them. Clones share their quotas, circuits and cache.
///
/// A meter that has no prices takes those of the budget.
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
    circuit_breaker: CircuitBreakerLayer,
    rate_limit: RateLimitLayer,
    timeout: TimeoutLayer,
    store: Option<(fleet::Store, Hook<dyn DynStore>)>,
}

snapshot! {
    /// The state of a [`WeirLayer`] at one moment, for a status page. It holds no secrets.
    Snapshot {
        /// The limiter's lanes.
        lanes: Vec<LaneSnapshot> => &[LaneSnapshot],
        /// The circuits.
        circuits: Vec<CircuitSnapshot> => &[CircuitSnapshot],
        /// The budgets.
        budgets: Vec<BudgetSnapshot> => &[BudgetSnapshot],
        /// The meter's totals.
        models: Vec<ModelSnapshot> => &[ModelSnapshot],
    }
}

macro_rules! parts {
    ($($with:ident, $name:ident: $layer:ident => $view:ty = $show:path;)*) => {$(
        #[doc = concat!("Sets the [`", stringify!($layer), "`].")]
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

    parts! {
        with_inspect, inspect: InspectLayer => Option<&InspectLayer> = Option::as_ref;
        with_meter, meter: MeterLayer => &MeterLayer = std::convert::identity;
        with_deadline, deadline: DeadlineLayer => &DeadlineLayer = std::convert::identity;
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

    /// Shares the limits, the budget and the cache with every process that has the same `store`,
    /// which comes from the `tower-weir-redis` crate.
    ///
    /// It goes to each of those layers, set before or after, that has no store yet. Like any builder
    /// method, that parts the layer from its earlier clones: [`rate_limit`](Self::rate_limit) and
    /// the like give the one in use.
    pub fn with_store(self, store: impl FleetStore + CacheStore) -> Self {
        let store = Arc::new(store);
        Self { store: Some((Hook(store.clone()), Hook(store))), ..self }.shared()
    }

    /// Gives each layer what it lacks and the stack has.
    fn shared(mut self) -> Self {
        if let Some(budget) = &self.budget {
            self.meter = self.meter.or_prices(budget.prices());
        }
        let Some((counts, answers)) = &self.store else { return self };
        Self {
            cache: self.cache.map(|layer| layer.or_store(answers)),
            budget: self.budget.map(|layer| layer.or_store(counts)),
            rate_limit: self.rate_limit.or_store(counts),
            ..self
        }
    }

    /// The lanes, circuits, budgets and totals as they are now.
    pub fn snapshot(&self) -> Snapshot {
        Snapshot {
            lanes: self.rate_limit.snapshot(),
            circuits: self.circuit_breaker.snapshot(),
            budgets: self.budget.as_ref().map(BudgetLayer::snapshot).unwrap_or_default(),
            models: self.meter.snapshot(),
        }
    }

    /// From the innermost outwards.
    fn wrap<E: Fault>(&self, chain: Chain<E>) -> Chain<E> {
        chain
            .under(&self.timeout)
            .under(&self.rate_limit)
            .under(&self.circuit_breaker)
            .under_any(&self.budget)
            .under(&self.retry)
            .under_any(&self.route)
            .under_any(&self.batch)
            .under_any(&self.single_flight)
            .under_any(&self.cache)
            .under(&self.deadline)
            .under(&self.meter)
            .amended(|intake| self.inspect.iter().for_each(|inspect| inspect.amend(intake)))
    }
}

impl_layer!(WeirLayer, |layer, chain| layer.wrap(chain));

impl Default for WeirLayer {
    fn default() -> Self {
        Self::new()
    }
}
