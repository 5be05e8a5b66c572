//! What is read from requests, in all the built-in APIs.

use proptest::prelude::*;

use super::summary::Summary;
use crate::provider::host::{Charge, Host};
use crate::provider::testing::{json, seeded, summary};
use crate::provider::usage::MAX_COUNT;

const CHAT: &str = "/v1/chat/completions";
const GEMINI: &str = "/v1beta/models/g:generateContent";

fn chat(fields: &str) -> Summary {
    summary(CHAT, format!(r#"{{"model":"m","messages":[],{fields}}}"#))
}

fn with_content(content: &str) -> Summary {
    summary(CHAT, format!(r#"{{"messages":[{{"content":[{content}]}}]}}"#))
}

#[test]
fn the_model_comes_from_the_path_or_else_the_body() {
    let cases = [
        ("https://API.openai.com:443/v1/chat/completions", "api.openai.com/a/b:free"),
        ("http://user:secret@host:8080/chat/completions/", "host:8080/a/b:free"),
        ("https://h/openai/deployments/mine/chat/completions?api-version=1", "h/mine"),
        ("https://h/deployments/prod/v1/chat/completions", "h/a/b:free"),
        ("https://h/v1beta/models/gemini:streamGenerateContent?key=a:b", "h/gemini"),
        ("https://h/v1beta/models/gemini:countTokens", "h"),
        ("https://h/v1/files", "h"),
    ];
    for (url, route) in cases {
        assert_eq!(summary(url, r#"{"model":"a\/b:free","messages":[]}"#).host_and_model(), route);
    }
}

#[test]
fn the_output_cap_is_read_under_every_name_and_counts_all_choices() {
    let cases = [
        (r#""max_tokens":50"#, Some(50)),
        (r#""max_completion_tokens":50,"max_tokens":null"#, Some(50)),
        (r#""max_output_tokens":50"#, Some(50)),
        (r#""max_tokens":50,"n":2,"best_of":3"#, Some(150)),
        (r#""generationConfig":{"maxOutputTokens":50,"candidateCount":2}"#, Some(100)),
        (r#""generation_config":{"max_output_tokens":50,"candidate_count":2}"#, Some(100)),
        (r#""options":{"num_predict":50}"#, Some(50)),
        (r#""options":{"num_predict":-1}"#, None),
        (r#""max_tokens":1e30"#, None),
        (r#""max_tokens":4000000000,"n":4000000000"#, Some(MAX_COUNT)),
    ];
    for (fields, cap) in cases {
        assert_eq!(chat(fields).cap, cap, "{fields}");
    }
}

#[test]
fn each_format_asks_for_a_stream_in_its_own_way() {
    let is_stream = |url, body| summary(url, body).is_stream;
    assert!(chat(r#""stream":true"#).is_stream && !chat(r#""stream":null"#).is_stream);
    assert!(is_stream("/m:streamGenerateContent", r#"{"contents":[]}"#));
    assert!(!is_stream(GEMINI, r#"{"contents":[],"stream":true}"#));
    assert!(is_stream("/api/generate", r#"{"model":"m","prompt":""}"#));
    assert!(!is_stream("/api/generate", r#"{"model":"m","prompt":"","stream":false}"#));
}

#[test]
fn media_cost_a_flat_amount_whatever_their_encoded_length() {
    let data = "QUJD".repeat(10_000);
    let cases = [
        (r#"{"type":"image_url","image_url":{"url":"data:image/png;base64,DATA"}}"#, 1000),
        (r#"{"type":"input_audio","input_audio":{"data":"DATA"}}"#, 1000),
        (r#"{"type":"image","source":{"type":"base64","data":"DATA"}}"#, 1000),
        (r#"{"type":"image","source":{"type":"url","url":"https://h/a.png"}}"#, 1000),
        (r#"{"inlineData":{"mimeType":"image/png","data":"DATA"}}"#, 1000),
        (r#"{"type":"image_generation_call","result":"DATA"}"#, 1000),
        (r#"{"images":["DATA", "DATA"]}"#, 2000),
        (r#"{"images":[],"image_url":null,"signature":"DATA"}"#, 0),
    ];
    for (part, tokens) in cases {
        let found = with_content(&part.replace("DATA", &data));
        assert_eq!(
            (found.input, found.sure_input, found.is_all_text),
            (tokens, 0, tokens == 0),
            "{part}"
        );
    }
}

#[test]
fn text_that_only_begins_like_data_is_text() {
    let numbers = "1,2,".repeat(10_000);
    for part in [r#"{"text":"data:\nDATA"}"#, r#"{"result":"DIGEST DATA"}"#] {
        let part = part.replace("DIGEST", &"0f".repeat(32));
        assert!(with_content(&part.replace("DATA", &numbers)).sure_input > 20_000, "{part}");
    }
}

#[test]
fn a_request_that_names_something_stored_is_bound_to_its_host() {
    let cases = [
        ("/responses", r#"{"input":"Hi","prompt":{"id":"pmpt_1"}}"#, true),
        ("/responses", r#"{"input":[{"type":"item_reference","id":"msg_1"}]}"#, true),
        ("/responses", r#"{"input":[{"id":"msg_1"}]}"#, true),
        (
            "/responses",
            r#"{"input":[{"id":"rs_1","summary":[{"text":"So"}],"content":null}]}"#,
            true,
        ),
        ("/responses", r#"{"input":[{"id":"rs_1","summary":[],"encrypted_content":"gA"}]}"#, false),
        ("/responses", r#"{"input":[{"id":"rs_1","content":[{"text":"So"}]}]}"#, false),
        ("/responses", r#"{"input":[{"id":"msg_1","role":"assistant","content":""}]}"#, false),
        ("/chat/completions", r#"{"messages":[{"role":"assistant","audio":{"id":"a"}}]}"#, true),
        ("/chat/completions", r#"{"messages":[{"content":[{"input":{"file_id":"f"}}]}]}"#, false),
        ("/chat/completions", r#"{"messages":[{"file_id":"f","input":{}}]}"#, true),
        (GEMINI, r#"{"contents":[{"parts":[{"functionCall":{"args":{"file_id":"f"}}}]}]}"#, false),
        ("/responses", r#"{"input":[{"type":"input_file","file_data":"QUJD"}]}"#, false),
        (GEMINI, r#"{"contents":[{"parts":[{"file_data":{"file_uri":"files/1"}}]}]}"#, true),
    ];
    for (url, body, is_bound) in cases {
        assert_eq!(summary(url, body).is_bound_to_host(), is_bound, "{body}");
    }
}

#[test]
fn text_is_weighed_however_it_is_escaped_and_token_ids_are_counted() {
    assert_eq!(with_content(r#""堰堰堰堰""#).input, 4);
    assert_eq!(with_content(r#""\u5830\u5830\u5830\u5830""#).input, 4);
    assert_eq!(summary("/embeddings", r#"{"input":[[101,2023],[102]]}"#).input, 3);
}

#[test]
fn input_that_is_kept_at_the_provider_cannot_calibrate_the_estimate() {
    let is_all_text = |url, body| summary(url, body).is_all_text;
    assert!(is_all_text("/responses", r#"{"input":"Hi"}"#));
    assert!(is_all_text("/completions", r#"{"prompt":"Hi"}"#));
    assert!(!is_all_text("/responses", r#"{"input":"Hi","previous_response_id":"r"}"#));
    assert!(!is_all_text("/responses", r#"{"prompt":{"id":"p"}}"#));
    assert!(!is_all_text(GEMINI, r#"{"contents":[],"cachedContent":"c"}"#));
}

#[test]
fn a_host_is_known_by_its_whole_domain() {
    let cases = [
        ("generativelanguage.googleapis.com", Charge::Input),
        ("mine.openai.azure.com:8443", Charge::InputPlusCap),
        ("api.groq.com", Charge::InputPlusCap),
        ("notapi.groq.com", Charge::Usage),
        ("api.groq.com.example", Charge::Usage),
    ];
    for (host, charge) in cases {
        assert_eq!(Host::of(host).charge, charge, "{host}");
    }
}

const WORDS: &[&str] = &[
    "model",
    "messages",
    "input",
    "prompt",
    "contents",
    "role",
    "source",
    "data",
    "url",
    "images",
    "tools",
    "type",
    "mcp",
    "max_tokens",
    "n",
    "options",
    "num_predict",
    "stream",
    "é堰",
];

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn any_request_is_read_within_bounds(
        path in "(/deployments/|/|:|m){0,4}(/chat/completions|/responses|:generateContent|/api/chat)",
        body in prop_oneof![4 => json(WORDS).prop_map(String::into_bytes), 1 => any::<Vec<u8>>()],
    ) {
        let found = summary(&format!("/{path}"), body);
        prop_assert!(found.sure_input <= found.input && found.input <= MAX_COUNT);
        prop_assert!(found.cap <= Some(MAX_COUNT));
        prop_assert!(found.format.is_understood() || found.is_stateful);
    }

    #[test]
    fn a_truncated_request_is_not_understood(more in json(WORDS), at: prop::sample::Index) {
        let body = format!(r#"{{"model":"m","messages":[{more}]}}"#).into_bytes();
        let found = summary(CHAT, &body[..at.index(body.len())]);
        prop_assert!(found.is_stateful && found.model().is_none() && found.input == 0);
    }
}
