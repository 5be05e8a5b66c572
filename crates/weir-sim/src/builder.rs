//! A simulator's settings.

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::{Algorithm, Charge, Fault, History, Limit, Reply, Sim};

/// Sets up a [`Sim`]. By default it has no limits, no faults and no network delay.
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    pub(crate) seed: u64,
    pub(crate) limits: Vec<Limit>,
    pub(crate) algorithm: Algorithm,
    pub(crate) charge: Charge,
    pub(crate) burndown: Option<u64>,
    pub(crate) rpm_by_the_second: bool,
    pub(crate) quota_headers: bool,
    pub(crate) remaining_only: bool,
    pub(crate) retry_after: bool,
    pub(crate) unseen_share: f64,
    pub(crate) network_delay: RangeInclusive<Duration>,
    pub(crate) first_token: Duration,
    pub(crate) per_token: Duration,
    pub(crate) per_input_token: Duration,
    pub(crate) prompt_cache: bool,
    pub(crate) cached_input_is_free: bool,
    pub(crate) slots: u64,
    pub(crate) batch_slowdown: f64,
    pub(crate) output_tokens: u64,
    pub(crate) replies: Vec<Reply>,
    pub(crate) faults: Vec<Fault>,
    pub(crate) history: History,
}

impl Default for Builder {
    fn default() -> Self {
        Self {
            seed: 0,
            limits: Vec::new(),
            algorithm: Algorithm::default(),
            charge: Charge::default(),
            burndown: None,
            rpm_by_the_second: false,
            quota_headers: true,
            remaining_only: false,
            retry_after: true,
            unseen_share: 0.0,
            network_delay: Duration::ZERO..=Duration::ZERO,
            first_token: Duration::from_millis(300),
            per_token: Duration::from_millis(20),
            per_input_token: Duration::ZERO,
            prompt_cache: false,
            cached_input_is_free: false,
            slots: u64::MAX,
            batch_slowdown: 0.0,
            output_tokens: 10,
            replies: Vec::new(),
            faults: Vec::new(),
            history: History::default(),
        }
    }
}

impl Builder {
    /// Seeds the network delays, the phase of fixed windows, the unseen client and the faults that
    /// strike a share of calls.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Adds a limit. Each model has its own account of it.
    pub fn limit(mut self, limit: Limit) -> Self {
        self.limits.push(limit);
        self
    }

    /// Limits requests per minute.
    pub fn rpm(self, requests: u64) -> Self {
        self.limit(Limit::requests(requests))
    }

    /// Limits tokens per minute.
    pub fn tpm(self, tokens: u64) -> Self {
        self.limit(Limit::tokens(tokens))
    }

    /// How all limits are enforced. The default is a sliding window.
    pub fn algorithm(self, algorithm: Algorithm) -> Self {
        Self { algorithm, ..self }
    }

    /// What is charged, and when. The default is input on arrival and output at the end.
    pub fn charge(self, charge: Charge) -> Self {
        Self { charge, burndown: None, ..self }
    }

    /// Charges as Bedrock does, in place of a [`Charge`].
    ///
    /// A call reserves its input and its cap on arrival, or 64,000 tokens if it has no cap. At its
    /// end it owes its input and `rate` times its output. It gets back the rest of what it
    /// reserved, or is charged the difference.
    pub fn burndown(self, rate: u32) -> Self {
        Self { charge: Charge::default(), burndown: Some(rate.into()), ..self }
    }

    /// Also allows each second only a sixtieth of a minute's requests. No response tells of it.
    pub fn rpm_by_the_second(self, on: bool) -> Self {
        Self { rpm_by_the_second: on, ..self }
    }

    /// Whether responses describe the quota as it was on admission. On by default.
    ///
    /// The headers show the first limit of each unit. They have OpenAI's names, or Anthropic's for
    /// `/messages` and for a model with an input or output limit. A reset is the time when the
    /// whole quota is back.
    pub fn quota_headers(self, on: bool) -> Self {
        Self { quota_headers: on, ..self }
    }

