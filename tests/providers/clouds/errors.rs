//! Errors, as a status and within a stream.

use std::time::Duration;

use tower_weir::Verdict::{self, *};

use super::samples::{self, *};
use crate::samples::{Sample, named};
use crate::support::*;

fn bedrock_error(status: u16, code: &str, message: &str) -> Script {
    let script = Script::json(status, format!(r#"{{"message":"{message}"}}"#));
    script.header("x-amzn-errortype", &format!("{code}:http://internal.amazon.com/coral/"))
}

#[tokio::test(start_paused = true)]
async fn every_format_is_retried_after_a_503() {
    for Sample { name, request, script, usage } in samples::all() {
        let stack = Stack::over([Script::json(503, "{}"), script]);
        assert_eq!(
            (stack.send(&request).await.usage, stack.attempts()),
            (Some(usage), 2),
            "{name}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn bedrocks_errors_are_judged_by_their_codes() {
    let cases = [
        (429, "ThrottlingException", "Too many tokens, please wait.", Throttled),
        (429, "ThrottlingException", "Too many tokens per day, please wait.", QuotaExhausted),
        (429, "ModelNotReadyException", "", Throttled),
        (400, "ServiceQuotaExceededException", "", QuotaExhausted),
        (400, "ValidationException", "", CallerError),
        (403, "AccessDeniedException", "", CallerError),
        (408, "ModelTimeoutException", "", Failed),
        (424, "ModelErrorException", "", Failed),
        (424, "aws.bedrock#ModelStreamErrorException", "", Failed),
    ];
    for (status, code, message, verdict) in cases {
        for operation in ["converse", "invoke"] {
            let stack = Stack::over([bedrock_error(status, code, message)]);
            assert_eq!(stack.send(&ask_bedrock(operation)).await.verdict, verdict, "{code}");
            assert_eq!(stack.attempts() > 1, matches!(verdict, Throttled | Failed), "{code}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn bedrocks_hint_is_in_milliseconds() {
    let throttle =
        bedrock_error(429, "ThrottlingException", "").header("x-amz-retry-after", "20000");
    let stack = Stack::over([throttle, Script::json(200, converse_answer())]);
    stack.send(&ask_bedrock("converse")).await;
    assert!((secs(20)..secs(40)).contains(&stack.arrivals()[1]), "{:?}", stack.arrivals());
}

const EXCEPTIONS: [(&str, Verdict); 6] = [
    ("throttlingException", Throttled),
    ("validationException", CallerError),
    ("internalServerException", Failed),
    ("serviceUnavailableException", Failed),
    ("modelStreamErrorException", Failed),
    ("modelTimeoutException", Failed),
];

#[tokio::test(start_paused = true)]
async fn an_exception_before_any_content_is_retried_unless_it_blames_the_call() {
    let events = converse_events();
    for (name, verdict) in EXCEPTIONS {
        let bad = binary(&[events[0].clone(), exception(name, "No.")]);
        for framed in bad.framings() {
            let stack = Stack::over([framed, binary(&events)]);
            let answer = stack.send(&ask_bedrock("converse-stream")).await;
            let expected = if verdict == CallerError { bad.body() } else { events.concat() };
            assert!(answer.body == expected && answer.error.is_none(), "{name}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_exception_after_content_is_passed_on_and_not_cached() {
    let contents = [
        ("converse-stream", converse_events()[1].clone()),
        ("invoke-with-response-stream", chunk(r#"{"generation":"A"}"#)),
    ];
    for (name, verdict) in EXCEPTIONS {
        for (operation, content) in &contents {
            let script = binary(&[content.clone(), exception(name, "No.")]);
            let reading = Reading::of_any_framing(&ask_bedrock(operation), &script).await;
            assert_eq!((reading.verdict, reading.error, reading.is_cached), (verdict, None, false));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_message_that_claims_a_huge_length_fails_at_once() {
    let endless = binary(&[prelude(u32::MAX, 0)]).pause(secs(3600));
    let stack = Stack::over([endless, binary(&converse_events())]);
    let answer = stack.send(&ask_bedrock("converse-stream")).await;
    assert_eq!((answer.verdict, answer.body), (Success, converse_events().concat()));
    assert!(stack.arrivals()[1] < Duration::from_secs(5), "{:?}", stack.arrivals());
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_fails_a_checksum_passes_unchanged_and_is_not_cached() {
    let mut events = converse_events();
    *events[2].last_mut().unwrap() ^= 1;
    let reading = Reading::of_any_framing(&ask_bedrock("converse-stream"), &binary(&events)).await;
    assert_eq!((reading.verdict, reading.is_cached), (Failed, false));
}

#[tokio::test(start_paused = true)]
async fn coheres_errors_are_judged_by_their_reasons_and_messages() {
    let end = r#"{"type":"message-end","delta":{"finish_reason":"ERROR"}}"#;
    let limited = |per: &str| {
        Script::json(
            429,
            format!(r#"{{"message":"Your key is limited to 20 API calls / {per}."}}"#),
        )
    };
    let cases = [
        (Script::events(named(&[end])), Failed),
        (limited("minute"), Throttled),
        (limited("month"), QuotaExhausted),
    ];
    let request = ask_cohere("/v2/chat", r#""messages":[],"stream":true"#);
    for (script, verdict) in cases {
        assert_eq!(Stack::of(without_retries(), [script]).send(&request).await.verdict, verdict);
    }
}
