//! The log, and its one line for each call.
//!
//! What a line says is known in several places: the request's id on arrival, the status when the
//! response starts, and the tokens and cost when the meter has them. Each writes to the call's
//! [`CallLog`], and the line goes out when the last of them lets go. So a call that is cancelled
//! at any point still gets exactly one.

use std::io::{IsTerminal, stderr};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result};
use http::{HeaderMap, StatusCode};
use tower_weir::{Outcome, WeirLayer};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::LevelFilter;

/// Where callers put an id of their own. OpenAI documents the second.
const REQUEST_ID_HEADERS: [&str; 2] = ["x-request-id", "x-client-request-id"];

/// Several times a UUID. A longer id is cut, so that a caller cannot fill the log.
const LONGEST_REQUEST_ID: usize = 128;

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Format {
    Text,
    Json,
}

pub(crate) fn start(format: Format) -> Result<()> {
    let filter = EnvFilter::builder().with_default_directive(LevelFilter::INFO.into());
    let filter = filter.from_env().context("RUST_LOG")?;
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_writer(stderr);
    match format {
        Format::Text => log.with_ansi(stderr().is_terminal()).init(),
        // A call's line has a `target` of its own, which is that of its route.
        Format::Json => {
            log.with_target(false).json().flatten_event(true).with_span_list(false).init();
        }
    }
    Ok(())
}

/// Makes the stack's meter tell each call's log how the call ended.
pub(crate) fn metered(weir: WeirLayer) -> WeirLayer {
    let meter = weir.meter().clone().on_outcome(|head, outcome| {
        if let Some(CallLog(line)) = head.extensions.get() {
            _ = line.outcome.set(outcome.clone());
        }
    });
    weir.with_meter(meter)
}

/// A request extension that gathers a call's line.
#[derive(Clone)]
pub(crate) struct CallLog(Arc<Line>);

#[derive(Default)]
struct Line {
    request_id: Option<String>,
    /// Unset if the caller left before there was a response.
    status: OnceLock<StatusCode>,
    /// Unset if the call never reached the layers.
    outcome: OnceLock<Outcome>,
}

impl CallLog {
    pub(crate) fn new(headers: &HeaderMap) -> Self {
        let mut line = Line::default();
        line.request_id = REQUEST_ID_HEADERS.iter().find_map(|&name| {
            let id = headers.get(name)?.as_bytes();
            Some(String::from_utf8_lossy(&id[..id.len().min(LONGEST_REQUEST_ID)]).into_owned())
        });
        Self(Arc::new(line))
    }

    /// How the call ended, if it has.
    pub(crate) fn outcome(&self) -> Option<&Outcome> {
        self.0.outcome.get()
    }

    pub(crate) fn set_status(&self, status: StatusCode) {
        _ = self.0.status.set(status);
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        let outcome = self.outcome.get();
        let usage = outcome.and_then(Outcome::usage);
        let millis = |time: Duration| time.as_millis() as u64;
        // With no parent, the line does not depend on which span happened to end the call.
        tracing::info!(
            target: "weir_gateway::call",
            parent: None,
            request_id = self.request_id.as_deref(),
            tenant = outcome.and_then(Outcome::tenant),
            status = self.status.get().map(StatusCode::as_u16),
            verdict = outcome.map(|outcome| outcome.verdict().as_str()),
            model = outcome.and_then(Outcome::model),
            target = outcome.and_then(Outcome::target),
            source = outcome.map(|outcome| outcome.source().as_str()),
            attempts = outcome.map(Outcome::attempts),
            wait_ms = outcome.map(|outcome| millis(outcome.queued())),
            duration_ms = outcome.map(|outcome| millis(outcome.duration())),
            input_tokens = usage.map(|usage| usage.input_tokens()),
            output_tokens = usage.map(|usage| usage.output_tokens()),
            cost = outcome.and_then(Outcome::cost).map(|cost| cost.as_f64()),
            "call",
        );
    }
}
