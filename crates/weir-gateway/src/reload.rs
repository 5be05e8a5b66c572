//! Reading the file again while running.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use tower_weir::WeirLayer;
use tracing::{error, info, warn};

use crate::access::Gate;
use crate::config::File;
use crate::signal::Hangup;

/// The running gateway, as far as a reload needs it.
#[derive(Clone)]
pub(crate) struct Reloader {
    pub(crate) path: Option<PathBuf>,
    pub(crate) listen: SocketAddr,
    pub(crate) has_upstream: bool,
    pub(crate) weir: WeirLayer,
    pub(crate) gate: Gate,
}

impl Reloader {
    /// Reloads at each signal, one at a time.
    pub(crate) async fn run(self, mut hangup: Hangup) {
        loop {
            hangup.next().await;
            let reloader = self.clone();
            let reloaded = tokio::task::spawn_blocking(move || reloader.reload()).await;
            match reloaded.unwrap_or_else(|panic| Err(panic.into())) {
                Ok(0) => info!("reloaded the file"),
                Ok(warnings) => warn!("reloaded the file; changes that take a restart: {warnings}"),
                Err(cause) => error!("not reloaded, so nothing has changed: {cause:#}"),
            }
        }
    }

    /// Gives the number of changes that take a restart. Every check comes before any change.
    fn reload(&self) -> Result<usize> {
        let file = File::read(self.path.as_deref().context("there is no --config")?)?;
        let policy = file.policy()?;
        // A file that was saved only in part must not let everyone in.
        ensure!(
            policy.has_tokens() || !self.gate.has_tokens(),
            "the file has no tokens any more; to let every call in, restart the gateway"
        );
        if !self.has_upstream {
            file.check_without_upstream(&policy)?;
        }
        let not_taken = self.weir.reload(file.config().clone())?;
        for warning in file.own_warnings(&policy, self.listen) {
            warn!("{warning}");
        }
        self.gate.replace(policy);
        Ok(not_taken.len())
    }
}
