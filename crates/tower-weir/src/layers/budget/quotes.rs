//! The quotes of an attempt that may not know yet where it goes.
//!
//! A call to a group is bound to a member below the budget, when that member has room. So it holds
//! what the dearest member would cost, and pays by the prices of the one that it went to.

use std::sync::Arc;

use super::quote::{Quote, Quoter};
use crate::call::{Call, Candidates, Refusal};

pub(super) enum Quotes {
    One(Quote),
    Group {
        candidates: Arc<Candidates>,
        /// In the order of the candidates. One that is free or ruled out has none.
        each: Vec<Option<Quote>>,
        /// How many attempts the call has made at the group before this one.
        attempt: u32,
    },
}

impl Quotes {
    /// `None` if the attempt costs nothing, wherever it goes. A call that `must_be_priced` is kept
    /// from the members that have no price, and is refused if it has nowhere else to go.
    pub(super) fn of(
        call: &Call,
        quoter: &Quoter,
        must_be_priced: bool,
    ) -> Result<Option<Self>, Refusal> {
        let quote = |request| match quoter.quote(call, request) {
            Err(_) if !must_be_priced => Ok(None),
            quoted => quoted,
        };
        let Some(group) = &call.group else { return Ok(quote(call.summary())?.map(Self::One)) };

        let candidates = group.candidates.clone();
        let mut each: Vec<Option<Quote>> = candidates.list.iter().map(|_| None).collect();
        let mut unpriced = None;
        for index in candidates.left() {
            match quote(&candidates.list[index].request) {
                Ok(quote) => each[index] = quote,
                Err(refusal) => {
                    candidates.rule_out(index);
                    unpriced.get_or_insert(refusal);
                }
            }
        }
        if let Some(refusal) = unpriced.filter(|_| candidates.left().is_empty()) {
            return Err(refusal);
        }
        let (has_cost, attempt) = (each.iter().any(Option::is_some), candidates.attempts());
        Ok(has_cost.then_some(Self::Group { candidates, each, attempt }))
    }

    /// What to hold while the attempt is in flight.
    pub(super) fn amount(&self) -> u64 {
        match self {
            Self::One(quote) => quote.amount(),
            Self::Group { each, .. } => each.iter().flatten().map(Quote::amount).max().unwrap_or(0),
        }
    }

    /// The quote of the place that the attempt went to, unless that is free.
    pub(super) fn taken(&self) -> Option<&Quote> {
        match self {
            Self::One(quote) => Some(quote),
            Self::Group { candidates, each, attempt } => {
                each[candidates.of_attempt(*attempt)?].as_ref()
            }
        }
    }
}
