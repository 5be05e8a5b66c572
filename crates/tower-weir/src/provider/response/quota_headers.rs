//! The quotas that a provider announces in its headers.
//!
//! These go by the host and not by the API, and are read from any response. Each quota is spread
//! over several headers, whose names have the quota and one of its fields in either of two orders.

use std::time::Duration;

use http::HeaderMap;

use crate::provider::advice::{LONGEST, date, seconds};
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
    pub(crate) detail: Detail,
}

/// How much the headers tell of a quota.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Detail {
    Exact,
    /// The reset is in whole seconds, and the tokens that remain are in whole thousands.
    Rounded,
    /// They give no limit, so the reading's is only what remains.
    RemainingOnly,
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
        let window = QUOTAS[index].window.or(MINUTE.filter(|_| name.is_anthropic));
        let detail = Detail::RemainingOnly;
        let blank = QuotaReading { unit, limit: 0, remaining: None, reset: None, window, detail };
        let reading: &mut QuotaReading = found[index].get_or_insert(blank);
        let value = value.to_str().unwrap_or_default().trim();
        match name.field {
            "limit" => {
                reading.limit = value.parse().unwrap_or(0);
                reading.detail = if name.is_anthropic { Detail::Rounded } else { Detail::Exact };
            }
            "remaining" => reading.remaining = value.parse().ok(),
            "reset" if name.is_anthropic => reading.reset = time_until(value, headers),
            // A bare number has been seconds and milliseconds at Azure, and so says nothing.
            "reset" => {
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
    for reading in found.into_iter().flatten().filter_map(QuotaReading::checked) {
        let slot: &mut Option<QuotaReading> = &mut readings[reading.unit as usize];
        let order = |it: QuotaReading| (it.detail == Detail::RemainingOnly, it.limit);
        if slot.is_none_or(|other| order(reading) < order(other)) {
            *slot = Some(reading);
        }
    }
    readings
}

/// The time until an RFC 3339 date, by the provider's own clock. Ours may be seconds off.
fn time_until(value: &str, headers: &HeaderMap) -> Option<Duration> {
    let time = humantime::parse_rfc3339(value).ok()?;
    Some(time.duration_since(date(headers)?).unwrap_or_default()).filter(|&it| it <= LONGEST)
}

/// What the name of a quota's header says.
struct NameParts<'a> {
    quota: &'a str,
    field: &'a str,
    is_anthropic: bool,
}

impl<'a> NameParts<'a> {
    fn of(name: &'a str) -> Option<Self> {
        if let Some(rest) = name.strip_prefix("x-ratelimit-") {
            let (field, quota) = rest.split_once('-')?;
            Some(Self { quota, field, is_anthropic: false })
        } else {
            let (quota, field) = name.strip_prefix("anthropic-ratelimit-")?.rsplit_once('-')?;
            Some(Self { quota, field, is_anthropic: true })
        }
    }
}

impl QuotaReading {
    /// `None` if the numbers make no sense.
    fn checked(self) -> Option<Self> {
        let limit = match self.detail {
            Detail::RemainingOnly => self.remaining?.max(1),
            _ => self.limit,
        };
        let is_sensible = (1..SENSELESS).contains(&limit) && self.remaining <= Some(limit);
        is_sensible.then_some(Self { limit, ..self })
    }
}
