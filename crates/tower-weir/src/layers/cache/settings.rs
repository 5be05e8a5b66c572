//! The `[cache]` table. The builder methods of the layer say what each key means.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;

use crate::support::setting::{ConfigError, ConfigWarning, Count, Hook, Span, Wait};
#[cfg(feature = "disk")]
use crate::support::store::disk::{self, DiskCache, DiskLimits};
use crate::support::store::{Disk, DynStore};

/// Room for several million usual answers.
#[cfg(feature = "disk")]
const DEFAULT_DISK_BYTES: Count = Count(10 << 30);

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Settings {
    pub(super) ttl: Span,
    pub(super) max_bytes: Count,
    pub(super) max_entry_bytes: Count,
    pub(super) stale_if_error: Wait,
    pub(super) deterministic_only: bool,
    pub(super) store_timeout: Span,
    pub(super) path: Option<PathBuf>,
    pub(super) max_disk_bytes: Option<Count>,
    #[serde(skip)]
    pub(super) store: Option<Hook<dyn DynStore>>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            ttl: Span::secs(300),
            max_bytes: Count(64 << 20),
            max_entry_bytes: Count(12 << 20),
            stale_if_error: Wait(Duration::ZERO),
            deterministic_only: false,
            store_timeout: Span::secs(5),
            path: None,
            max_disk_bytes: None,
            store: None,
        }
    }
}

impl Settings {
    /// Finds keys that could have no effect.
    pub(crate) fn check(&self) -> Result<(), ConfigError> {
        if self.path.is_some() && !cfg!(feature = "disk") {
            return Err(ConfigError::new("cache.path", "needs tower-weir's feature `disk`"));
        }
        if self.path.is_none() && self.max_disk_bytes.is_some() {
            return Err(ConfigError::new("cache.max_disk_bytes", "needs a `path`"));
        }
        Ok(())
    }

    pub(crate) fn resolve_path(&mut self, folder: &Path) {
        self.path = self.path.as_ref().map(|path| folder.join(path));
    }
}

#[cfg(feature = "disk")]
impl Settings {
    pub(super) fn disk(&self) -> Option<Box<dyn Disk>> {
        let limits = DiskLimits {
            max_bytes: self.max_disk_bytes.unwrap_or(DEFAULT_DISK_BYTES).0,
            max_queued_bytes: self.max_bytes,
            timeout: self.store_timeout.get(),
        };
        Some(Box::new(DiskCache::new(self.path.clone()?, limits)))
    }

    /// Looks at the file, if there is one. The layer logs the same when it first uses it.
    pub(crate) fn file_warning(&self) -> Option<ConfigWarning> {
        let path = self.path.as_ref()?;
        let problem = disk::problem_with(path, self.store_timeout.get())?;
        Some(ConfigWarning::new("cache.path", format!("names {}, which {problem}", path.display())))
    }
}

#[cfg(not(feature = "disk"))]
impl Settings {
    pub(super) fn disk(&self) -> Option<Box<dyn Disk>> {
        None
    }

    pub(crate) fn file_warning(&self) -> Option<ConfigWarning> {
        None
    }
}
