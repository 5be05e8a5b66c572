//! Reads the file, and judges it beside the gateway's flags.
//!
//! The table `[gateway]` is the gateway's own, and the rest is the layers'.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use toml::de::{DeTable, Deserializer};
use tower_weir::{Config, WeirLayer};

use super::fault;
use crate::access::{self, Policy};

/// The stack that a TOML file describes.
pub fn load(path: &Path) -> Result<WeirLayer> {
    File::read(path)?.stack()
}

/// A file that has been read. The default stands for none.
#[derive(Default)]
pub(crate) struct File {
    path: PathBuf,
    config: Config,
    overview: Overview,
}

/// The gateway's table, and what the gateway itself needs to know of the layers' tables.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Overview {
    gateway: access::Settings,
    routes: BTreeMap<String, Vec<Target>>,
    tenants: Tenants,
}

#[derive(Deserialize)]
struct Target {
    base_url: Option<String>,
    api_key_env: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Tenants {
    header: Option<String>,
    default_plan: Option<String>,
    plans: BTreeMap<String, Plan>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Plan {
    members: Vec<String>,
}

impl File {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let read = || -> Result<_> {
            let text = std::fs::read_to_string(path)?;
            Self::parse(path, &text).map_err(|error| fault::describe(&text, &error))
        };
        read().with_context(|| format!("cannot use {}", path.display()))
    }

    fn parse(path: &Path, text: &str) -> Result<Self, toml::de::Error> {
        let mut tables = DeTable::parse(text)?;
        let own_table = tables.get_mut().remove("gateway");
        let has_tokens = own_table.as_ref().is_some_and(|it| it.get_ref().get("tokens").is_some());
        // Tokens name tenants, whose spending is then counted, and to whom a reload can give plans.
        if has_tokens && !tables.get_ref().contains_key("tenants") {
            tables.get_mut().extend(DeTable::parse("[tenants]")?.into_inner());
        }
        // The layers would take a file that has only that table for an empty one.
        let config = if own_table.is_some() && tables.get_ref().is_empty() {
            Config::default()
        } else {
            Config::deserialize(Deserializer::from(tables))?
        };
        let config = config.relative_to(path.parent().unwrap_or(path));
        Ok(Self { path: path.to_owned(), config, overview: toml::from_str(text)? })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn config(&self) -> &Config {
        &self.config
    }

    /// Makes the layers, which log their warnings.
    pub(crate) fn stack(&self) -> Result<WeirLayer> {
        WeirLayer::from_config(self.config.clone()).with_context(|| self.cannot_use())
    }

    /// Reads the tokens and the key that `[gateway]` names.
    pub(crate) fn policy(&self) -> Result<Policy> {
        let Overview { gateway, tenants, .. } = &self.overview;
        let read = || {
            ensure!(
                gateway.account_plans.iter().all(|plan| tenants.plans.contains_key(plan)),
                "`gateway.account_plans` must be among `tenants.plans`, which are {:?}",
                tenants.plans.keys()
            );
            Policy::new(gateway, |tenant| tenants.plan_of(tenant))
        };
        read().with_context(|| self.cannot_use())
    }

    /// With no `--upstream`, calls can go only to the hosts that routes name.
    pub(crate) fn check_without_upstream(&self, policy: &Policy) -> Result<()> {
        ensure!(!policy.has_upstream_key(), "`gateway.upstream_key_env` needs --upstream");
        ensure!(
            !self.overview.routes.is_empty(),
            "calls have nowhere to go: give --upstream, or a --config whose routes have a `base_url`"
        );
        for (name, targets) in &self.overview.routes {
            if targets.iter().any(|target| target.base_url.is_none()) {
                bail!("a target of the route {name:?} has no `base_url`, so it needs --upstream");
            }
        }
        Ok(())
    }

    /// What is probably not meant, apart from what the layers warn of.
    pub(crate) fn own_warnings(&self, policy: &Policy, listen: SocketAddr) -> Vec<String> {
        let mut warnings = Vec::from_iter(self.exposure(policy, listen));
        if policy.has_tokens() && self.overview.tenants.header.is_some() {
            warnings.push("`tenants.header` names no tenant, since the tokens alone do".to_owned());
        }
        if !policy.has_tokens() && !self.overview.gateway.account_plans.is_empty() {
            let problem = "holds nobody back, since there are no `gateway.tokens`";
            warnings.push(format!("`gateway.account_plans` {problem}"));
        }
        warnings
    }

    /// A warning, if anyone on another machine could spend the provider's keys.
    fn exposure(&self, policy: &Policy, listen: SocketAddr) -> Option<String> {
        let mut targets = self.overview.routes.values().flatten();
        let has_keys = policy.has_upstream_key() || targets.any(|it| it.api_key_env.is_some());
        let is_open = !policy.has_tokens() && !listen.ip().to_canonical().is_loopback();
        (has_keys && is_open).then(|| {
            format!(
                "ANYONE WHO CAN REACH {listen} CAN SPEND THE PROVIDER'S KEYS; \
                 add [[gateway.tokens]], or listen on loopback"
            )
        })
    }

    fn cannot_use(&self) -> String {
        format!("cannot use {}", self.path.display())
    }
}

impl Tenants {
    /// As the layers find it. They are not asked, so that a token and its reach change together.
    fn plan_of(&self, tenant: &str) -> Option<&str> {
        let has_tenant = |plan: &Plan| plan.members.iter().any(|member| member.trim() == tenant);
        let own = self.plans.iter().find_map(|(name, plan)| has_tenant(plan).then_some(name));
        own.or(self.default_plan.as_ref()).map(String::as_str)
    }
}
