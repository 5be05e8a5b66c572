//! The configuration file.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Deserializer};

use super::outline::{Outline, Outlined};
use crate::call::Inspection;
use crate::layers::{
    batch, budget, cache, circuit_breaker, rate_limit, retry, route, single_flight, tenant, timeout,
};
use crate::money::Prices;
use crate::support::setting::{ConfigError, ConfigWarning};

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
#[derive(Clone, Debug, Default)]
pub struct Config {
    tables: Tables,
    outline: Outline,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename = "Config", expecting = "a table of settings")]
pub(super) struct Tables {
    pub(super) limit: rate_limit::Settings,
    pub(super) retry: retry::Settings,
    pub(super) circuit_breaker: circuit_breaker::Settings,
    pub(super) timeout: timeout::Settings,
    pub(super) cache: Option<cache::Settings>,
    pub(super) single_flight: Option<single_flight::Settings>,
    pub(super) batch: Option<batch::Settings>,
    pub(super) routes: Option<route::Settings>,
    pub(super) prices: Prices,
    price_file: Option<PathBuf>,
    pub(super) budget: Option<budget::Settings>,
    pub(super) budgets: Vec<budget::Settings>,
    pub(super) tenants: Option<tenant::Settings>,
    pub(super) inspect: Option<Inspection>,
}

impl<'de> Deserialize<'de> for Config {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let Outlined { settings, outline } = Outlined::deserialize(from)?;
        Ok(Self { tables: settings, outline })
    }
}

impl Config {
    /// What is valid here, but is probably not what was meant. This reads the `price_file`, and
    /// names the entries of it that are skipped. It also looks at the cache's file, without making it.
    ///
    /// ```
    /// let config: tower_weir::Config = toml::from_str(r#"limit.models."gpt-*-mini".rpm = 50"#)?;
    /// let warning = config.warnings()[0].to_string();
    /// assert!(warning.starts_with(r#"`limit.models."gpt-*-mini"` matches no model"#));
    /// # Ok::<(), tower::BoxError>(())
    /// ```
    pub fn warnings(&self) -> Vec<ConfigWarning> {
        // A price file that cannot be read is no warning, but an error when the stack is made.
        let prices = self.tables.all_prices().unwrap_or_else(|_| self.tables.prices.clone());
        let file =
            Vec::from_iter(self.tables.cache.as_ref().and_then(cache::Settings::file_warning));
        [self.own_warnings(), prices.warnings(), file].concat()
    }

    /// Takes the relative paths in this configuration to start at `folder`, which is that of its
    /// file. Otherwise they start at the working directory.
    #[must_use]
    pub fn relative_to(mut self, folder: impl AsRef<Path>) -> Self {
        if let Some(path) = &mut self.tables.price_file {
            *path = folder.as_ref().join(&path);
        }
        if let Some(cache) = &mut self.tables.cache {
            cache.resolve_path(folder.as_ref());
        }
        self
    }

    pub(super) fn outline(&self) -> &Outline {
        &self.outline
    }

    /// Prices and the cache on disk log theirs themselves, when they come into use.
    fn own_warnings(&self) -> Vec<ConfigWarning> {
        let mut warnings = Vec::new();
        if self.outline.is_blank() {
            warnings.push(ConfigWarning::of_all(
                "the configuration is empty, as a failed save leaves it, so it sets no limit and no budget",
            ));
        }
        warnings.extend(self.misplaced_wildcards());
        warnings
    }

    /// The settings, once they have been checked and their warnings logged. Their `prices` then
    /// have those of the price file too.
    pub(super) fn into_tables(self) -> Result<Tables, ConfigError> {
        self.tables.check()?;
        for warning in self.own_warnings() {
            tracing::warn!("{warning}");
        }
        Ok(Tables { prices: self.tables.all_prices()?, ..self.tables })
    }

    /// The prices find their own.
    fn misplaced_wildcards(&self) -> impl Iterator<Item = ConfigWarning> {
        self.outline.entries().filter_map(|(key, value)| {
            let model = match key.names()[..] {
                ["limit", "pools", "models"] => value?,
                _ if key.is_in_list() => return None,
                ["limit" | "timeout", "models", model] | ["routes", model] => model,
                _ => return None,
            };
            ConfigWarning::of_misplaced_wildcard(key, model)
        })
    }
}

impl Tables {
    /// The prices of the tables and of the file. No other stack shares them.
    fn all_prices(&self) -> Result<Prices, ConfigError> {
        let prices = self.prices.detached();
        match &self.price_file {
            Some(path) => prices.price_file(path),
            None => Ok(prices),
        }
    }

    /// Finds keys that contradict each other.
    fn check(&self) -> Result<(), ConfigError> {
        self.limit.check()?;
        self.cache.as_ref().map_or(Ok(()), cache::Settings::check)?;
        self.check_tenants()?;
        let budgets = Vec::from_iter(self.budget.iter().chain(&self.budgets));
        if (0..budgets.len()).any(|at| budgets[..at].iter().any(|it| it.is_like(budgets[at]))) {
            return Err(ConfigError::new("budgets", "has two budgets of one period and one name"));
        }
        let needing_prices = [
            ("budget", self.budget.is_some()),
            ("budgets", !self.budgets.is_empty()),
            ("tenants.plans", self.tenants.as_ref().is_some_and(tenant::Settings::has_budgets)),
        ];
        match needing_prices.into_iter().find(|&(_, has_budget)| has_budget) {
            Some((key, _)) if self.prices.is_empty() && self.price_file.is_none() => {
                let problem = "needs a `[prices.MODEL]` table for each model, or a `price_file`";
                Err(ConfigError::new(key, problem))
            }
            _ => Ok(()),
        }
    }

    fn check_tenants(&self) -> Result<(), ConfigError> {
        let Some(tenants) = &self.tenants else { return Ok(()) };
        for (name, plan) in &tenants.plans {
            rate_limit::PlanLimits::check(&plan.limit).map_err(|error| {
                ConfigError::new(
                    format!("tenants.plans.{name:?}"),
                    format!("is not valid: {error}"),
                )
            })?;
        }
        tenants.check()
    }
}
