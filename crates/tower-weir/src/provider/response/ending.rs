//! All that is known of a response once it is over. The layers settle their accounts by this.

use std::sync::Arc;

use crate::provider::advice::Advice;
use crate::provider::bill::{Bill, Billing};
use crate::provider::judgement::{Fault, Judgement};
use crate::provider::usage::Usage;
use crate::provider::verdict::Verdict;

/// How a response ended.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Ending {
    pub(crate) verdict: Verdict,
    pub(crate) advice: Advice,
    /// Whose fault it is, unless it is a success.
    pub(crate) fault: Option<Fault>,
    pub(crate) usage: Option<Usage>,
    /// What the cost depends on besides the usage. Most responses have nothing of the kind.
    pub(crate) billing: Option<Arc<Billing>>,
    /// The model that the response says it came from.
    pub(crate) model: Option<Box<str>>,
    /// A success that was seen whole, and so can be served again.
    pub(crate) is_complete: bool,
    /// It closed early, and nothing in it says so.
    pub(crate) is_truncated: bool,
    /// It was a stream, and carried something that the model produced.
    pub(crate) has_content: bool,
}

impl Ending {
    /// The end of an answer that was kept, and is served again.
    pub(crate) fn kept(usage: Option<Usage>, model: Option<Box<str>>) -> Self {
        Self { usage, model, is_complete: true, ..Self::bare(Verdict::Success) }
    }

    /// What there is to pay for, if the provider did any work that we can count.
    pub(crate) fn bill(&self) -> Option<Bill<'_>> {
        let billing = self.billing.as_deref();
        Some(Bill { usage: self.usage?, model: self.model.as_deref(), billing })
    }

    /// The end of a call that has no response to read.
    pub(crate) fn bare(verdict: Verdict) -> Self {
        let Judgement { verdict, advice, fault } = Judgement::bare(verdict);
        Self {
            verdict,
            advice,
            fault,
            usage: None,
            billing: None,
            model: None,
            is_complete: false,
            is_truncated: false,
            has_content: false,
        }
    }

    pub(crate) fn judgement(&self) -> Judgement {
        Judgement { verdict: self.verdict, advice: self.advice, fault: self.fault }
    }
}
