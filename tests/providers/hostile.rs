//! Sizes and numbers that no honest provider or caller would send, and the largest honest ones.

use tower_weir::{BodyErrorKind, Usage, Verdict};

use crate::samples::*;
use crate::support::*;

/// The reading, in one frame and in many.
async fn read(request: &http::Request<String>, script: &Script) -> Reading {
    let whole = Reading::of(without_retries(), request, script).await;
    let in_pieces = Reading::of(without_retries(), request, &script.cut(|| 4099)).await;
    assert_eq!(whole, in_pieces);
    whole
}

fn nested(depth: usize) -> String {
    "[".repeat(depth) + &"]".repeat(depth)
}

#[tokio::test(start_paused = true)]
async fn deep_nesting_in_an_answer_does_not_hide_its_usage() {
    for depth in [100_000, 500_000] {
        let answer = CHAT_USAGE.replace("[]", &format!(r#"[{{"text":"A"}},{}]"#, nested(depth)));
        let complete = Reading::complete(Usage::new(20, 7));
        assert_eq!(read(&ask(CHAT, false), &Script::json(200, &answer)).await, complete);
        assert_eq!(read(&ask(CHAT, true), &Script::events(sse(&[&answer, DONE]))).await, complete);
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_with_a_deeply_nested_prompt_passes_through() {
    let request = post(CHAT, &format!(r#"{{"model":"m","messages":{}}}"#, nested(500_000)));
    let reading = read(&request, &Script::json(200, CHAT_ANSWER)).await;
    assert_eq!((reading.verdict, reading.is_cached), (Verdict::Success, false));
}

#[tokio::test(start_paused = true)]
async fn a_senseless_count_is_replaced_by_the_estimate() {
    let huge = "9".repeat(10_000);
    for count in ["-5", "1e999", "18446744073709551615", &huge, "\"NaN\"", "[1]", "true"] {
        let usage = format!(
            r#"{{"prompt_tokens":{count},"completion_tokens":{count},"total_tokens":{count}}}"#
        );
        let answer =
            format!(r#"{{"choices":[{{"message":{{"content":"A weir."}}}}],"usage":{usage}}}"#);
        let usage = read(&ask(CHAT, false), &Script::json(200, answer)).await.usage.unwrap();
        assert_eq!(
            (usage.input_tokens(), usage.output_tokens(), usage.is_estimated()),
            (10, 2, true)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_fractional_or_quoted_count_is_understood() {
    let answer =
        r#"{"choices":[{"text":"A"}],"usage":{"prompt_tokens":19.5,"completion_tokens":"7"}}"#;
    let reading = read(&ask(CHAT, false), &Script::json(200, answer)).await;
    assert_eq!(reading, Reading::complete(Usage::new(20, 7)));
}

#[tokio::test(start_paused = true)]
async fn a_final_event_of_a_megabyte_still_ends_its_stream() {
    let Sample { request, script, usage, .. } = event_streams().swap_remove(1);
    let body = String::from_utf8(script.body()).unwrap();
    let long = body.replace(
        r#""text":"A weir.""#,
        &format!(r#""text":"{}""#, r#"\"usage\": "#.repeat(100_000)),
    );
    assert!(long.len() > 1 << 20);
    let kind = r#""type":"response.completed""#;
    let type_last =
        long.replace(&format!("{kind},"), "").replace("27}}}", &format!("27}}}},{kind}}}"));
    for body in [long, type_last] {
        assert_eq!(read(&request, &script.with_body(body)).await, Reading::complete(usage));
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_document_is_cached_only_when_it_is_whole() {
    let vector = format!(r#"{{"embedding":[{}0.5]}}"#, "-0.0123456,".repeat(1535));
    let start = format!(r#"{{"data":[{}"#, vec![vector; 40].join(","));
    let whole = Script::json(200, format!(r#"{start}],"usage":{{"prompt_tokens":20}}}}"#));
    assert_eq!(read(&embed(), &whole).await, Reading::complete(Usage::new(20, 0)));

    let cut = read(&embed(), &Script::json(200, start)).await;
    assert_eq!((cut.error, cut.is_cached), (Some(BodyErrorKind::Truncated), false));
    let page = read(&embed(), &Script::new(200, "text/html", "<p>{".repeat(100_000))).await;
    assert_eq!((page.error, page.is_cached), (None, false));
}

#[tokio::test(start_paused = true)]
async fn a_huge_error_is_judged_by_its_status_and_passed_on() {
    let error = format!(r#"{{"error":{{"details":[{}{{}}]}}}}"#, "{},".repeat(300_000));
    assert_eq!(read(&ask(CHAT, false), &Script::json(503, error)).await.verdict, Verdict::Failed);
}
