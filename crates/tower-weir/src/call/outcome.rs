//! How a call ended.

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use super::tenant::Tenant;
use crate::money::{Charges, Cost};
use crate::provider::{Summary, Usage, Verdict};

/// Where an answer came from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Source {
    /// The provider, or a layer that refused the call.
    #[default]
    Provider,
    /// The cache.
    Cache,
    /// Another caller's identical call.
    Flight,
}

impl Source {
    /// The name in metrics and logs.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Provider => "provider",
            Self::Cache => "cache",
            Self::Flight => "flight",
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// How a call ended: all that a line in a billing log needs.
///
/// [`MeterLayer::on_outcome`](crate::MeterLayer::on_outcome) gets one for every call, and
/// [`Report::outcome`](crate::Report::outcome) gives that of one call. Two outcomes are equal if
/// their verdict, source, usage and cost are.
#[derive(Clone)]
pub struct Outcome {
    pub(super) verdict: Verdict,
    pub(super) source: Source,
    pub(super) usage: Option<Usage>,
    pub(super) charges: Charges,
    pub(super) model: ModelName,
    pub(super) target: Option<ChosenTarget>,
    pub(super) tenant: Option<Tenant>,
    pub(super) attempts: u32,
    pub(super) queued: Duration,
    pub(super) duration: Duration,
}

// Not all fields have these traits, and programs may rely on them. An outcome is only ever read, so
// a panic cannot leave it half changed.
impl UnwindSafe for Outcome {}
impl RefUnwindSafe for Outcome {}

/// Where the model of a call that was not routed is named.
#[derive(Clone)]
pub(super) enum ModelName {
    InRequest(Arc<Summary>),
    /// The request names none, or was answered from the cache without being scanned.
    InResponse(Option<Box<str>>),
}

/// The target of a route that answered a call.
#[derive(Clone)]
pub(crate) struct ChosenTarget {
    pub(crate) name: Arc<str>,
    pub(crate) model: Arc<str>,
}

impl Outcome {
    /// The final verdict.
    pub fn verdict(&self) -> Verdict {
        self.verdict
    }

    /// Where the answer came from.
    pub fn source(&self) -> Source {
        self.source
    }

    /// The model that the call went to: the one that a route chose, or else the one that the
    /// request names, or else the one that the response names.
    pub fn model(&self) -> Option<&str> {
        match (&self.target, &self.model) {
            (Some(target), _) => Some(&target.model),
            (None, ModelName::InRequest(request)) => request.model(),
            (None, ModelName::InResponse(model)) => model.as_deref(),
        }
    }

    /// The [name](crate::Target::name) of the target that answered, if the call was routed.
    pub fn target(&self) -> Option<&str> {
        self.target.as_ref().map(|target| &*target.name)
    }

    /// The name of the call's [`Tenant`], if it has one.
    pub fn tenant(&self) -> Option<&str> {
        self.tenant.as_ref().map(Tenant::name)
    }

    /// The tokens of the answer that the caller got, whoever paid for it.
    pub fn usage(&self) -> Option<Usage> {
        self.usage
    }

    /// What all attempts cost together, which is zero for a cached or shared answer.
    ///
    /// `None` if a model had no price, or if there is no [`MeterLayer`](crate::MeterLayer).
    pub fn cost(&self) -> Option<Cost> {
        self.charges.cost()
    }

    /// True if a part of the call had no price of its own, and the cost has it at the nearest one.
    pub fn is_cost_approximate(&self) -> bool {
        self.charges.is_approximate()
    }

    /// What the provider itself says that the attempts cost, in its own currency.
    ///
    /// OpenRouter, xAI and Perplexity say so. It is reported beside [`cost`](Self::cost), and is
    /// never added to that or to a budget.
    pub fn stated_cost(&self) -> Option<Cost> {
        self.charges.stated()
    }

    /// How many times the call was tried. Zero if it never got past the layers.
    pub fn attempts(&self) -> u32 {
        self.attempts
    }

    /// The time spent waiting for quota, for a budget or for a circuit, over all attempts.
    pub fn queued(&self) -> Duration {
        self.queued
    }

    /// The time from the start of the call to the end of its body, waits included.
    pub fn duration(&self) -> Duration {
        self.duration
    }
}

/// No two calls take the same time, so a comparison of every field would be of no use.
impl PartialEq for Outcome {
    fn eq(&self, other: &Self) -> bool {
        self.verdict == other.verdict
            && self.source == other.source
            && self.usage == other.usage
            && self.cost() == other.cost()
    }
}

impl Eq for Outcome {}

impl fmt::Debug for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Outcome")
            .field("verdict", &self.verdict)
            .field("source", &self.source)
            .field("model", &self.model())
            .field("target", &self.target())
            .field("tenant", &self.tenant())
            .field("usage", &self.usage)
            .field("cost", &self.cost())
            .field("attempts", &self.attempts)
            .field("queued", &self.queued)
            .field("duration", &self.duration)
            .finish()
    }
}
