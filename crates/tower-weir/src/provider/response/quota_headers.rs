//! The quotas that a provider announces in its headers.

use std::time::Duration;

use http::HeaderMap;

use super::advice::{LONGEST, seconds};
use crate::provider::Unit;

const MINUTE: Option<Duration> = Some(Duration::from_secs(60));

/// What may follow `x-ratelimit-{field}-` or stand in `anthropic-ratelimit-…-{field}`.
const QUOTAS: [(&str, Unit, Option<Duration>); 9] = [
    ("requests", Unit::Requests, None),
    ("tokens", Unit::Tokens, None),
    ("input-tokens", Unit::InputTokens, None),
    ("output-tokens", Unit::OutputTokens, None),
    ("project-requests", Unit::Requests, None),
    ("project-tokens", Unit::Tokens, None),
    ("req-minute", Unit::Requests, MINUTE),
    ("tokens-minute", Unit::Tokens, MINUTE),
    ("req-10-second", Unit::Requests, Some(Duration::from_secs(10))),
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
        let Some((quota, field, implied)) = split_name(name.as_str()) else { continue };
        let Some(index) = QUOTAS.iter().position(|(name, ..)| *name == quota) else { continue };
        let (_, unit, named) = QUOTAS[index];
        let window = named.or(implied);
        let blank = QuotaReading { unit, limit: 0, remaining: None, reset: None, window };
        let reading: &mut QuotaReading = found[index].get_or_insert(blank);
        let value = value.to_str().unwrap_or_default().trim();
        match field {
            "limit" => reading.limit = value.parse().unwrap_or(0),
            "remaining" => reading.remaining = value.parse().ok(),
            // A bare number has been seconds and milliseconds at Azure, and so says nothing.
            "reset" if implied.is_none() => {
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

/// The quota, the field, and the window that the provider's documents give.
fn split_name(name: &str) -> Option<(&str, &str, Option<Duration>)> {
    if let Some(rest) = name.strip_prefix("x-ratelimit-") {
        rest.split_once('-').map(|(field, quota)| (quota, field, None))
    } else {
        let (quota, field) = name.strip_prefix("anthropic-ratelimit-")?.rsplit_once('-')?;
        Some((quota, field, MINUTE))
    }
}

impl QuotaReading {
    fn is_sensible(&self) -> bool {
        (1..SENSELESS).contains(&self.limit) && self.remaining.is_none_or(|left| left <= self.limit)
    }
}
