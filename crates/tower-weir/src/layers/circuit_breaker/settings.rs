//! The `[circuit_breaker]` table, and the public names of a circuit's states.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::call::KeyFn;
use crate::endpoint::DEFAULT_KEYS;
use crate::support::backlog;
use crate::support::setting::{Count, Hook, Share, Span, Window};

/// What becomes of a call while its circuit is open.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum WhenOpen {
    /// It gets a 503 at once.
    #[default]
    Refuse,
    /// It waits for the circuit to close, within its deadline. This suits bulk work.
    Wait,
}

/// The state of a circuit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CircuitState {
    /// Calls pass.
    Closed,
    /// No call passes.
    Open,
    /// A few probes pass, to see whether the provider is back.
    HalfOpen,
}

impl CircuitState {
    /// The name in metrics, logs and snapshots.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Closed => "closed",
            Self::Open => "open",
            Self::HalfOpen => "half_open",
        }
    }
}

impl fmt::Display for CircuitState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

type OnChange = dyn Fn(&str, CircuitState) + Send + Sync;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Settings {
    pub(super) failure_rate: Share,
    pub(super) min_calls: Count,
    pub(super) window: Window,
    pub(super) open_for: Span,
    pub(super) probes: Count,
    pub(super) probe_timeout: Span,
    pub(super) when_open: WhenOpen,
    pub(super) max_circuits: Count,
    pub(super) max_queue_bytes: Count,
    #[serde(skip)]
    pub(super) key: Option<KeyFn>,
    #[serde(skip)]
    pub(super) on_change: Option<Hook<OnChange>>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            failure_rate: Share(0.3),
            min_calls: Count(20),
            window: Window(Span::secs(60).0),
            open_for: Span::secs(30),
            probes: Count(3),
            probe_timeout: Span::secs(30),
            when_open: WhenOpen::Refuse,
            max_circuits: DEFAULT_KEYS,
            max_queue_bytes: backlog::DEFAULT_BYTES,
            key: None,
            on_change: None,
        }
    }
}
