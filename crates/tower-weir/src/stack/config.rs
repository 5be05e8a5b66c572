//! The configuration file.

use serde::Deserialize;

use crate::call::Inspection;
use crate::layers::{
    batch, budget, cache, circuit_breaker, rate_limit, retry, route, single_flight, timeout,
};
use crate::money::Prices;
use crate::support::setting::ConfigError;

/// The settings of a [`WeirLayer`](crate::WeirLayer), from any format that serde reads.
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
    pub(super) limit: rate_limit::Settings,
    pub(super) retry: retry::Settings,
    pub(super) circuit_breaker: circuit_breaker::Settings,
    pub(super) timeout: timeout::Settings,
    pub(super) cache: Option<cache::Settings>,
    pub(super) single_flight: Option<single_flight::Settings>,
    pub(super) batch: Option<batch::Settings>,
    pub(super) routes: Option<route::Settings>,
    pub(super) prices: Prices,
    pub(super) budget: Option<budget::Settings>,
    pub(super) inspect: Option<Inspection>,
}

impl Config {
    /// Finds keys that contradict each other.
    pub(super) fn check(&self) -> Result<(), ConfigError> {
        self.limit.check()?;
        if self.budget.is_some() && self.prices.is_empty() {
            let problem = "needs a `[prices.MODEL]` table for each model";
            return Err(ConfigError::new("budget", problem));
        }
        Ok(())
    }
}
