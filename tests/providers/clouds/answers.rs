//! What is read from requests, and from answers that succeed.

use http::Request;
use tower::{Layer, ServiceExt, service_fn};
use tower_weir::{
    Body, BodyErrorKind, InspectLayer, RequestInfo, Source, Usage, Verdict, WeirLayer,
};

use super::samples::{self, *};
use crate::samples::Sample;
use crate::support::*;

/// What the layers tell of a request.
async fn info(request: Request<String>) -> RequestInfo {
    let echo = service_fn(async |request: Request<Body>| {
        let info = request.extensions().get::<RequestInfo>().unwrap().clone();
        http::Response::builder().extension(info).body(Body::empty())
    });
    let mut response = InspectLayer::new().layer(echo).oneshot(request).await.unwrap();
    response.extensions_mut().remove().unwrap()
}

#[tokio::test(start_paused = true)]
async fn every_format_gives_its_usage_and_is_cached_in_any_framing() {
    for Sample { name, request, script, usage } in samples::all() {
        let reading = Reading::of_any_framing(&request, &script).await;
        assert_eq!(reading, Reading::complete(usage), "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn every_format_gives_its_usage_although_its_request_cannot_be_read() {
    for Sample { name, mut request, script, usage } in samples::all().chain(crate::samples::all()) {
        request.headers_mut().insert("content-encoding", "gzip".parse().unwrap());
        *request.body_mut() = "\x1f".into();
        assert_eq!(Stack::over([script]).send(&request).await.usage, Some(usage), "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn every_format_is_known_behind_a_gateways_host_and_prefix() {
    for Sample { name, mut request, script, usage } in samples::all() {
        let path = request.uri().path();
        *request.uri_mut() = format!("http://gateway.test/model/7{path}").parse().unwrap();
        let reading = Reading::of(layers(), &request, &script).await;
        assert_eq!(reading, Reading::complete(usage), "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn no_answer_that_is_cut_short_is_cached() {
    for Sample { name, request, script, .. } in samples::all() {
        let body = script.body();
        let is_binary = body[0] == 0;
        let whole = if is_binary { body.len() } else { body.trim_ascii_end().len() };
        let mut clean_ends = 0;
        for len in 0..whole {
            let cut = script.with_body(&body[..len]);
            let reading = Reading::of(without_retries(), &request, &cut).await;
            assert!(!reading.is_cached, "{name}, cut at {len}");
            clean_ends += usize::from(reading.error != Some(BodyErrorKind::Truncated));
        }
        // An answer that has said why it stopped, and lacks only what follows that, may be whole.
        let most = match name {
            "converse stream" => 1,
            "cohere stream" => "\n\ndata: [DONE]".len(),
            "claude stream" => 1,
            _ => 0,
        };
        assert!(clean_ends <= most, "{name} ends cleanly at {clean_ends} cuts");
    }
}

#[tokio::test(start_paused = true)]
async fn a_model_has_one_name_however_its_path_spells_it() {
    let own = "arn:aws:bedrock:us-east-1:1:application-inference-profile/a1";
    let cases = [
        ("us.claude-v1%3A0", "us.claude-v1:0"),
        ("us.claude-v1:0", "us.claude-v1:0"),
        (
            "arn%3Aaws%3Abedrock%3Aus-east-1%3A1%3Ainference-profile%2Fus.claude-v1%3A0",
            "us.claude-v1:0",
        ),
        ("arn:aws:bedrock:us-east-1::foundation-model/claude-v1:0", "claude-v1:0"),
        ("arn%3Aaws%3Abedrock%3Aus-east-1%3A1%3Aapplication-inference-profile%2Fa1", own),
        (own, own),
    ];
    for (in_path, name) in cases {
        for operation in ["converse", "converse-stream", "invoke", "invoke-with-response-stream"] {
            let request = post(&format!("{BEDROCK}/model/{in_path}/{operation}"), CONVERSATION);
            assert_eq!(info(request).await.model(), Some(name));
        }
    }
    let url = format!("{VERTEX}/publishers/anthropic/models/claude%4020250929:rawPredict");
    assert_eq!(info(post(&url, CONVERSATION)).await.model(), Some("claude@20250929"));
}

#[tokio::test(start_paused = true)]
async fn the_prompt_and_the_cap_are_found_in_each_models_words() {
    let bodies = [
        r#"{"messages":[{"content":[{"text":"TEXT"}]}],"inferenceConfig":{"maxTokens":50}}"#,
        r#"{"inputText":"TEXT","textGenerationConfig":{"maxTokenCount":50}}"#,
        r#"{"prompt":"TEXT","max_gen_len":50}"#,
        r#"{"prompt":"TEXT","maxTokens":50}"#,
        r#"{"message":"TEXT","max_tokens":50}"#,
    ];
    for body in bodies {
        let body = body.replace("TEXT", &"word ".repeat(100));
        let info = info(ask_bedrock("invoke").map(|_| body.clone())).await;
        assert_eq!((info.input_tokens(), info.max_output_tokens()), (99, Some(50)), "{body}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_image_is_not_weighed_by_its_length() {
    let image = format!(
        r#"{{"image":{{"format":"png","source":{{"bytes":"{}"}}}}}}"#,
        "QUJD".repeat(100_000)
    );
    let request =
        ask_bedrock("converse").map(|_| format!(r#"{{"messages":[{{"content":[{image}]}}]}}"#));
    assert_eq!(info(request).await.input_tokens(), 1000);
}

#[tokio::test(start_paused = true)]
async fn other_services_with_like_paths_are_not_taken_for_models() {
    let calls = [
        ("https://app.test/chain/invoke".to_owned(), r#"{"input":"a"}"#),
        ("https://app.test/model/1/run/invoke".to_owned(), r#"{"input":"a"}"#),
        ("https://app.test/converse".to_owned(), CONVERSATION),
        ("https://app.test/v1/chat".to_owned(), r#"{"message":"Hello","room":1}"#),
        (format!("{VERTEX}/endpoints/123:rawPredict"), CONVERSATION),
        (format!("{VERTEX}/publishers/google/models/imagen-4.0:predict"), r#"{"instances":[{}]}"#),
    ];
    for (url, body) in calls {
        let stack = Stack::over([Script::json(500, "{}")]);
        stack.send(&post(&url, body)).await;
        assert_eq!(stack.attempts(), 1, "{url}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_tool_that_runs_at_bedrock_keeps_a_call_from_the_cache() {
    let cases = [
        (r#"{"toolSpec":{"name":"gauge"}},{"cachePoint":{"type":"default"}}"#, Source::Cache, 2),
        (r#"{"systemTool":{"name":"nova_grounding"}}"#, Source::Provider, 3),
        (r#"{"systemTool":{"name":"nova_code_interpreter"}}"#, Source::Provider, 2),
    ];
    for (tools, source, attempts) in cases {
        let body = format!(
            r#"{{"messages":[],"toolConfig":{{"tools":[{tools}],"toolChoice":{{"any":{{}}}}}}}}"#
        );
        let request = ask_bedrock("converse").map(|_| body);
        let stack = Stack::over([Script::json(500, "{}"), Script::json(200, converse_answer())]);
        stack.send(&request).await;
        assert_eq!(
            (stack.send(&request).await.source, stack.attempts()),
            (source, attempts),
            "{tools}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_a_guardrail_has_changed_succeeds_but_is_not_cached() {
    let blocked = r#"{"outputText":"Blocked.","amazon-bedrock-guardrailAction":"INTERVENED"}"#;
    let guarded = converse_answer().replace("end_turn", "guardrail_intervened");
    let cases = [
        ("converse", Script::json(200, guarded)),
        ("invoke", Script::json(200, blocked)),
        ("invoke-with-response-stream", binary(&[chunk(blocked)])),
    ];
    for (operation, script) in cases {
        let Reading { verdict, error, is_cached, .. } =
            Reading::of_any_framing(&ask_bedrock(operation), &script).await;
        assert_eq!((verdict, error, is_cached), (Verdict::Success, None, false), "{operation}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_counts_between_long_vectors_are_all_added() {
    let values = "-0.0123456789012345,\n".repeat(767);
    let one =
        format!(r#"{{"embeddings":{{"statistics":{{"token_count":3}},"values":[{values}0.5]}}}}"#);
    let answer = format!(r#"{{"predictions":[{}]}}"#, vec![one; 50].join(","));
    let script = Script::json(200, answer).cut(|| 4099);
    let reading = Reading::of(layers(), &predict(r#"{"content":"a"}"#), &script).await;
    assert_eq!(reading, Reading::complete(Usage::new(150, 0)));
}

#[tokio::test(start_paused = true)]
async fn a_ranking_is_cached_unless_it_is_empty() {
    let request = ask_cohere("/v2/rerank", r#""query":"Why?","documents":["A weir."]"#);
    for (results, is_cached) in [(r#"{"index":0,"relevance_score":-2.5}"#, true), ("", false)] {
        let script = Script::json(200, format!(r#"{{"results":[{results}]}}"#));
        assert_eq!(Reading::of(without_retries(), &request, &script).await.is_cached, is_cached);
    }
}

#[tokio::test(start_paused = true)]
async fn writes_to_the_prompt_cache_are_told_apart_by_their_lifetime() {
    for Sample { name, request, script, usage } in samples::all() {
        let read = Reading::of(layers(), &request, &script).await.usage.unwrap();
        let written = if usage.cached_input_tokens() > 0 { 3 } else { 0 };
        assert_eq!(read.cache_write_tokens(), written, "{name}");
    }
    let details = r#""cacheDetails":[{"ttl":"5m","inputTokens":1},{"ttl":"1h","inputTokens":2}],"outputTokens""#;
    let script = Script::json(200, converse_answer().replace(r#""outputTokens""#, details));
    let usage = Reading::of(layers(), &ask_bedrock("converse"), &script).await.usage.unwrap();
    assert_eq!((usage.cache_write_tokens(), usage.cache_write_1h_tokens()), (3, 2));
}

#[tokio::test(start_paused = true)]
async fn a_ranking_is_billed_in_searches() {
    let request = ask_cohere("/v2/rerank", r#""query":"Why?","documents":["A weir."]"#);
    let answer = r#"{"results":[{"index":0}],"meta":{"billed_units":{"search_units":2}}}"#;
    let reading = Reading::of(layers(), &request, &Script::json(200, answer)).await;
    assert_eq!(reading.usage.unwrap().searches(), 2);
}

#[tokio::test(start_paused = true)]
async fn the_tier_that_bedrock_names_sets_the_price() {
    let prices =
        "prices.'m-v1:0' = { input = 0, output = 1000, tiers.flex = { input = 0, output = 500 } }";
    let tier = r#""serviceTier":{"type":"flex"},"usage""#;
    let mut events = converse_events();
    events[3] = event("metadata", &format!(r#"{{{tier}:{{"inputTokens":20,"outputTokens":7}}}}"#));
    let cases = [
        ("converse", Script::json(200, converse_answer().replace(r#""usage""#, tier))),
        ("converse-stream", binary(&events)),
        ("invoke", Script::json(200, CLAUDE_ANSWER).header("x-amzn-bedrock-service-tier", "flex")),
    ];
    for (operation, script) in cases {
        // The second request cannot be read.
        for body in [CONVERSATION, "{'messages': []}"] {
            let layers = WeirLayer::from_config(toml::from_str(prices).unwrap()).unwrap();
            let stack = Stack::of(layers, [script.clone()]);
            stack.send(&ask_bedrock(operation).map(|_| body.to_owned())).await;
            let cost = stack.layers.meter().snapshot()[0].cost();
            assert_eq!(cost.to_string(), "0.0035", "{operation} of {body}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_answer_with_nothing_in_it_is_not_cached_and_fails_unless_it_has_a_stop_reason() {
    let json = |body| Script::json(200, body);
    let [opening, _, stop, usage] = converse_events();
    let (fails, stands) = (Verdict::Failed, Verdict::Success);
    let cases = [
        (
            "converse",
            json(r#"{"output":{"message":{"content":[]}},"usage":{"inputTokens":9}}"#),
            fails,
        ),
        (
            "converse",
            json(r#"{"output":{"message":{"content":[]}},"stopReason":"end_turn"}"#),
            stands,
        ),
        ("converse stream", binary(&[opening.clone(), usage.clone()]), fails),
        ("converse stream", binary(&[opening, stop, usage]), stands),
        ("claude", json(r#"{"type":"message","content":[],"stop_reason":null}"#), fails),
        ("llama", json(r#"{"generation":"","stop_reason":"stop"}"#), stands),
        ("titan embeddings", json(r#"{"embedding":[]}"#), fails),
        ("vertex claude", json(r#"{"type":"message","content":[]}"#), fails),
        ("predict", json(r#"{"predictions":[]}"#), fails),
        ("cohere", json(r#"{"message":{"content":[]},"usage":{"billed_units":{}}}"#), fails),
        ("cohere", json(r#"{"message":{"content":[]},"finish_reason":"COMPLETE"}"#), stands),
        ("old cohere", json(r#"{"text":"","meta":{"billed_units":{}}}"#), fails),
        ("cohere embeddings", json(r#"{"embeddings":{"float":[]},"meta":{}}"#), fails),
    ];
    let mut wrong = Vec::new();
    for (name, script, verdict) in cases {
        let request = samples::all().find(|sample| sample.name == name).unwrap().request;
        let reading = Reading::of_any_framing(&request, &script).await;
        if (reading.verdict, reading.is_cached) != (verdict, false) {
            wrong.push((name, verdict, reading));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}
