//! What one call has run up.

use std::sync::{Arc, OnceLock};

use http::request::Parts;

use super::OnOutcome;
use super::totals::Books;
use crate::call::{Call, CallEnd, CallState, Origin, Payer, Source};
use crate::money::Cost;
use crate::provider::{Ending, Summary, Usage, Verdict};
use crate::support::telemetry;

/// It is final when the last holder drops it, since an attempt that others share can outlive the
/// caller that began it.
pub(super) struct Tab {
    pub(super) state: Arc<CallState>,
    request: Arc<Summary>,
    books: Arc<Books>,
    /// The tab of a meter further out, which then tells the caller the cost.
    outer: Option<Arc<dyn Payer>>,
    on_outcome: Option<(OnOutcome, Box<Parts>)>,
    end: OnceLock<CallEnd>,
}

impl Tab {
    pub(super) fn open(call: &Call, books: Arc<Books>, on_outcome: Option<OnOutcome>) -> Self {
        call.state.record().charges.add(Some(Cost::ZERO));
        Self {
            state: call.state.clone(),
            request: call.summary().clone(),
            books,
            outer: call.payer.clone(),
            on_outcome: on_outcome.map(|hook| (hook, Box::new(call.head.clone()))),
            end: OnceLock::new(),
        }
    }

    pub(super) fn label(&self, is_proven: bool) -> &'static str {
        telemetry::label(self.request.model().unwrap_or_default(), is_proven)
    }

    /// The caller has seen the end. Returns where the answer came from, the first time.
    pub(super) fn close(&self, ending: &Ending) -> Option<Source> {
        self.end.set(CallEnd::now(ending, Some(self.request.clone()))).ok()?;
        let Origin { source, target, .. } = self.state.record().origin.clone();
        if let Some(usage) = ending.usage.filter(|_| source != Source::Provider) {
            let model = target.as_ref().map(|target| &*target.model).or(self.request.model());
            let name = target.as_ref().map(|target| &*target.name);
            self.books.save([name, model, ending.model.as_deref()], &usage, source);
        }
        let is_unread = self.request.is_stateful && !self.request.format.is_understood();
        if is_unread && ending.verdict == Verdict::Success {
            self.books.pay_unread();
            self.state.record().charges.add(None);
        }
        Some(source)
    }
}

impl Payer for Tab {
    fn pay(&self, request: &Summary, answered_as: Option<&str>, usage: Usage) {
        let cost =
            self.books.pay([request.priced_as.as_deref(), request.model(), answered_as], &usage);
        // Of two meters in one chain, the outer one tells the caller the cost.
        if !self.outer.as_ref().is_some_and(|outer| outer.reports_to(&self.state)) {
            self.state.record().charges.add(cost);
        }
        if let Some(outer) = &self.outer {
            outer.pay(request, answered_as, usage);
        }
    }

    fn reports_to(&self, state: &CallState) -> bool {
        std::ptr::eq(&*self.state, state)
    }
}

impl Drop for Tab {
    fn drop(&mut self) {
        if let (Some((on_outcome, head)), Some(end)) = (&self.on_outcome, self.end.take()) {
            on_outcome.0(head, &self.state.outcome_at(end));
        }
    }
}
