//! Giving a running stack a new configuration.
//!
//! A whole new stack is made first, so that any error comes before any change. The running layers
//! then take from it what they can change in place, and keep all of their state. Every other key is
//! compared with the configuration that the stack was made from, and a difference is reported.

use super::config::Config;
use super::layer::WeirLayer;
use super::outline::Key;
use crate::admission::Limits;
use crate::layers::route::RouteLayer;
use crate::support::setting::{ConfigError, ConfigWarning};

impl WeirLayer {
    /// Puts the limits, prices, routes, budgets and plans of `config` in force, for every service that
    /// this layer or a clone of it has made. No call is dropped, and nothing spent or learned is
    /// forgotten.
    ///
    /// They replace the old ones, also those that a builder method set. Any other key that differs
    /// from the configuration at the start keeps its old value, and is named in a warning. The
    /// warnings are both logged and returned. This blocks while it reads a `price_file`.
    ///
    /// ```
    /// use tower_weir::WeirLayer;
    ///
    /// let weir = WeirLayer::from_config(toml::from_str("limit.rpm = 500")?)?;
    /// let warnings = weir.reload(toml::from_str("limit.rpm = 900 \n retry.attempts = 2")?)?;
    /// assert!(warnings[0].to_string().starts_with("`retry` has changed"));
    /// # Ok::<(), tower::BoxError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If [`from_config`](Self::from_config) would fail, if `config` was read from an empty file, or
    /// if it would leave a budget with no prices. Nothing is changed then.
    pub fn reload(&self, config: Config) -> Result<Vec<ConfigWarning>, ConfigError> {
        if config.outline().is_blank() {
            return Err(ConfigError::of_all(
                "the configuration is empty, as a failed save leaves it",
            ));
        }
        let new = Self::from_config(config)?;
        let prices = new.meter().prices();
        let plans_need_prices = self.tenants().is_some_and(|it| it.needs_prices(new.tenants()));
        if prices.is_empty() && (self.budgets().next().is_some() || plans_need_prices) {
            return Err(ConfigError::new("prices", "are needed by the budget that is in force"));
        }

        // A new route's models need their prices and limits before any call takes it.
        self.meter().prices().replace(prices);
        for budget in self.budgets() {
            budget.prices().replace(prices);
            if self.has_same_budgets_as(&new) {
                new.budgets().for_each(|new| budget.reload(new));
            }
        }
        if let Some(tenants) = self.tenants() {
            tenants.current_prices().replace(prices);
            // Without the table, every tenant would silently lose its limits.
            new.tenants().inspect(|new| tenants.reload(new));
        }
        let mut warnings = self.rate_limit().reload(new.rate_limit());
        if let Some(route) = self.route() {
            route.reload(new.route().unwrap_or(&RouteLayer::new()));
        }

        let fixed = self.outline().differences(new.outline(), |key| !self.can_reload(key, &new));
        let problem = "has changed, which takes a restart; the old setting is still in force";
        warnings.extend(fixed.into_iter().map(|key| ConfigWarning::new(key, problem)));
        for warning in &warnings {
            tracing::warn!("{warning}");
        }
        Ok(warnings)
    }

    /// A layer that is off cannot be turned on, since services that were made do not have it.
    fn can_reload(&self, key: &Key, new: &Self) -> bool {
        match key.names()[..] {
            [] | ["limit"] | ["prices" | "price_file", ..] => true,
            ["limit", "models" | "pools" | "global", ..] => true,
            ["limit", name, ..] => Limits::KEYS.contains(&name),
            ["routes", ..] => self.route().is_some(),
            ["budget" | "budgets"] | ["budget" | "budgets", "limit"] => {
                self.has_same_budgets_as(new)
            }
            ["tenants"] | ["tenants", "plans" | "default_plan", ..] => {
                self.tenants().is_some() && new.tenants().is_some()
            }
            _ => false,
        }
    }

    /// True unless `new` adds a budget, or lacks one that the old configuration had.
    fn has_same_budgets_as(&self, new: &Self) -> bool {
        let mut configured = self.budgets().filter(|old| old.is_from_config());
        configured.all(|old| new.budgets().any(|new| old.is_described_by(new)))
            && new.budgets().all(|new| self.budgets().any(|old| old.is_described_by(new)))
    }
}
