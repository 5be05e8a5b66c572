//! Failures that come after a status of 200.

use http::Request;
use http_body_util::BodyExt;
use tokio::time::Instant;
use tower_weir::{BodyErrorKind, JitterRetryLayer, Source, Verdict};

use crate::samples::{self, *};
use crate::support::*;

const CHAT_ERROR: &str = r#"{"error":{"message":"Something broke.","type":"server_error"}}"#;
const OVERLOADED: &str = r#"{"type":"error","error":{"type":"overloaded_error"}}"#;
const GEMINI_ERROR: &str =
    "{\n  \"error\": {\n    \"code\": 503,\n    \"status\": \"UNAVAILABLE\"\n  }\n}\n";

/// A stream in parts, from which to build one that fails early and one that fails late.
struct Failure {
    sample: &'static str,
    opening: String,
    content: String,
    error: String,
}

fn failures() -> Vec<Failure> {
    let failure = |sample, opening, content, error| Failure { sample, opening, content, error };
    let chat = |error| failure("chat", sse(&[CHAT_OPENING]), sse(&[CHAT_TEXT]), error);
    let responses = |error| {
        failure("responses", named(&[RESPONSE_CREATED]), named(&[RESPONSE_TEXT]), named(&[error]))
    };
    let gemini = |error| failure("gemini", String::new(), sse(&[GEMINI_TEXT]), error);
    vec![
        chat(sse(&[CHAT_ERROR])),
        chat(sse(&[r#"{"error":{"code":502},"choices":[{"delta":{"content":""}}]}"#, DONE])),
        chat(sse(&[r#"{"choices":[{"delta":{},"finish_reason":"error"}]}"#, DONE])),
        chat("event: error\ndata: {\"error\":{\"status_code\":500}}\n\n".into()),
        chat("event: error\ndata: Something broke.\n\n".into()),
        responses(r#"{"type":"error","code":"server_error","message":"Something broke."}"#),
        responses(
            r#"{"type":"response.failed","response":{"status":"failed","error":{"code":"server_error"}}}"#,
        ),
        failure("anthropic", named(&[MESSAGE_START]), named(&[MESSAGE_TEXT]), named(&[OVERLOADED])),
        gemini(sse(&[&GEMINI_ERROR.replace('\n', "")])),
        gemini(GEMINI_ERROR.into()),
        failure(
            "gemini's array",
            "[".into(),
            format!("{GEMINI_TEXT},"),
            format!("{GEMINI_ERROR}]"),
        ),
        failure(
            "ollama",
            String::new(),
            format!("{OLLAMA_TEXT}\n"),
            "{\"error\":\"no memory\"}\n".into(),
        ),
        failure("plain chat", "\n ".into(), String::new(), CHAT_ERROR.into()),
        failure("plain responses", String::new(), String::new(), r#"{"status":"failed"}"#.into()),
    ]
}

fn sample(name: &str) -> Sample {
    samples::all().find(|sample| sample.name == name).unwrap()
}

#[tokio::test(start_paused = true)]
async fn an_error_before_any_content_is_retried_and_the_caller_sees_one_clean_answer() {
    for Failure { sample: name, opening, error, .. } in failures() {
        let Sample { request, script: good, usage, .. } = sample(name);
        for bad in good.with_body(opening + &error).framings() {
            let stack = Stack::over([bad, good.clone()]);
            let answer = stack.send(&request).await;
            assert_eq!((stack.attempts(), stack.failures()), (2, 1), "{error}");
            assert_eq!((answer.body, answer.error), (good.body(), None), "{error}");
            assert_eq!((answer.verdict, answer.usage), (Verdict::Success, Some(usage)));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_after_content_is_passed_on_counted_and_neither_replayed_nor_cached() {
    for Failure { sample: name, opening, content, error } in failures() {
        let Sample { request, script: good, .. } = sample(name);
        let late = good.with_body(opening + &content + &error);
        for bad in late.framings().into_iter().filter(|_| !content.is_empty()) {
            let stack = Stack::over([bad, good.clone()]);
            let answer = stack.send(&request).await;
            assert_eq!((stack.attempts(), stack.failures()), (1, 1), "{error}");
            assert_eq!((answer.body, answer.error), (late.body(), None), "{error}");
            assert_eq!(answer.verdict, Verdict::Failed);
            assert_eq!(stack.send(&request).await.source, Source::Provider);
            assert_eq!(stack.send(&request).await.source, Source::Cache);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_that_shares_its_event_with_text_is_seen() {
    let both = r#"{"error":{"code":502},"choices":[{"delta":{"content":"A"}}]}"#;
    let script = Script::events(sse(&[CHAT_TEXT, both, CHAT_TEXT, CHAT_FINISH, DONE]));
    let reading = Reading::of_any_framing(&ask(CHAT, true), &script).await;
    assert_eq!((reading.verdict, reading.is_cached), (Verdict::Failed, false));
}

#[tokio::test(start_paused = true)]
async fn an_error_in_a_stream_is_judged_by_its_code() {
    let cases = [
        (r#"{"type":"rate_limit_error"}"#, Verdict::Throttled, 5),
        (r#"{"code":429}"#, Verdict::Throttled, 5),
        (r#"{"code":"insufficient_quota"}"#, Verdict::QuotaExhausted, 1),
        (r#"{"status_code":413,"code":"rate_limit_exceeded"}"#, Verdict::QuotaExhausted, 1),
        (r#"{"type":"invalid_request_error"}"#, Verdict::CallerError, 1),
        (r#"{"code":400}"#, Verdict::CallerError, 1),
        (r#"{"type":"authentication_error"}"#, Verdict::CallerError, 1),
        (r#"{"type":"permission_error"}"#, Verdict::CallerError, 1),
        (r#"{"type":"not_found_error"}"#, Verdict::CallerError, 1),
        (r#"{"type":"request_too_large"}"#, Verdict::CallerError, 1),
        (r#"{"type":"server_error","code":"content_filter"}"#, Verdict::CallerError, 1),
    ];
    for (error, verdict, attempts) in cases {
        let script = Script::events(sse(&[CHAT_OPENING, &format!(r#"{{"error":{error}}}"#), DONE]));
        let stack = Stack::over([script.clone()]);
        let answer = stack.send(&ask(CHAT, true)).await;
        assert_eq!((answer.verdict, stack.attempts(), stack.failures()), (verdict, attempts, 0));
        assert_eq!((answer.body, answer.usage), (script.body(), None), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn no_answer_that_is_cut_short_is_cached_or_ends_cleanly() {
    for Sample { name, request, script, .. } in samples::all() {
        let body = script.body();
        // Some servers leave out `[DONE]`, so a chat that has said why it stopped may be whole.
        let text = String::from_utf8_lossy(&body);
        let reason = text.find(r#""finish_reason":""#).filter(|_| text.contains(DONE));
        for len in 0..body.trim_ascii_end().len() {
            let cut = script.with_body(&body[..len]);
            let reading = Reading::of(without_retries(), &request, &cut).await;
            assert!(!reading.is_cached, "{name}, cut at {len}");
            if reason.is_none_or(|at| len < at) {
                let failed = (Verdict::Failed, Some(BodyErrorKind::Truncated));
                assert_eq!((reading.verdict, reading.error), failed, "{name}, cut at {len}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_stops_within_its_second_choice_has_failed() {
    let script = Script::events(sse(&[CHAT_TEXT, CHAT_FINISH, CHAT_TEXT]));
    let reading = Reading::of_any_framing(&ask(CHAT, true), &script).await;
    assert_eq!((reading.verdict, reading.error), (Verdict::Failed, Some(BodyErrorKind::Truncated)));
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_ends_early_is_retried_only_before_its_content() {
    for (event, attempts) in [(CHAT_OPENING, 2), (CHAT_TEXT, 1)] {
        let closed = Script::events(sse(&[event]));
        let ends = [
            (closed.clone(), BodyErrorKind::Truncated),
            (closed.reset(), BodyErrorKind::Transport),
        ];
        for (bad, error) in ends {
            let stack = Stack::over([bad, chat_stream()]);
            let answer = stack.send(&ask(CHAT, true)).await;
            assert_eq!((stack.attempts(), stack.failures()), (attempts, 1));
            assert_eq!(answer.error, (attempts == 1).then_some(error));
        }
    }
}

/// How long after the provider's headers the caller has the first of `script`'s data.
async fn wait_for_data(request: Request<String>, script: Script) -> u64 {
    let (stack, start) = (Stack::over([script.pause(secs(60))]), Instant::now());
    stack.open(request).await.frame().await.unwrap().unwrap();
    (start.elapsed() - LATENCY).as_secs()
}

#[tokio::test(start_paused = true)]
async fn content_of_any_kind_is_not_held_back() {
    let delta = |delta: &str| (ask(CHAT, true), format!(r#"{{"choices":[{{"delta":{delta}}}]}}"#));
    let cases = [
        delta(r#"{"content":"A"}"#),
        delta(r#"{"reasoning_content":"A"}"#),
        delta(r#"{"reasoning":"A"}"#),
        delta(r#"{"content":[{"type":"text","text":"A"}]}"#),
        delta(r#"{"audio":{"transcript":"A"}}"#),
        delta(r#"{"tool_calls":[{"function":{"name":"gauge","arguments":""}}]}"#),
        (
            ask(MESSAGES, true),
            r#"{"type":"content_block_start","content_block":{"name":"gauge"}}"#.into(),
        ),
        (ask_responses(true), RESPONSE_TEXT.into()),
        (
            ask_gemini("streamGenerateContent?alt=sse"),
            r#"{"candidates":[{"content":{"parts":[{"functionCall":{"name":"gauge"}}]}}]}"#.into(),
        ),
    ];
    for (request, event) in cases {
        assert_eq!(wait_for_data(request, Script::events(sse(&[&event]))).await, 0, "{event}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_opening_is_held_for_a_bounded_time_and_size() {
    let openings = |count| Script::events(sse(&[CHAT_OPENING]).repeat(count));
    assert_eq!(wait_for_data(ask(CHAT, true), openings(1)).await, 5);
    assert_eq!(wait_for_data(ask(CHAT, true), openings(3000).cut(|| 1000)).await, 0);
}

#[tokio::test(start_paused = true)]
async fn an_opening_that_has_gone_out_is_never_sent_twice() {
    for (hold, silence) in [(secs(5), secs(6)), (secs(0), secs(0))] {
        let bad = Script::events(sse(&[CHAT_OPENING])).pause(silence).then(sse(&[CHAT_ERROR]));
        let layers = layers().with_retry(JitterRetryLayer::new().hold_opening(hold));
        let stack = Stack::of(layers, [bad.clone(), chat_stream()]);
        let answer = stack.send(&ask(CHAT, true)).await;
        assert_eq!((answer.body, answer.verdict), (bad.body(), Verdict::Failed));
        assert_eq!((stack.attempts(), stack.failures()), (1, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn prompts_that_are_refused_within_a_stream_are_not_retried_and_open_no_circuit() {
    let codes = "cyber_policy bio_policy invalid_prompt invalid_image invalid_image_format \
        invalid_base64_image invalid_image_url image_too_large image_too_small image_parse_error \
        image_content_policy_violation invalid_image_mode image_file_too_large empty_image_file \
        unsupported_image_media_type failed_to_download_image image_file_not_found";
    let by_code = codes.split_whitespace().map(|code| format!(r#"{{"code":"{code}"}}"#));
    for error in by_code.chain([r#"{"type":"invalid_request","code":"brand_new"}"#.to_owned()]) {
        let failed = format!(r#"{{"type":"response.failed","response":{{"error":{error}}}}}"#);
        let refused = Script::events(named(&[RESPONSE_CREATED, &failed]));
        let Sample { request, script: good, .. } = sample("responses");
        let stack = Stack::over(vec![refused; 4].into_iter().chain([good]));
        for _ in 0..4 {
            assert_eq!(stack.send(&request).await.verdict, Verdict::CallerError, "{error}");
        }
        assert_eq!((stack.attempts(), stack.failures()), (4, 0), "{error}");
        assert_eq!(stack.send(&request).await.verdict, Verdict::Success);
    }
}
