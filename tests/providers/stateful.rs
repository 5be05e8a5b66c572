//! Calls that do something, beside giving an answer.

use http::Request;
use tower_weir::{RouteLayer, Source, Target};

use crate::samples::*;
use crate::support::*;

fn with(request: Request<String>, fields: &str) -> Request<String> {
    request.map(|body| body.replacen('{', &format!("{{{fields},"), 1))
}

fn stateful() -> Vec<Request<String>> {
    let responses = |fields| with(ask_responses(false), fields);
    let messages = |fields| with(ask(MESSAGES, false), fields);
    let gemini = |fields| with(ask_gemini("generateContent"), fields);
    vec![
        responses(r#""tools":[{"type":"image_generation"}]"#),
        responses(r#""tools":[{"type":"invented_next_year","name":"send_mail"}]"#),
        messages(r#""tools":[{"type":"bash_code_execution_20270101","name":"bash"}]"#),
        gemini(r#""tools":[{"mcpServers":[{"name":"mail"}]}]"#),
        gemini(r#""tools":[{"functionDeclarations":[],"code_execution":{}}]"#),
        gemini(r#""tools":{"codeExecution":{}}"#),
        gemini(r#""tools":[{"googleSearch":{}},{"inventedNextYear":{}}]"#),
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
    // It has text under the key of every API.
    let answer = CHAT_ANSWER.replacen('{', r#"{"text":"A weir.","#, 1);
    let stack = Stack::over([Script::json(200, answer)]);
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
        r#""tools":[{"name":"mcp","input_schema":{}},{"function":{"name":"shell"}}]"#,
        r#""tools":[{"type":"custom"},{"type":"local_shell"},{"type":"bash_20250124"}]"#,
        r#""tools":[{"function_declarations":[],"codeExecution":null}]"#,
        r#""response_format":{"type":"json_object"},"enable_search":false,"plugins":[]"#,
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
        with(ask_gemini("generateContent"), r#""tools":[{"google_search_retrieval":{}}]"#),
        with(ask_gemini("generateContent"), r#""tools":[{"google_maps":{},"fileSearch":{}}]"#),
        with(ask_gemini("generateContent"), r#""tools":[{"retrieval":{}}]"#),
        with(ask(MESSAGES, false), r#""tools":[{"type":"web_fetch_20260209","name":"web_fetch"}]"#),
        with(ask(CHAT, false), r#""tools":[{"type":"openrouter:web_search"}]"#),
        with(ask(CHAT, false), r#""tools":[{"type":"x_search"},{"type":"browser_search"}]"#),
        ask(CHAT, false).map(|body| body.replace(r#""m""#, r#""sonar-pro""#)),
        ask(CHAT, false).map(|body| body.replace(r#""m""#, r#""groq/compound""#)),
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

/// Calls that replay reasoning which only its maker can read.
fn sealed() -> [Request<String>; 2] {
    let item = r#"{"type":"reasoning","encrypted_content":"gAAAA"}"#;
    let part = r#"{"thoughtSignature":"CiQB","text""#;
    [
        post(RESPONSES, &format!(r#"{{"model":"m","store":false,"input":[{item}]}}"#)),
        ask_gemini("generateContent").map(|body| body.replace(r#"{"text""#, part)),
    ]
}

/// The status that the caller gets, and the attempts, if the first target is down and the second
/// finds fault with the request.
async fn after_an_outage(targets: [Target; 2], request: &Request<String>) -> (u16, usize) {
    let layers = without_retries().with_route(RouteLayer::new().route("m", targets));
    let stack = Stack::of(layers, [Script::json(503, "{}"), Script::json(400, "{}")]);
    (stack.send(request).await.status, stack.attempts())
}

#[tokio::test(start_paused = true)]
async fn sealed_reasoning_stays_at_its_first_targets_host() {
    let at = |host: &str| Target::new("m").base_url(format!("https://{host}/v1"));
    for request in sealed() {
        assert_eq!(after_an_outage([Target::new("m"), at("b.test")], &request).await, (503, 1));
        assert_eq!(after_an_outage([at("a.test"), at("b.test")], &request).await, (503, 1));
        assert_eq!(after_an_outage([at("a.test"), Target::new("m")], &request).await, (503, 1));
    }
    let unsealed = ask_responses(false);
    assert_eq!(after_an_outage([Target::new("m"), at("b.test")], &unsealed).await, (400, 2));
}

#[tokio::test(start_paused = true)]
async fn another_accounts_refusal_of_sealed_reasoning_does_not_hide_the_outage() {
    for request in sealed() {
        let targets = [Target::new("m"), Target::new("m").api_key("sk-other")];
        assert_eq!(after_an_outage(targets, &request).await, (503, 2));
    }
}
