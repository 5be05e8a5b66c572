//! Quota headers and 429s.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::header::RETRY_AFTER;
use http::{HeaderMap, HeaderName, Response, StatusCode};

use super::format::Format;
use super::wire::header;
use crate::quota::{Reading, Shortfall};
use crate::{Builder, Unit};

/// The names of the limit, remaining and reset headers.
macro_rules! names {
    ($prefix:literal, $suffix:literal) => {
        const {
            [
                HeaderName::from_static(concat!($prefix, "limit", $suffix)),
                HeaderName::from_static(concat!($prefix, "remaining", $suffix)),
                HeaderName::from_static(concat!($prefix, "reset", $suffix)),
            ]
        }
    };
}

/// Whether the headers are Anthropic's. OpenAI has no names for input and output quotas, so those
/// are described in Anthropic's way in every API.
pub(crate) fn resets_are_dates(format: Format, readings: &[Reading]) -> bool {
    readings.iter().any(|reading| {
        format == Format::Messages || matches!(reading.unit, Unit::InputTokens | Unit::OutputTokens)
    })
}

pub(crate) fn describe(
    settings: &Builder,
    format: Format,
    readings: &[Reading],
    read_on: SystemTime,
    headers: &mut HeaderMap,
) {
    let anthropic = resets_are_dates(format, readings);
    // Backwards, so that the first limit of a unit replaces the others.
    for reading in readings.iter().rev() {
        let [limit, remaining, reset] = match (reading.unit, anthropic) {
            (Unit::Requests, false) => names!("x-ratelimit-", "-requests"),
            (Unit::Tokens, false) => names!("x-ratelimit-", "-tokens"),
            (Unit::Requests, true) => names!("anthropic-ratelimit-requests-", ""),
            (Unit::Tokens, true) => names!("anthropic-ratelimit-tokens-", ""),
            (Unit::InputTokens, _) => names!("anthropic-ratelimit-input-tokens-", ""),
            (Unit::OutputTokens, _) => names!("anthropic-ratelimit-output-tokens-", ""),
        };
        let mut left = reading.limit.saturating_sub(reading.used);
        // Anthropic rounds tokens to a thousand, which would leave nothing of a toy limit.
        if anthropic && reading.unit != Unit::Requests && reading.limit >= 10_000 {
            left = ((left + 500) / 1000 * 1000).min(reading.limit);
        }
        let full = if anthropic {
            humantime::format_rfc3339_seconds(read_on + reading.until_full).to_string()
        } else {
            duration(reading.until_full)
        };
        if settings.remaining_only {
            headers.insert(remaining, left.into());
            continue;
        }
        headers.insert(limit, reading.limit.into());
        headers.insert(remaining, left.into());
        headers.insert(reset, header(full));
    }
}

/// The message gives away no more than the headers do.
pub(crate) fn refusal(
    settings: &Builder,
    format: Format,
    model: &str,
    shortfall: &Shortfall,
) -> Response<Bytes> {
    let Shortfall { reading: Reading { unit, limit, window, used, .. }, requested, wait } =
        shortfall;
    let (kind, letter) = if *unit == Unit::Requests { ("requests", 'R') } else { ("tokens", 'T') };
    let quota = match window.as_secs() {
        60 => format!("{kind} per min ({letter}PM)"),
        86_400 => format!("{kind} per day ({letter}PD)"),
        _ => format!("{kind} per {}", duration(*window)),
    };
    let mut message = match wait {
        None => format!(
            "Request too large for {model} on {quota}: Limit {limit}, Requested {requested}."
        ),
        Some(_) if settings.quota_headers && !settings.remaining_only => format!(
            "Rate limit reached for {model} on {quota}: Limit {limit}, Used {used}, Requested {requested}."
        ),
        Some(_) => format!("Rate limit reached for {model}."),
    };
    let hint = wait.filter(|_| settings.retry_after);
    if let Some(wait) = hint {
        message += &format!(" Please try again in {}.", duration(wait));
    }
    let mut response = format.error(StatusCode::TOO_MANY_REQUESTS, kind, &message);
    if let Some(wait) = hint {
        response.headers_mut().insert(RETRY_AFTER, (wait.as_secs_f64().ceil() as u64).into());
    }
    response
}

/// Writes a duration as Go does, rounded up to a millisecond.
fn duration(duration: Duration) -> String {
    let millis = duration.as_nanos().div_ceil(1_000_000) as u64;
    let (hours, minutes) = (millis / 3_600_000, millis / 60_000 % 60);
    let seconds = (millis % 60_000) as f64 / 1000.0;
    match millis {
        1..1000 => format!("{millis}ms"),
        0..60_000 => format!("{seconds}s"),
        60_000..3_600_000 => format!("{minutes}m{seconds}s"),
        _ => format!("{hours}h{minutes}m{seconds}s"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_look_like_those_of_openai() {
        let written = [0, 12, 8640, 73_588, 360_000, 86_400_000]
            .map(|millis| duration(Duration::from_millis(millis)));
        assert_eq!(written, ["0s", "12ms", "8.64s", "1m13.588s", "6m0s", "24h0m0s"]);
    }
}
