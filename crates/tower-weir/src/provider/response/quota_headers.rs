//! The quotas that a provider announces in its headers.
//!
//! These go by the host and not by the API, and are read from any response. Each quota is spread
//! over several headers, whose names have the quota and one of its fields in either of two orders.

use std::time::Duration;

use http::HeaderMap;

use crate::provider::advice::{LONGEST, seconds};
use crate::provider::usage::Unit;

/// The window that Anthropic documents for all its quotas, and that Mistral names for some.
const MINUTE: Option<Duration> = Some(Duration::from_secs(60));

/// A quota that headers may describe.
struct Quota {
    /// What follows `x-ratelimit-{field}-` or stands in `anthropic-ratelimit-…-{field}`.
    name: &'static str,
    unit: Unit,
    /// The window, if the name states one.
    window: Option<Duration>,
}

/// The quotas that providers have been seen to announce, with windows that are short enough to pace.
const QUOTAS: [Quota; 9] = [
    Quota { name: "requests", unit: Unit::Requests, window: None },
    Quota { name: "tokens", unit: Unit::Tokens, window: None },
    Quota { name: "input-tokens", unit: Unit::InputTokens, window: None },
    Quota { name: "output-tokens", unit: Unit::OutputTokens, window: None },
    Quota { name: "project-requests", unit: Unit::Requests, window: None },
    Quota { name: "project-tokens", unit: Unit::Tokens, window: None },
    Quota { name: "req-minute", unit: Unit::Requests, window: MINUTE },
    Quota { name: "tokens-minute", unit: Unit::Tokens, window: MINUTE },
    Quota { name: "req-10-second", unit: Unit::Requests, window: Some(Duration::from_secs(10)) },
];

/// No provider's quota is this large.
const SENSELESS: u64 = 1 << 48;

/// The state of one quota when the provider admitted a call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct QuotaReading {
    pub(crate) unit: Unit,
    pub(crate) limit: u64,
    pub(crate) remaining: Option<u64>,
    /// The time until the quota is whole again.
    pub(crate) reset: Option<Duration>,
    pub(crate) window: Option<Duration>,
}

/// The sensible readings, at most one for each unit: of two, the lower limit.
pub(crate) fn quota_readings(headers: &HeaderMap) -> [Option<QuotaReading>; 4] {
    let mut found = [None; QUOTAS.len()];
    for (name, value) in headers {
        let Some(name) = NameParts::of(name.as_str()) else { continue };
        let Some(index) = QUOTAS.iter().position(|quota| quota.name == name.quota) else {
            continue;
        };
        let unit = QUOTAS[index].unit;
        let window = QUOTAS[index].window.or(name.documented_window);
        let blank = QuotaReading { unit, limit: 0, remaining: None, reset: None, window };
        let reading: &mut QuotaReading = found[index].get_or_insert(blank);
        let value = value.to_str().unwrap_or_default().trim();
        match name.field {
            "limit" => reading.limit = value.parse().unwrap_or(0),
            "remaining" => reading.remaining = value.parse().ok(),
            // A bare number has been seconds and milliseconds at Azure, and so says nothing.
            "reset" if name.documented_window.is_none() => {
                reading.reset = humantime::parse_duration(value).ok().filter(|&d| d <= LONGEST);
            }
            "renewalperiod" => {
                let period = value.parse().ok().filter(|period| (1.0..=86_400.0).contains(period));
                reading.window = period.and_then(seconds);
            }
            _ => {}
        }
    }
    let mut readings = [None; 4];
    for reading in found.into_iter().flatten().filter(QuotaReading::is_sensible) {
        let slot: &mut Option<QuotaReading> = &mut readings[reading.unit as usize];
        if slot.is_none_or(|other| reading.limit < other.limit) {
            *slot = Some(reading);
        }
    }
    readings
}

/// What the name of a quota's header says.
struct NameParts<'a> {
    quota: &'a str,
    field: &'a str,
    /// The window that the provider's documents give for headers that are named in this way.
    documented_window: Option<Duration>,
}

impl<'a> NameParts<'a> {
    fn of(name: &'a str) -> Option<Self> {
        if let Some(rest) = name.strip_prefix("x-ratelimit-") {
            let (field, quota) = rest.split_once('-')?;
            Some(Self { quota, field, documented_window: None })
        } else {
            let (quota, field) = name.strip_prefix("anthropic-ratelimit-")?.rsplit_once('-')?;
            Some(Self { quota, field, documented_window: MINUTE })
        }
    }
}

impl QuotaReading {
    fn is_sensible(&self) -> bool {
        (1..SENSELESS).contains(&self.limit) && self.remaining.is_none_or(|left| left <= self.limit)
    }
}
