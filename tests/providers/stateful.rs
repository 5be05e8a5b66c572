//! Calls that do something, beside giving an answer.

use http::Request;
use tower_weir::Source;

use crate::samples::*;
use crate::support::*;

fn with(request: Request<String>, fields: &str) -> Request<String> {
    request.map(|body| body.replacen('{', &format!("{{{fields},"), 1))
}

fn stateful() -> Vec<Request<String>> {
    let responses = |fields| with(ask_responses(false), fields);
    let messages = |fields| with(ask(MESSAGES, false), fields);
    vec![
        responses(r#""conversation":"conv_1""#),
        responses(r#""background":true"#),
        responses(r#""tools":[{"type":"function"}, 7, {"type":"mcp"}]"#),
        responses(r#""tools":[{"type":"code_interpreter"}]"#),
        responses(r#""tools":[{"type":"shell"}]"#),
        messages(r#""container":"container_1""#),
        messages(r#""mcp_servers":[{"name":"mail"}]"#),
        messages(r#""thread":{"id":"thread_1"}"#),
        messages(r#""fallback_credit_token":"once""#),
        messages(r#""tools":[{"type":"code_execution_20250825"}]"#),
        ask("https://api.openai.com/v1/batches", false),
        ask("https://api.anthropic.com/v1/messages/batches", false),
        ask("https://generativelanguage.googleapis.com/v1beta/interactions", false),
        post("https://api.openai.com/v1/threads/1/messages", r#"{"role":"user","content":"Hi"}"#),
        post("https://app.test/surveys/1/responses", r#"{"content":"Yes"}"#),
        post("https://app.test/tasks/1/completions", r#"{"content":"Done"}"#),
        post(CHAT, r#"{"model":"m","messages":["#),
    ]
}

/// The provider's calls for two callers at once and then a third.
async fn calls_for_three(request: &Request<String>) -> usize {
    let stack = Stack::over([Script::json(200, CHAT_ANSWER)]);
    tokio::join!(stack.send(request), stack.send(request));
    stack.send(request).await;
    stack.attempts()
}

#[tokio::test(start_paused = true)]
async fn a_stateful_call_is_neither_shared_nor_cached() {
    for request in stateful() {
        assert_eq!(calls_for_three(&request).await, 3, "{request:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stateful_call_is_retried_only_if_it_was_surely_not_processed() {
    let failure = |status| Script::json(status, r#"{"error":{"type":"server_error"}}"#);
    let cases = [
        (failure(429), 2),
        (failure(529), 2),
        (failure(500).header("x-should-retry", "true"), 2),
        (failure(500), 1),
        (failure(503), 1),
        (failure(504), 1),
        (failure(200), 1),
    ];
    for request in stateful() {
        for (script, attempts) in &cases {
            let stack = Stack::over([script.clone(), Script::json(200, CHAT_ANSWER)]);
            stack.send(&request).await;
            assert_eq!(stack.attempts(), *attempts, "{request:?} after {script:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn storing_a_response_or_leaving_a_field_empty_is_not_stateful() {
    let harmless = [
        r#""store":true"#,
        r#""previous_response_id":"resp_1""#,
        r#""background":false,"conversation":null,"mcp_servers":[]"#,
        r#""tools":[{"type":"function","name":"shell"}]"#,
        r#""metadata":{"conversation":"mine","background":true}"#,
    ];
    for fields in harmless {
        assert_eq!(calls_for_three(&with(ask_responses(false), fields)).await, 1, "{fields}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_search_or_a_warm_up_is_shared_but_not_cached() {
    let perishable = [
        with(ask_responses(false), r#""tools":[{"type":"web_search"}]"#),
        with(ask_responses(false), r#""tools":[{"type":"file_search"}]"#),
        with(ask_responses(false), r#""prompt_cache_options":{"prewarm":true}"#),
        with(ask(CHAT, false), r#""web_search_options":{}"#),
        with(ask(MESSAGES, false), r#""max_tokens":0"#),
        with(ask_gemini("generateContent"), r#""tools":[{"googleSearch":{}}]"#),
        with(ask_gemini("generateContent"), r#""tools":[{"urlContext":{}}]"#),
    ];
    for request in perishable {
        assert_eq!(calls_for_three(&request).await, 2, "{request:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_get_is_retried_and_not_cached() {
    let request = Request::get("https://api.openai.com/v1/models").body(String::new()).unwrap();
    let stack = Stack::over([Script::json(500, ""), Script::json(200, "{}")]);
    assert_eq!(stack.send(&request).await.status, 200);
    assert_eq!((stack.send(&request).await.source, stack.attempts()), (Source::Provider, 3));
}
