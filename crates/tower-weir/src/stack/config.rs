//! The configuration file.

use serde::Deserialize;

use super::WeirLayer;
use crate::call::Inspection;
use crate::layers::{
    batch, budget, cache, circuit_breaker, rate_limit, retry, route, single_flight, timeout,
};
use crate::money::Prices;
use crate::support::setting::ConfigError;
use crate::{
    BatchLayer, BudgetLayer, CacheLayer, CircuitBreakerLayer, DeadlineLayer, InspectLayer,
    JitterRetryLayer, MeterLayer, RateLimitLayer, RouteLayer, SingleFlightLayer, TimeoutLayer,
};

/// The settings of a [`WeirLayer`], from any format that serde reads.
///
/// Every table is optional, and each key is also a builder method of its layer. An unknown key or a
/// senseless value is an error that says what would be valid. `docs/configuration.md` in the
/// repository lists the keys.
///
/// ```
/// use tower_weir::{Config, WeirLayer};
///
/// let config: Config = toml::from_str(
///     r#"
///     [limit]
///     rpm = 500
///     tpm = 200_000
///
///     [cache]
///     ttl = "5m"
///     "#,
/// )?;
/// let layer = WeirLayer::from_config(config)?;
/// # Ok::<(), tower::BoxError>(())
/// ```
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    limit: rate_limit::Settings,
    retry: retry::Settings,
    circuit_breaker: circuit_breaker::Settings,
    timeout: timeout::Settings,
    cache: Option<cache::Settings>,
    single_flight: Option<single_flight::Settings>,
    batch: Option<batch::Settings>,
    routes: Option<route::Settings>,
    prices: Prices,
    budget: Option<budget::Settings>,
    inspect: Option<Inspection>,
}

impl WeirLayer {
    /// The stack that `config` describes.
    ///
    /// # Errors
    ///
    /// If its keys contradict each other, or it names an environment variable that is not set.
    pub fn from_config(config: Config) -> Result<Self, ConfigError> {
        config.limit.check()?;
        if config.budget.is_some() && config.prices.is_empty() {
            return Err(ConfigError::new(
                "budget",
                "needs a `[prices.MODEL]` table for each model",
            ));
        }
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
            circuit_breaker: CircuitBreakerLayer::from_settings(config.circuit_breaker),
            rate_limit: RateLimitLayer::from_settings(config.limit),
            timeout: TimeoutLayer::from_settings(config.timeout),
            store: None,
        })
    }
}
