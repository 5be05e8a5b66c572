//! The costs of one call.
//!
//! An account goes down with its call as the [`Payer`], and is told of each attempt as that ends.
//! It is final when its last holder drops it, and not when the caller sees the end, since an
//! attempt that others share can outlive the caller that began it.

use std::sync::{Arc, OnceLock};

use http::request::Parts;

use super::totals::Totals;
use crate::call::{Call, CallEnd, CallState, Origin, Outcome, Payer, Source};
use crate::money::{Cost, ModelNames, Priced};
use crate::provider::{Bill, Ending, Metering, Summary, Verdict};
use crate::support::setting::Hook;
use crate::support::telemetry;

/// The user's callback for the outcome of each call.
pub(super) type OnOutcome = Hook<dyn Fn(&Parts, &Outcome) + Send + Sync>;

pub(super) struct CallAccount {
    pub(super) state: Arc<CallState>,
    request: Arc<Summary>,
    totals: Arc<Totals>,
    /// The account of a meter further out, which is told of each attempt too.
    outer: Option<Arc<dyn Payer>>,
    callback: Option<Box<Callback>>,
    end: OnceLock<CallEnd>,
}

/// The user's callback, with the head of the request that it is to be given.
struct Callback {
    on_outcome: OnOutcome,
    head: Parts,
}

impl CallAccount {
    pub(super) fn open(call: &Call, totals: Arc<Totals>, on_outcome: Option<OnOutcome>) -> Self {
        // From here on the call is metered, so one that makes no attempt costs zero.
        call.state.record().charges.add(Some(Priced::default()));
        let callback = |on_outcome| Box::new(Callback { on_outcome, head: call.head.clone() });
        Self {
            state: call.state.clone(),
            request: call.summary().clone(),
            totals,
            outer: call.payer.clone(),
            callback: on_outcome.map(callback),
            end: OnceLock::new(),
        }
    }

    /// The model as the value of a label. `is_proven` says that the provider has accepted its name.
    pub(super) fn model_label(&self, is_proven: bool) -> &'static str {
        telemetry::label(self.request.model().unwrap_or_default(), is_proven)
    }

    /// Notes that the caller has seen the end. Returns where the answer came from, the first time.
    pub(super) fn close(&self, ending: &Ending) -> Option<Source> {
        self.end.set(CallEnd::now(ending, Some(self.request.clone()))).ok()?;
        let Origin { source, target, .. } = self.state.record().origin.clone();
        if let Some(bill) = ending.bill().filter(|_| source != Source::Provider) {
            let mut names = ModelNames::of(&self.request);
            if let Some(target) = &target {
                names.target = Some(&target.name);
                names.model = Some(&target.model);
            }
            self.totals.add_reuse(names, bill, source);
        }
        let may_cost = self.request.costing.metering != Metering::Free;
        if may_cost && ending.verdict == Verdict::Success && ending.usage.is_none() {
            self.totals.add_uncounted(self.request.priced_model().unwrap_or_default());
            self.state.record().charges.add(None);
        }
        Some(source)
    }
}

impl Payer for CallAccount {
    fn pay(&self, request: &Summary, bill: Bill<'_>) {
        let stated = bill.billing.and_then(|billing| billing.stated_picos);
        let stated = stated.map(|picos| Cost::from_picos(picos.into()));
        let priced = self.totals.add_attempt(ModelNames::of(request), bill, stated);
        // Of two meters in one chain, the outer one tells the caller the cost.
        if !self.outer.as_ref().is_some_and(|outer| outer.reports_to(&self.state)) {
            let charges = &mut self.state.record().charges;
            charges.add(priced);
            if let Some(stated) = stated {
                charges.add_stated(stated);
            }
        }
        if let Some(outer) = &self.outer {
            outer.pay(request, bill);
        }
    }

    fn reports_to(&self, state: &CallState) -> bool {
        std::ptr::eq(&*self.state, state)
    }
}

impl Drop for CallAccount {
    fn drop(&mut self) {
        if let (Some(callback), Some(end)) = (&self.callback, self.end.take()) {
            callback.on_outcome.0(&callback.head, &self.state.outcome_at(end));
        }
    }
}
