//! Judging a provider's error, by its structured codes wherever it has them.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http::StatusCode;
use serde::Deserialize;

use super::advice::{self, Advice};
use crate::provider::Verdict::{self, CallerError, Failed, QuotaExhausted, Throttled};
use crate::provider::json::Field;

/// Values of `code`, `type`, `status` and `details.error_code`.
const CODES: &[(&str, Verdict)] = &[
    ("insufficient_quota", QuotaExhausted),
    ("credit_balance_exhausted", QuotaExhausted),
    ("billing_not_active", QuotaExhausted),
    ("billing_error", QuotaExhausted),
    ("organization_spend_limit_exceeded", QuotaExhausted),
    ("project_spend_limit_exceeded", QuotaExhausted),
    ("api_key_spend_limit_exceeded", QuotaExhausted),
    ("organization_usage_limit_exceeded", QuotaExhausted),
    ("enforced_spend_limit_reached", QuotaExhausted),
    ("contract_spend_limit_reached", QuotaExhausted),
    ("linked_organization_spend_limit_reached", QuotaExhausted),
    ("rate_limit_exceeded", Throttled),
    ("rate_limit_error", Throttled),
    ("slow_down", Throttled),
    ("RateLimitReached", Throttled),
    ("RESOURCE_EXHAUSTED", Throttled),
    ("invalid_request_error", CallerError),
    ("context_length_exceeded", CallerError),
    ("invalid_prompt", CallerError),
    ("INVALID_ARGUMENT", CallerError),
];

/// The hopeless cases that only the message tells from an ordinary throttle.
const HOPELESS_MESSAGES: &[&str] = &["Request too large", "free-models-per-day", "limit: 0,"];

/// Azure asks for a day's wait when a call is larger than the deployment's quota.
const HOPELESS_WAIT: Duration = Duration::from_secs(86_400);

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Error<'a> {
    code: Field<'a>,
    r#type: Field<'a>,
    status: Field<'a>,
    status_code: Field<'a>,
    message: Field<'a>,
    details: Field<'a>,
    metadata: Field<'a>,
}

/// Any of the objects that are nested in an error.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Detail<'a> {
    #[serde(rename = "error_code")]
    error_code: Field<'a>,
    reason: Field<'a>,
    retry_delay: Field<'a>,
    violations: Field<'a>,
    quota_id: Field<'a>,
    quota_value: Field<'a>,
    headers: Field<'a>,
    #[serde(rename = "X-RateLimit-Reset")]
    reset: Field<'a>,
}

/// What a response's head says of its error. It says nothing of one that comes behind a 200.
#[derive(Clone, Copy, Default)]
pub(super) struct Head {
    pub(super) status: Option<StatusCode>,
    pub(super) advice: Advice,
    pub(super) date: Option<SystemTime>,
}

/// Judges an error object, in answer to a request of at least `input` tokens.
pub(super) fn judge(error: Field<'_>, head: Head, input: u64) -> (Verdict, Advice) {
    let error: Error<'_> = error.parse().unwrap_or_default();
    let in_body = || retry_delay(error.details).or_else(|| reset(error.metadata, head.date));
    let is_key_invalid = each(error.details).any(|it| it.reason.raw() == "\"API_KEY_INVALID\"");
    let advice = Advice { wait: head.advice.wait.or_else(in_body), is_key_invalid, ..head.advice };

    let (status, by_code) = (head.status.or_else(|| error.http_status()), error.verdict_by_code());
    let verdict = status.map(Verdict::of_status).or(by_code).unwrap_or(Failed);
    let is_too_large = status == Some(StatusCode::PAYLOAD_TOO_LARGE) && by_code == Some(Throttled);
    let is_hopeless = verdict == Throttled
        && (error.has_hopeless_message()
            || advice.wait >= Some(HOPELESS_WAIT)
            || each(error.details).any(|detail| has_hopeless_violation(&detail, input)));
    let is_exhausted = by_code == Some(QuotaExhausted) || is_too_large || is_hopeless;
    (if is_exhausted { QuotaExhausted } else { verdict }, advice)
}

impl Error<'_> {
    fn verdict_by_code(&self) -> Option<Verdict> {
        let detail: Detail<'_> = self.details.parse().unwrap_or_default();
        let codes = [detail.error_code, self.code, self.r#type, self.status].map(Field::text);
        let is_given = |code: &str| codes.iter().any(|given| given.as_deref() == Some(code));
        CODES.iter().find(|(code, _)| is_given(code)).map(|&(_, verdict)| verdict)
    }

    fn http_status(&self) -> Option<StatusCode> {
        let number = self.status_code.or(self.code).count().filter(|n| (400..600).contains(n))?;
        StatusCode::from_u16(number as u16).ok()
    }

    fn has_hopeless_message(&self) -> bool {
        let message = self.message.text().unwrap_or_default();
        HOPELESS_MESSAGES.iter().any(|text| message.contains(text))
            || message.lines().any(|line| line.ends_with("limit: 0"))
    }
}

fn each(list: Field<'_>) -> impl Iterator<Item = Detail<'_>> {
    list.items().filter_map(Field::parse)
}

/// Gemini's daily, zero and too-small quotas all come with a short, misleading delay.
fn has_hopeless_violation(detail: &Detail<'_>, input: u64) -> bool {
    each(detail.violations).any(|violation| {
        let quota = violation.quota_id.text().unwrap_or_default();
        let needed = if quota.contains("Tokens") { input.max(1) } else { 1 };
        quota.contains("PerDay") || violation.quota_value.count().is_some_and(|size| size < needed)
    })
}

/// Gemini's delay. It is rounded down to whole seconds, so the wait may be a second longer.
fn retry_delay(details: Field<'_>) -> Option<Duration> {
    let delay = each(details).find_map(|detail| detail.retry_delay.text())?;
    let seconds: f64 = delay.strip_suffix('s')?.parse().ok()?;
    advice::seconds(if seconds.fract() == 0.0 { seconds + 1.0 } else { seconds })
}

/// OpenRouter's reset, in milliseconds since the epoch.
fn reset(metadata: Field<'_>, date: Option<SystemTime>) -> Option<Duration> {
    let headers: Detail<'_> = metadata.parse::<Detail<'_>>()?.headers.parse()?;
    let since_epoch = Duration::try_from_secs_f64(headers.reset.number()? / 1000.0).ok()?;
    advice::until(UNIX_EPOCH.checked_add(since_epoch)?, date)
}
