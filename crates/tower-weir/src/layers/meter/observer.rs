//! Following a call as its caller sees it, for the span and for the metrics of calls.

use std::sync::Arc;

use bytes::Bytes;
use tokio::time::Instant;
use tracing::Span;

use super::account::CallAccount;
use super::span;
use crate::call::Observer;
use crate::provider::{Ending, Verdict};
use crate::support::telemetry;

/// If it is dropped before the call has ended, the call counts as cancelled.
pub(super) struct CallObserver {
    account: Arc<CallAccount>,
    span: Span,
    began: Instant,
    awaits_first_chunk: bool,
}

impl CallObserver {
    pub(super) fn new(account: Arc<CallAccount>, span: Span) -> Self {
        Self { account, span, began: Instant::now(), awaits_first_chunk: false }
    }

    /// Records the time of the next data as that of a stream's first chunk.
    pub(super) fn time_first_chunk(&mut self) {
        self.awaits_first_chunk = true;
    }
}

impl Observer for CallObserver {
    fn data(&mut self, _: &Bytes) {
        if std::mem::take(&mut self.awaits_first_chunk) {
            let took = self.began.elapsed();
            telemetry::FIRST_CHUNK.record(&[("model", self.account.model_label(true))], took);
            self.span.record("gen_ai.response.time_to_first_chunk", took.as_secs_f64());
        }
    }

    fn end(&mut self, ending: &Ending) {
        let Some(source) = self.account.close(ending) else { return };
        let model = ("model", self.account.model_label(ending.verdict == Verdict::Success));
        let labels = [model, ("verdict", ending.verdict.as_str()), ("source", source.as_str())];
        telemetry::CALLS.add(&labels, 1);
        telemetry::DURATION.record(&[model], self.began.elapsed());
        span::close(std::mem::replace(&mut self.span, Span::none()), ending, &self.account.state);
    }
}

impl Drop for CallObserver {
    fn drop(&mut self) {
        self.end(&Ending::bare(Verdict::Cancelled));
    }
}
