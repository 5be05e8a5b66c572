//! Reads the file, and judges it beside the gateway's flags.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use tower_weir::{Config, WeirLayer};

use super::fault;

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

/// What the gateway itself needs to know of the layers' tables.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Overview {
    routes: BTreeMap<String, Vec<Target>>,
}

#[derive(Deserialize)]
struct Target {
    base_url: Option<String>,
    api_key_env: Option<String>,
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
        let folder = path.parent().unwrap_or(path);
        let config = toml::from_str::<Config>(text)?.relative_to(folder);
        Ok(Self { path: path.to_owned(), config, overview: toml::from_str(text)? })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn config(&self) -> &Config {
        &self.config
    }

    /// Makes the layers, which log the file's warnings.
    pub(crate) fn stack(&self) -> Result<WeirLayer> {
        WeirLayer::from_config(self.config.clone())
            .with_context(|| format!("cannot use {}", self.path.display()))
    }

    /// With no `--upstream`, calls can go only to the hosts that routes name.
    pub(crate) fn check_without_upstream(&self) -> Result<()> {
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

    /// A warning, if other machines could spend the provider's keys.
    pub(crate) fn exposure(&self, listen: SocketAddr) -> Option<String> {
        let mut targets = self.overview.routes.values().flatten();
        let has_keys = targets.any(|target| target.api_key_env.is_some());
        (has_keys && !listen.ip().to_canonical().is_loopback())
            .then(|| format!("ANYONE WHO CAN REACH {listen} CAN SPEND THE PROVIDER'S KEYS"))
    }
}