    /// Whether the quota headers give only what remains, with no limit and no reset, as Azure's may.
    pub fn remaining_only(self, on: bool) -> Self {
        Self { remaining_only: on, ..self }
    }

    /// Whether a 429 says how long to wait, in `Retry-After` and in its message. On by default.
    pub fn retry_after(self, on: bool) -> Self {
        Self { retry_after: on, ..self }
    }

    /// Adds another client, which spends this share of each model's tightest limit.
    ///
    /// Its calls arrive at random, average 1,000 input and 200 output tokens, and are never refused.
    pub fn unseen_client(self, share: f64) -> Self {
        assert!((0.0..=1.0).contains(&share), "a share is between 0 and 1, not {share}");
        Self { unseen_share: share, ..self }
    }

    /// Delays each call on its way to the provider, by a time drawn evenly from this range.
    pub fn network_delay(self, range: RangeInclusive<Duration>) -> Self {
        assert!(!range.is_empty(), "the range of delays {range:?} is empty");
        Self { network_delay: range, ..self }
    }

    /// A stream opens after `first_token`, and each token takes `per_token` more. A plain answer
    /// comes when its stream would have ended. The defaults are 300 ms and 20 ms.
    pub fn latency(self, first_token: Duration, per_token: Duration) -> Self {
        Self { first_token, per_token, ..self }
    }

    /// Delays the first token by this much for each token of input that is not cached. The default
    /// is zero. With 50 µs, a prompt of 20,000 tokens takes a second.
    pub fn per_input_token(self, per_input_token: Duration) -> Self {
        Self { per_input_token, ..self }
    }

    /// Answers at once.
    pub fn instant(self) -> Self {
        self.latency(Duration::ZERO, Duration::ZERO).per_input_token(Duration::ZERO)
    }

    /// Whether prompts are cached. Off by default.
    ///
    /// The longest run of whole messages that also began a call to the same model, admitted in the
    /// last five minutes, is reported as cached tokens. It takes no time
    /// [to read](Self::per_input_token). A simulator is one account, whatever the calls' keys.
    pub fn prompt_cache(self, on: bool) -> Self {
        Self { prompt_cache: on, ..self }
    }

    /// Turns the [prompt cache](Self::prompt_cache) on, and charges no quota for cached input, as
    /// Anthropic and Bedrock do.
    pub fn free_prompt_cache(self) -> Self {
        Self { prompt_cache: true, cached_input_is_free: true, ..self }
    }

    /// Runs only so many calls at once, as a self-hosted server does. The rest wait in order of
    /// arrival, with no bound and no 429, and any limits are checked when their turn comes.
    ///
    /// [`Sim::set_slots`] changes the number while running.
    pub fn slots(self, slots: u64) -> Self {
        Self { slots, ..self }
    }

    /// Makes each token slower by this share for every other call that is running at the time.
    ///
    /// With 0.02, a batch of 51 calls runs at half the speed of one. Limits still charge a call's
    /// output at the times when it would have come alone.
    pub fn batch_slowdown(self, share: f64) -> Self {
        assert!(share.is_finite() && share >= 0.0, "a slowdown is zero or more, not {share}");
        Self { batch_slowdown: share, ..self }
    }

    /// The length of an answer whose request does not state one. The default is 10 tokens.
    pub fn output_tokens(self, tokens: u64) -> Self {
        Self { output_tokens: tokens, ..self }
    }

    /// Adds a reply to the script. Of those that match a call, the first applies. A call that
    /// matches none gets its own number, and then filler words.
    pub fn reply(mut self, reply: Reply) -> Self {
        self.replies.push(reply);
        self
    }

    /// Adds a fault to the script. Of those that match a call, the first applies.
    pub fn fault(mut self, fault: Fault) -> Self {
        self.faults.push(fault);
        self
    }

    /// How much to remember about each call. The default is everything.
    pub fn history(self, history: History) -> Self {
        Self { history, ..self }
    }

    /// Starts the simulator. All its times count from this moment.
    pub fn build(self) -> Sim {
        Sim::start(self)
    }
}
