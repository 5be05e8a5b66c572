//! All that a response says about its own cost.
//!
//! The counts are in a [`Usage`], which is `Copy`. What has no fixed size, such as the name of a
//! service tier or a list of passes, is in a [`Billing`]. A [`Bill`] is both, and is what gets
//! priced.

use super::details::Details;
use super::json::bounded;
use super::usage::Usage;

/// The names that providers give to the tier which has a model's ordinary prices.
const STANDARD_TIERS: &[&str] = &["default", "standard", "standard_only", "auto", "on_demand"];

/// What one attempt has to be paid for.
#[derive(Clone, Copy)]
pub(crate) struct Bill<'a> {
    pub(crate) usage: Usage,
    /// The model that the response names.
    pub(crate) model: Option<&'a str>,
    pub(crate) billing: Option<&'a Billing>,
}

impl Bill<'_> {
    /// The bill for a usage of which nothing more is known.
    pub(crate) fn of(usage: Usage) -> Self {
        Self { usage, model: None, billing: None }
    }
}

/// What the cost of a call depends on besides its counts.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Billing {
    /// The service tier that answered, in lower case, unless that was the standard one.
    pub(crate) tier: Option<Box<str>>,
    /// The region that the call was confined to, which may add to its price.
    pub(crate) region: Option<Box<str>>,
    /// Each time that a model ran for the call. Their tokens add up to the call's usage. It is
    /// empty if the response lists none.
    pub(crate) passes: Vec<Pass>,
    /// What the provider says that the call cost, in trillionths of its own currency.
    pub(crate) stated_picos: Option<u64>,
    /// The provider ran a tool that has a fee, and the usage does not count it.
    pub(crate) has_unmetered_tool: bool,
}

/// One run of a model within a call, such as a compaction or the turn of an advisor.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Pass {
    /// The model that ran, if it may be another than the call's.
    pub(crate) model: Option<Box<str>>,
    pub(crate) usage: Usage,
}

impl Billing {
    pub(crate) fn is_standard_tier(name: &str) -> bool {
        STANDARD_TIERS.iter().any(|known| known.eq_ignore_ascii_case(name))
    }

    /// Notes the tier that an event names. The last one counts, since a stream's first events may
    /// only repeat what the request asked for.
    pub(crate) fn note_tier(&mut self, name: Option<&str>) {
        let Some(name) = name.filter(|name| !name.is_empty()) else { return };
        let is_standard = Self::is_standard_tier(name);
        self.tier = (!is_standard).then(|| bounded(name).to_ascii_lowercase().into());
    }

    /// The usage of all passes together, given the one that the response has beside them.
    pub(crate) fn usage_of_all_passes(&self, beside: Usage) -> Usage {
        if self.passes.is_empty() {
            return beside;
        }
        let mut sum = Usage::default();
        self.passes.iter().for_each(|pass| sum.add(&pass.usage));
        // These two are counted for the call, and not for each pass.
        let reasoning = sum.reasoning_tokens().max(beside.reasoning_tokens());
        let searches = sum.searches().max(beside.searches());
        Usage::new(sum.input_tokens(), sum.output_tokens())
            .with_cached_input_tokens(sum.cached_input_tokens())
            .with_reasoning_tokens(reasoning)
            .with_details(Details { searches, ..sum.details() })
    }

    /// Notes a cost that the provider has stated, if it makes sense as one.
    pub(crate) fn note_stated_cost(&mut self, cost: Option<f64>) {
        let cost = cost.filter(|cost| cost.is_finite() && *cost >= 0.0);
        self.stated_picos = cost.map(|cost| (cost * 1e12).round() as u64).or(self.stated_picos);
    }
}
