//! Limits, and the accounts that enforce them.

mod bill;
mod ledger;
mod meter;
mod unseen;

use std::time::Duration;

pub(crate) use bill::{Bill, Demand};
pub(crate) use ledger::{Ledger, Reading, Shortfall};

use crate::Tokens;

const MINUTE: Duration = Duration::from_secs(60);

/// What a limit counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    /// Admitted calls.
    Requests,
    /// Input and output tokens together.
    Tokens,
    /// Input tokens.
    InputTokens,
    /// Output tokens.
    OutputTokens,
}

impl Unit {
    fn of(self, requests: u64, tokens: Tokens) -> u64 {
        match self {
            Self::Requests => requests,
            Self::Tokens => tokens.total(),
            Self::InputTokens => tokens.input,
            Self::OutputTokens => tokens.output,
        }
    }
}

/// How limits are enforced. Each is exact, and each can be charged past its limit by output.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Algorithm {
    /// Starts full and refills evenly. A debt is paid off by the refill.
    TokenBucket,
    /// Each charge counts for one window from its own moment.
    #[default]
    SlidingWindow,
    /// The count starts again at fixed moments, whose phase comes from the seed.
    FixedWindow,
}

/// What a call is charged, besides one request and its input on arrival.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Charge {
    /// Its output, when it ends.
    #[default]
    OutputAtEnd,
    /// Its output while it is generated, a few tokens at a time.
    OutputAsGenerated,
    /// Nothing more.
    InputOnly,
    /// Its output cap on arrival, with no refund. Without a cap, its output on arrival.
    InputPlusCap,
}

/// An amount that may be spent in a window, which is a minute unless changed.
#[derive(Clone, Debug)]
#[must_use]
pub struct Limit {
    unit: Unit,
    amount: u64,
    window: Duration,
    model: Option<String>,
}

impl Limit {
    /// A limit in any unit.
    pub fn new(unit: Unit, amount: u64) -> Self {
        assert!(amount > 0, "a limit must be above zero");
        Self { unit, amount, window: MINUTE, model: None }
    }

    /// A limit on calls.
    pub fn requests(amount: u64) -> Self {
        Self::new(Unit::Requests, amount)
    }

    /// A limit on input and output tokens together.
    pub fn tokens(amount: u64) -> Self {
        Self::new(Unit::Tokens, amount)
    }

    /// A limit on input tokens.
    pub fn input_tokens(amount: u64) -> Self {
        Self::new(Unit::InputTokens, amount)
    }

    /// A limit on output tokens. Calls are refused while it is used up.
    pub fn output_tokens(amount: u64) -> Self {
        Self::new(Unit::OutputTokens, amount)
    }

    /// Sets the window.
    pub fn per(self, window: Duration) -> Self {
        assert!(!window.is_zero(), "a window must be longer than zero");
        Self { window, ..self }
    }

    /// Applies only to this model. A model with limits of its own is free of the general ones.
    pub fn model(self, model: &str) -> Self {
        Self { model: Some(model.to_owned()), ..self }
    }
}
