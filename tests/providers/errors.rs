//! The verdict on each kind of error, and the providers' hints about trying again.

use std::time::{Duration, SystemTime};

use serde_json::json;
use tower_weir::Verdict::{self, CallerError, Failed, QuotaExhausted, Success, Throttled};
use tower_weir::{RouteLayer, Target};

use crate::samples::*;
use crate::support::*;

fn error(status: u16, error: &str) -> Script {
    Script::json(status, format!(r#"{{"error":{error}}}"#))
}

fn bad_request(message: &str) -> Script {
    error(400, &json!({ "type": "invalid_request_error", "message": message }).to_string())
}

/// Gemini speaks of billing whatever the cause.
fn gemini_429(quota: &str, size: &str, delay: &str) -> Script {
    let details = json!([
        { "@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": delay },
        "something new",
        { "@type": "type.googleapis.com/google.rpc.QuotaFailure", "violations": [
            { "quotaId": "GenerateRequestsPerMinutePerProjectPerModel" },
            { "quotaId": quota, "quotaValue": size },
        ] },
    ]);
    let message = "Your quota is exceeded. See your plan and billing.";
    let body = json!({ "code": 429, "status": "RESOURCE_EXHAUSTED", "message": message, "details": details });
    error(429, &format!("{body:#}"))
}

const TOKENS_A_MINUTE: &str = "GenerateContentPaidTierInputTokensPerModelPerMinute";

fn errors() -> Vec<(Verdict, Script)> {
    let daily = gemini_429("GenerateRequestsPerDayPerProjectPerModel-FreeTier", "20", "21s");
    let in_array = daily.with_body([b"[", &*daily.body(), b"]"].concat());
    vec![
        (Throttled, error(429, r#"{"code":"rate_limit_exceeded","message":"Rate limit reached"}"#)),
        (Throttled, error(429, r#"{"code":"slow_down"}"#)),
        (Throttled, error(429, r#"{"code":"429"}"#)),
        (Throttled, error(429, r#"{"code":"RateLimitReached","details":"Too fast."}"#)),
        (
            Throttled,
            error(
                429,
                r#"{"type":"rate_limit_error","details":{"error_code":"ramp_limit_exceeded"}}"#,
            ),
        ),
        (Throttled, error(429, r#"{"code":429,"status":"RESOURCE_EXHAUSTED"}"#)),
        (Throttled, gemini_429(TOKENS_A_MINUTE, "1000000", "1s")),
        (Throttled, Script::new(429, "text/html", "<h1>Too many</h1>")),
        (QuotaExhausted, error(429, r#"{"type":"insufficient_quota","code":null}"#)),
        (QuotaExhausted, error(429, r#"{"code":"insufficient_quota"}"#).header("retry-after", "1")),
        (
            QuotaExhausted,
            error(429, r#"{"code":"billing_not_active"}"#).header("x-should-retry", "true"),
        ),
        (
            QuotaExhausted,
            error(429, r#"{"code":"project_spend_limit_exceeded"}"#)
                .header("content-type", "application/octet-stream"),
        ),
        (
            QuotaExhausted,
            error(429, r#"{"code":"rate_limit_exceeded","message":"Request too large for m"}"#),
        ),
        (QuotaExhausted, error(413, r#"{"type":"tokens","code":"rate_limit_exceeded"}"#)),
        (QuotaExhausted, error(429, r#"{"code":"429"}"#).header("retry-after", "86400")),
        (
            QuotaExhausted,
            error(
                429,
                r#"{"type":"rate_limit_error","details":{"error_code":"enforced_spend_limit_reached"}}"#,
            ),
        ),
        (QuotaExhausted, error(402, r#"{"type":"billing_error"}"#)),
        (QuotaExhausted, error(402, r#"{"code":402}"#)),
        (
            QuotaExhausted,
            error(429, r#"{"code":429,"message":"Limit exceeded: free-models-per-day."}"#),
        ),
        (QuotaExhausted, error(429, r#"{"code":429,"message":"Over quota, limit: 0, model: m"}"#)),
        (QuotaExhausted, gemini_429("GenerateRequestsPerMinute", "0", "21s")),
        (QuotaExhausted, gemini_429(TOKENS_A_MINUTE, "3", "21s")),
        (QuotaExhausted, daily),
        (QuotaExhausted, in_array),
        (QuotaExhausted, bad_request("Your credit balance is too low to access the API.")),
        (QuotaExhausted, bad_request("You have reached your specified API usage limits.")),
        (CallerError, bad_request("Unexpected role: Your credit balance is too low")),
        (Failed, Script::new(522, "text/html", "<h1>Connection timed out</h1>")),
        (Failed, error(529, r#"{"type":"overloaded_error"}"#)),
        (Failed, error(503, r#"{"code":"server_is_overloaded"}"#)),
        (Failed, error(503, r#""The queue is full.""#)),
        (Failed, error(504, r#"{"type":"timeout_error"}"#)),
        (Failed, error(408, r#"{"code":408}"#)),
        (Failed, Script::new(502, "text/html", "")),
        (CallerError, error(400, r#"{"code":"context_length_exceeded"}"#)),
        (CallerError, error(400, r#"{"code":400,"details":[{"reason":"API_KEY_INVALID"}]}"#)),
        (CallerError, error(413, r#"{"type":"request_too_large"}"#)),
        (CallerError, Script::json(401, r#"{"detail":"Unauthorized"}"#)),
    ]
}

#[tokio::test(start_paused = true)]
async fn each_error_has_one_verdict_that_the_retries_and_the_breaker_share() {
    for (verdict, script) in errors() {
        let attempts = if matches!(verdict, Throttled | Failed) { 5 } else { 1 };
        let failures = u64::from(verdict == Failed);
        for framed in script.framings() {
            let stack = Stack::over([framed]);
            let answer = stack.send(&ask(CHAT, false)).await;
            let found = (answer.verdict, stack.attempts(), stack.failures());
            assert_eq!(found, (verdict, attempts, failures), "{script:?}");
            assert_eq!((answer.body, answer.usage), (script.body(), None));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_exhausted_quota_is_told_at_once_and_leaves_no_later_call_hanging() {
    for (_, script) in errors().into_iter().filter(|(verdict, _)| *verdict == QuotaExhausted) {
        let (stack, start) = (Stack::over([script.clone()]), tokio::time::Instant::now());
        stack.send(&ask(CHAT, false)).await;
        assert_eq!(start.elapsed(), LATENCY, "{script:?}");
        stack.send(&ask(CHAT, false)).await;
        assert!(start.elapsed() <= 2 * LATENCY, "{script:?}");
    }
}

/// The time from a failure to the next attempt, which succeeds.
async fn wait_after(failure: Script) -> Duration {
    let stack = Stack::over([failure, Script::json(200, CHAT_ANSWER)]);
    assert_eq!(stack.send(&ask(CHAT, false)).await.verdict, Success);
    assert_eq!(stack.attempts(), 2);
    stack.arrivals()[1] - LATENCY
}

fn throttle(name: &str, value: &str) -> Script {
    error(429, "{}").header(name, value)
}

/// The first backoff is at most a second, and tokio rounds each timer up.
const JITTER: Duration = Duration::from_millis(1002);
const NOON: &str = "Tue, 01 Sep 2026 12:00:00 GMT";

#[tokio::test(start_paused = true)]
async fn every_form_of_hint_is_waited_for() {
    let at_reset = r#"{"code":429,"metadata":{"headers":{"X-RateLimit-Reset":"1788264020000"}}}"#;
    let hints = [
        (20.0, throttle("retry-after", "20")),
        (20.5, throttle("retry-after", "20.5")),
        (20.0, throttle("retry-after", "Tue, 01 Sep 2026 12:00:20 GMT").header("date", NOON)),
        (20.0, error(503, "{}").header("retry-after", "20")),
        (20.25, throttle("retry-after-ms", "20250").header("retry-after", "40")),
        (20.0, throttle("retry-after-ms", "0").header("retry-after", "20")),
        (20.0, throttle("ratelimit", r#""day";r=9;t=50, "minute";r=0;t=20"#)),
        (20.0, throttle("ratelimit", r#""minute";r=0;t=50"#).header("retry-after", "20")),
        (20.0, error(429, at_reset).header("date", NOON)),
        // Gemini rounds down to whole seconds.
        (41.0, gemini_429(TOKENS_A_MINUTE, "1000000", "40s")),
        (40.5, gemini_429(TOKENS_A_MINUTE, "1000000", "40.5s")),
    ];
    for (seconds, script) in hints {
        let (least, wait) = (Duration::from_secs_f64(seconds), wait_after(script.clone()).await);
        assert!((least..=least + JITTER).contains(&wait), "{wait:?} after {script:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_date_is_measured_from_now_if_the_provider_does_not_tell_the_time() {
    let date = httpdate::fmt_http_date(SystemTime::now() + secs(50));
    let wait = wait_after(throttle("retry-after", &date)).await;
    assert!((secs(20)..=secs(50) + JITTER).contains(&wait), "{wait:?}");
}

#[tokio::test(start_paused = true)]
async fn a_senseless_hint_leaves_the_ordinary_backoff() {
    for junk in ["Mon, 01 Jan 2001 00:00:00 GMT", "soon", "", "-5", "NaN", "inf", "1e999", "0"] {
        let mut waits = Vec::new();
        for name in ["retry-after", "retry-after-ms", "ratelimit", "x-unrelated"].repeat(4) {
            waits.push(wait_after(throttle(name, junk)).await);
        }
        let longest = waits.into_iter().max().unwrap();
        assert!((JITTER / 10..=JITTER).contains(&longest), "{longest:?} after {junk:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn x_should_retry_overrides_the_status() {
    for (status, flag, attempts) in [(500, "false", 1), (429, "false", 1), (400, "true", 5)] {
        let stack = Stack::over([error(status, "{}").header("x-should-retry", flag)]);
        assert_eq!(stack.send(&ask(CHAT, false)).await.status, status);
        assert_eq!(stack.attempts(), attempts, "{status}");
    }
}

#[tokio::test(start_paused = true)]
async fn retry_after_means_nothing_on_a_success() {
    let stack = Stack::over([Script::json(200, CHAT_ANSWER).header("retry-after", "30")]);
    stack.send(&ask(CHAT, false)).await;
    stack.send(&ask(CHAT, true)).await;
    assert_eq!(stack.arrivals(), [Duration::ZERO, LATENCY]);
}

#[tokio::test(start_paused = true)]
async fn an_error_whose_body_stalls_is_judged_by_its_status() {
    let stalled = Script::json(503, r#"{"error":"#).pause(secs(100));
    assert!((secs(5)..=secs(5) + JITTER).contains(&wait_after(stalled).await));
}

#[tokio::test(start_paused = true)]
async fn an_empty_account_gives_way_to_a_target_with_its_own_key() {
    let targets = [Target::new("m"), Target::new("m").name("spare").api_key("sk-other")];
    let layers = layers().with_route(RouteLayer::new().route("m", targets));
    let empty = bad_request("Your credit balance is too low to access the API.");
    let good = Script::json(200, r#"{"content":[{"text":"A weir."}],"stop_reason":"end_turn"}"#);
    let stack = Stack::of(layers, [empty, good]);
    let answer = stack.send(&ask(MESSAGES, false)).await;
    assert_eq!((answer.status, stack.attempts()), (200, 2));
    assert_eq!(answer.headers["x-weir-target"], "spare");
}

#[tokio::test(start_paused = true)]
async fn a_targets_key_that_is_rejected_within_a_stream_gives_way_to_the_next_target() {
    for kind in ["authentication_error", "permission_error"] {
        let targets = [Target::new("m").api_key("sk-revoked"), Target::new("spare")];
        let layers = layers().with_route(RouteLayer::new().route("m", targets));
        let rejected = Script::events(sse(&[&json!({ "error": { "type": kind } }).to_string()]));
        let stack = Stack::of(layers, [rejected, chat_stream()]);
        let answer = stack.send(&ask(CHAT, true)).await;
        assert_eq!((answer.verdict, stack.attempts()), (Success, 2), "{kind}");
    }
}
