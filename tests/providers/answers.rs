//! Answers that succeed.

use http_body_util::BodyExt;
use tower_weir::{Report, Source, Usage, Verdict};

use crate::samples::{self, *};
use crate::support::*;

#[tokio::test(start_paused = true)]
async fn every_format_gives_its_usage_and_is_cached_in_any_framing() {
    for Sample { name, request, script, usage } in samples::all() {
        let reading = Reading::of_any_framing(&request, &script).await;
        assert_eq!(reading, Reading::complete(usage), "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn every_format_is_known_behind_a_gateways_host_and_prefix() {
    for Sample { name, mut request, script, usage } in samples::all() {
        let path = request.uri().path_and_query().unwrap();
        *request.uri_mut() = format!("http://gateway.test/team/7{path}").parse().unwrap();
        let reading = Reading::of(layers(), &request, &script).await;
        assert_eq!(reading, Reading::complete(usage), "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn every_spelling_of_an_event_stream_reads_alike() {
    let spellings: [fn(&str) -> String; 7] = [
        |body| body.replace('\n', "\r\n"),
        |body| body.replace('\n', "\r"),
        |body| format!("\u{feff}{body}"),
        |body| format!(": waiting\n\n{}", body.replace("data: ", ": {\"error\":1}\nid: 1\ndata: ")),
        |body| body.replace("data: ", "data:"),
        |body| body.replace("\":", "\":\ndata: "),
        |body| body.trim_end().to_owned(),
    ];
    for Sample { name, request, script, usage } in event_streams() {
        let body = String::from_utf8(script.body()).unwrap();
        for (number, spell) in spellings.iter().enumerate() {
            let reading = Reading::of_any_framing(&request, &script.with_body(spell(&body))).await;
            assert_eq!(reading, Reading::complete(usage), "{name}, spelling {number}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_byte_order_mark_and_crlf_change_nothing_in_json() {
    let as_saved = |text: &str| format!("\u{feff}{}\r\n", text.trim_end().replace('\n', "\r\n"));
    for Sample { name, request, script, usage } in others() {
        let script = script.with_body(as_saved(&String::from_utf8(script.body()).unwrap()));
        let reading = Reading::of_any_framing(&request.map(|body| as_saved(&body)), &script).await;
        assert_eq!(reading, Reading::complete(usage), "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_with_the_wrong_content_type_is_still_read() {
    let script = chat_stream().header("content-type", "text/plain");
    let reading = Reading::of_any_framing(&ask(CHAT, true), &script).await;
    assert_eq!(reading, Reading::complete(Usage::new(20, 7)));
}

#[tokio::test(start_paused = true)]
async fn running_totals_are_not_summed_and_absent_fields_keep_their_values() {
    let total = |n| format!(r#"{{"type":"message_delta","usage":{{"output_tokens":{n}}}}}"#);
    let events = named(&[MESSAGE_START, MESSAGE_TEXT, &total(30), &total(70), MESSAGE_STOP]);
    let reading = Reading::of_any_framing(&ask(MESSAGES, true), &Script::events(events)).await;
    assert_eq!(reading, Reading::complete(Usage::new(40, 70)));
}

#[tokio::test(start_paused = true)]
async fn a_stream_without_usage_is_estimated_from_what_passed() {
    let words = sse(&[r#"{"choices":[{"delta":{"content":" the"}}]}"#; 100]);
    let script = Script::events(words + &sse(&[CHAT_FINISH, DONE]));
    let reading = Reading::of_any_framing(&ask(CHAT, true), &script).await;
    let usage = reading.usage.unwrap();
    assert!(usage.is_estimated() && reading.is_cached);
    assert_eq!((usage.input_tokens(), usage.output_tokens()), (10, 100));
}

#[tokio::test(start_paused = true)]
async fn only_the_count_that_is_missing_is_estimated() {
    for (reported, expected) in [("prompt_tokens", (50, 2)), ("completion_tokens", (10, 50))] {
        let answer = r#"{"choices":[{"message":{"content":"A weir."}}],"usage":{"KEY":50}}"#;
        let script = Script::json(200, answer.replace("KEY", reported));
        let usage = Reading::of_any_framing(&ask(CHAT, false), &script).await.usage.unwrap();
        assert_eq!((usage.input_tokens(), usage.output_tokens()), expected);
        assert!(usage.is_estimated());
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_the_caller_leaves_is_booked_for_what_passed() {
    let script = Script::events(named(&[MESSAGE_START]) + &named(&[MESSAGE_TEXT; 50]));
    let stack = Stack::over([script.pause(secs(60))]);
    let mut response = stack.open(ask(MESSAGES, true)).await;
    response.frame().await.unwrap().unwrap();
    let report = response.extensions().get::<Report>().unwrap().clone();
    drop(response);
    let outcome = report.outcome().await;
    let usage = outcome.usage().unwrap();
    assert_eq!((outcome.verdict(), stack.failures()), (Verdict::Cancelled, 0));
    assert_eq!((usage.input_tokens(), usage.output_tokens(), usage.is_estimated()), (40, 83, true));
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_hangs_up_at_the_terminal_event_leaves_a_cached_answer() {
    let stack = Stack::over([chat_stream().pause(secs(60))]);
    stack.open(ask(CHAT, true)).await.frame().await.unwrap().unwrap();
    let again = stack.send(&ask(CHAT, true)).await;
    assert_eq!((again.source, again.body), (Source::Cache, chat_stream().body()));
}

#[tokio::test(start_paused = true)]
async fn what_follows_the_terminal_event_passes_unread() {
    let script = chat_stream().then(sse(&[r#"{"error":{"message":"late"}}"#]));
    let reading = Reading::of_any_framing(&ask(CHAT, true), &script).await;
    assert_eq!(reading, Reading::complete(Usage::new(20, 7)));
}

#[tokio::test(start_paused = true)]
async fn an_empty_error_field_is_no_error() {
    for empty in ["null", "false", "\"\"", "{}", "0"] {
        let answer = CHAT_ANSWER.replacen('{', &format!(r#"{{"error":{empty},"#), 1);
        let reading = Reading::of_any_framing(&ask(CHAT, false), &Script::json(200, answer)).await;
        assert_eq!((reading.verdict, reading.is_cached), (Verdict::Success, true), "{empty}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_is_withheld_or_unsure_succeeds_but_is_not_cached() {
    let ok = |body: &str| Script::json(200, body);
    let gemini = || ask_gemini("generateContent");
    let cases = [
        (ask(CHAT, false), ok(&CHAT_ANSWER.replace("stop", "content_filter"))),
        (ask(CHAT, false), ok(CHAT_ANSWER).header("content-encoding", "gzip")),
        (ask(CHAT, false), Script::new(200, "text/html", "<p>Please sign in {")),
        (ask(CHAT, true), Script::events(sse(&[CHAT_TEXT, CHAT_FINISH]))),
        (ask(CHAT, true), Script::events(sse(&["another", r#"{"dialect":1}"#]))),
        (ask(CHAT, true), Script::events(sse(&[r#"{"content":"in another dialect"}"#]))),
        (ask(CHAT, true), Script::new(200, "text/plain", "no events at all")),
        (ask(CHAT, false), ok(r#"{"choices":[{"message":{"refusal":"No."}}]}"#)),
        (ask_responses(false), ok(r#"{"incomplete_details":{"reason":"content_filter"}}"#)),
        (ask(MESSAGES, false), ok(r#"{"type":"message","content":[],"stop_reason":"refusal"}"#)),
        (ask_responses(false), ok(r#"{"status":"queued","error":null}"#)),
        (gemini(), ok(r#"{"promptFeedback":{"blockReason":"SAFETY"}}"#)),
        (gemini(), ok(&GEMINI_LAST.replace("STOP", "MALFORMED_FUNCTION_CALL"))),
    ];
    for (number, (request, script)) in cases.iter().enumerate() {
        let Reading { verdict, error, is_cached, .. } =
            Reading::of_any_framing(request, script).await;
        assert_eq!((verdict, error, is_cached), (Verdict::Success, None, false), "case {number}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_response_that_ran_into_its_cap_is_cached() {
    let answer = r#"{"status":"incomplete","incomplete_details":{"reason":"max_output_tokens"},"output":[{"content":[{"text":"A"}]}]}"#;
    let reading = Reading::of_any_framing(&ask_responses(false), &Script::json(200, answer)).await;
    assert!(reading.is_cached);
}
