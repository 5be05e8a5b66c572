//! The configuration file.

use std::path::Path;

use anyhow::{Context, Result};
use tower_weir::WeirLayer;

/// The stack that a TOML file describes.
pub fn load(path: &Path) -> Result<WeirLayer> {
    let read = || -> Result<_> {
        let config = toml::from_str(&std::fs::read_to_string(path)?)?;
        Ok(WeirLayer::from_config(config)?)
    };
    read().with_context(|| format!("cannot use {}", path.display()))
}
