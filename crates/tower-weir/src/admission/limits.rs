//! The limits of one lane, as a user states them.
//!
//! The same keys stand in `[limit]`, in the table of a model or a pool, and in `[limit.global]`, and
//! each is also a builder method of two types. The macros here write them once for all of those.

use std::fmt;
use std::time::Duration;

use serde::Deserialize;

use crate::provider::Unit;
use crate::support::setting::{Count, Window};

pub(crate) const MINUTE: Duration = Duration::from_secs(60);
pub(crate) const DAY: Duration = Duration::from_secs(86_400);

/// How a quota is spread over its window.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Algorithm {
    /// No window, wherever it starts, holds more than the quota. This fits every provider.
    #[default]
    SlidingWindow,
    /// The quota refills evenly, up to its size times the burst factor.
    TokenBucket,
    /// Calls go out evenly, with no burst.
    LeakyBucket,
}

/// An amount that may be spent in a window of time, which may be from 1 ms to 366 days.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "QuotaKeys")]
pub struct Quota {
    pub(crate) unit: Unit,
    pub(crate) amount: u64,
    pub(crate) window: Duration,
}

macro_rules! quota_units {
    ($($(#[$doc:meta])* $name:ident: $unit:ident,)*) => {
        impl Quota {
            $($(#[$doc])*
            #[track_caller]
            pub fn $name(amount: u64, per: Duration) -> Self {
                let amount = Count::of(stringify!($name), amount).0;
                Self { unit: Unit::$unit, amount, window: Window::of("per", per).0 }
            })*
        }

        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct QuotaKeys {
            $($name: Option<Count>,)*
            per: Window,
        }

        impl TryFrom<QuotaKeys> for Quota {
            type Error = &'static str;

            fn try_from(keys: QuotaKeys) -> Result<Self, Self::Error> {
                let mut given = [$(keys.$name.map(|n| Self::$name(n.0, keys.per.0))),*].into_iter().flatten();
                given.next().filter(|_| given.next().is_none()).ok_or(
                    "a quota needs one of `requests`, `tokens`, `input_tokens` and `output_tokens`",
                )
            }
        }
    };
}

quota_units! {
    /// A quota of calls.
    requests: Requests,
    /// A quota of tokens, counted by the lane's [`Charge`](crate::Charge) rule.
    tokens: Tokens,
    /// A quota of input tokens.
    input_tokens: InputTokens,
    /// A quota of output tokens.
    output_tokens: OutputTokens,
}

impl fmt::Display for Quota {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (unit, window) = (self.unit.as_str(), humantime::format_duration(self.window));
        write!(f, "{} {} per {window}", self.amount, unit.replace('_', " "))
    }
}

/// Defines a table of the configuration that has the keys of [`Limits`], and perhaps more. Serde's
/// `flatten` would lose the line and the valid keys from an error.
macro_rules! limit_table {
    ($(#[$meta:meta])* $vis:vis struct $name:ident { $($more:tt)* }) => {
        $crate::admission::limits::limit_table! {
            @keys $(#[$meta])* $vis $name { $($more)* }
            rpm: $crate::support::setting::Count,
            tpm: $crate::support::setting::Count,
            rpd: $crate::support::setting::Count,
            tpd: $crate::support::setting::Count,
            input_tpm: $crate::support::setting::Count,
            output_tpm: $crate::support::setting::Count,
            quotas: Vec<$crate::admission::limits::Quota>,
            max_concurrent: $crate::support::setting::Count,
            adaptive_concurrency: bool,
            utilization: $crate::support::setting::Share,
            algorithm: $crate::admission::limits::Algorithm,
            burst_factor: $crate::support::setting::Factor,
            charge: $crate::provider::Charge,
            burndown: $crate::support::setting::Factor,
            default_cap: $crate::support::setting::Count,
            cached_is_free: bool,
            daily_reset: $crate::admission::counter::DailyReset,
        }
    };
    (@keys $(#[$meta:meta])* $vis:vis $name:ident { $($more:tt)* } $($key:ident: $type:ty,)*) => {
        $(#[$meta])*
        #[derive(Clone, Debug, Default, serde::Deserialize)]
        #[serde(default, deny_unknown_fields)]
        $vis struct $name {
            $(pub(crate) $key: Option<$type>,)*
            $($more)*
        }

        impl $name {
            /// The keys that every such table has.
            #[allow(dead_code, reason = "not every table needs it")]
            pub(crate) const KEYS: &[&str] = &[$(stringify!($key)),*];

            /// These limits, with those of `general` where a key is not given.
            pub(crate) fn or(&self, general: &$crate::admission::limits::Limits) -> $crate::admission::limits::Limits {
                $crate::admission::limits::Limits { $($key: self.$key.as_ref().or(general.$key.as_ref()).cloned(),)* }
            }

            #[allow(dead_code, clippy::needless_update, reason = "not every table needs it")]
            pub(crate) fn of(limits: $crate::admission::limits::Limits) -> Self {
                Self { $($key: limits.$key,)* ..Self::default() }
            }
        }
    };
}
pub(crate) use limit_table;

/// The builder methods for those keys.
macro_rules! limit_setters {
    () => {
        $crate::support::setting::setters! {
            /// Requests per minute.
            rpm(requests: u64) as Count;
            /// Tokens per minute.
            tpm(tokens: u64) as Count;
            /// Requests per day.
            rpd(requests: u64) as Count;
            /// Tokens per day.
            tpd(tokens: u64) as Count;
            /// Input tokens per minute.
            input_tpm(tokens: u64) as Count;
            /// Output tokens per minute.
            output_tpm(tokens: u64) as Count;
            /// The most calls at once. A call lasts until its body ends.
            max_concurrent(calls: u64) as Count;
            /// Finds how many calls the server can run at once, and queues the rest on our side,
            /// where priorities and fair shares apply. It is for servers that never refuse a call,
            /// such as vLLM, llama.cpp and Ollama. `max_concurrent` is then its ceiling. Global
            /// limits ignore it.
            adaptive_concurrency(is_on: bool);
            /// The share of each quota to use, learned ones too. The default is 1.
            utilization(share: f64) as Share;
            /// How each quota is spread over its window. The default is a sliding window, or a
            /// token bucket where the provider's headers show one that is no larger.
            algorithm(algorithm: Algorithm);
            /// The size of a token bucket, as a multiple of its quota. The default is 1. The other
            /// algorithms ignore it.
            burst_factor(factor: f64) as Factor;
            /// What counts against a quota of tokens. The default is what a known host documents,
            /// and elsewhere the usage.
            charge(charge: Charge);
            /// How many times each token of output counts against a quota of tokens, such as 5 for
            /// many Claude models at Bedrock. The default is 1. A quota of output counts it once.
            burndown(rate: f64) as Factor;
            /// The output cap that the provider counts for a call that has none, where the
            /// [`Charge`](crate::Charge) rule counts caps. At Bedrock it is the model's largest.
            default_cap(tokens: u64) as Count;
            /// Whether input that is read from the provider's prompt cache uses no quota. The
            /// default is what a known host documents, and elsewhere that it does use quota.
            /// Global limits follow each lane in this.
            cached_is_free(is_free: bool);
            /// When daily quotas start again, as in `"00:00 America/Los_Angeles"`. By default they
            /// slide.
            daily_reset(time_and_zone: &str) as DailyReset;
        }

        /// Adds a quota over any window.
        pub fn quota(self, quota: Quota) -> Self {
            self.with(|limits| limits.quotas.get_or_insert_default().push(quota))
        }
    };
}
pub(crate) use limit_setters;

limit_table! {
    /// The limits of one model, of a pool, or of all lanes together.
    ///
    /// See [`RateLimitLayer::model`](crate::RateLimitLayer::model).
    #[derive(PartialEq)]
    #[must_use]
    pub struct Limits {}
}

mod builder {
    use super::{Algorithm, Limits, Quota};
    use crate::admission::counter::DailyReset;
    use crate::provider::Charge;
    use crate::support::setting::{Count, Factor, Share};

    impl Limits {
        /// No limits.
        pub fn new() -> Self {
            Self::default()
        }

        limit_setters!();

        fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
            change(&mut self);
            self
        }
    }
}

impl Limits {
    /// Every quota, whether it was set by a key of its own or in the list.
    pub(crate) fn all_quotas(&self) -> impl Iterator<Item = Quota> {
        let named = [
            (self.rpm, Unit::Requests, MINUTE),
            (self.tpm, Unit::Tokens, MINUTE),
            (self.rpd, Unit::Requests, DAY),
            (self.tpd, Unit::Tokens, DAY),
            (self.input_tpm, Unit::InputTokens, MINUTE),
            (self.output_tpm, Unit::OutputTokens, MINUTE),
        ];
        let named = named
            .into_iter()
            .filter_map(|(amount, unit, window)| Some(Quota { unit, amount: amount?.0, window }));
        named.chain(self.quotas.iter().flatten().copied())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.max_concurrent.is_none()
            && self.adaptive_concurrency != Some(true)
            && self.all_quotas().next().is_none()
    }
}
