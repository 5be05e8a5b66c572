//! What a provider says about trying again.
//!
//! The hints in headers are read here, since they are the same in every API. A hint in the body of
//! an error is read by its dialect, with the help of the functions here.

use std::time::{Duration, SystemTime};

use http::HeaderMap;

/// Longer waits are all alike, and could overflow a clock.
pub(super) const LONGEST: Duration = Duration::from_secs(366 * 86_400);

/// A provider's hints on whether and when to try a call again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Advice {
    /// The least time to wait.
    pub(crate) wait: Option<Duration>,
    /// Overrides the rule by status.
    pub(crate) should_retry: Option<bool>,
}

impl Advice {
    /// Only for failures: `Retry-After` has been seen on a 200, where it means nothing.
    pub(super) fn of_headers(headers: &HeaderMap) -> Self {
        let millis = |name| seconds(header(headers, name)?.parse::<f64>().ok()? / 1000.0);
        let wait = ["retry-after-ms", "x-amz-retry-after"].into_iter().find_map(millis);
        let wait = wait.or_else(|| retry_after(headers)).or_else(|| draft_reset(headers));
        let should_retry = header(headers, "x-should-retry").and_then(|flag| flag.parse().ok());
        Self { wait, should_retry }
    }
}

/// The value of the header `name`, if it is text.
pub(super) fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    Some(headers.get(name)?.to_str().ok()?.trim())
}

/// A wait, if `seconds` makes sense as one.
pub(super) fn seconds(seconds: f64) -> Option<Duration> {
    let is_sensible = seconds > 0.0 && seconds.is_finite();
    is_sensible.then(|| Duration::from_secs_f64(seconds.min(LONGEST.as_secs_f64())))
}

/// The time by the provider's own clock, if it gave a `Date`.
pub(super) fn date(headers: &HeaderMap) -> Option<SystemTime> {
    httpdate::parse_http_date(header(headers, "date")?).ok()
}

/// The wait until `time`, from the provider's `date` or else from now.
pub(super) fn until(time: SystemTime, date: Option<SystemTime>) -> Option<Duration> {
    seconds(time.duration_since(date.unwrap_or_else(SystemTime::now)).ok()?.as_secs_f64().ceil())
}

/// `Retry-After`, which is a number of seconds or a date.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let value = header(headers, "retry-after")?;
    match value.parse() {
        Ok(number) => seconds(number),
        Err(_) => until(httpdate::parse_http_date(value).ok()?, date(headers)),
    }
}

/// The IETF draft's `RateLimit: "rpm";r=0;t=8`: the longest wait of the policies that are spent.
fn draft_reset(headers: &HeaderMap) -> Option<Duration> {
    let waits = header(headers, "ratelimit")?.split(',').filter_map(|policy| {
        let parameter = |name| policy.split(';').find_map(|p| p.trim().strip_prefix(name));
        parameter("r=").filter(|&remaining| remaining == "0")?;
        seconds(parameter("t=")?.parse().ok()?)
    });
    waits.max()
}
