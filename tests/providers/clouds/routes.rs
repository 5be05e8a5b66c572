//! Calls that move between clouds, and counts of tokens that follow their model.

use std::collections::BTreeSet;
use std::sync::Arc;

use http::Request;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tower::{Layer, ServiceExt, service_fn};
use tower_weir::{Body, JitterRetryLayer, RouteLayer, Target, WeirLayer};

use super::samples::*;
use crate::samples::MESSAGES;
use crate::support::post;

const MANTLE: &str = "https://bedrock-mantle.us-east-1.api.aws";

/// The requests that leave `routes`, over a provider that fails them all.
pub async fn sent_by(routes: RouteLayer, request: Request<String>) -> Vec<Request<String>> {
    sent_through(
        WeirLayer::new().with_route(routes).with_retry(JitterRetryLayer::new().attempts(1)),
        request,
    )
    .await
}

async fn sent_through(layers: WeirLayer, request: Request<String>) -> Vec<Request<String>> {
    let sent = Arc::new(Mutex::new(Vec::new()));
    let log = sent.clone();
    let provider = service_fn(move |request: Request<Body>| {
        let text = |body: Body| String::from_utf8(body.in_memory().unwrap().to_vec()).unwrap();
        log.lock().push(request.map(text));
        std::future::ready(http::Response::builder().status(503).body(Body::empty()))
    });
    layers.layer(provider).oneshot(request).await.unwrap();
    std::mem::take(&mut sent.lock())
}

async fn sent_to(target: Target, request: Request<String>) -> Request<String> {
    sent_by(RouteLayer::new().route("*", [target]), request).await.pop().unwrap()
}

fn targets() -> [Target; 3] {
    [
        Target::new("claude-4-5").base_url("https://api.anthropic.com").api_key("sk-ant"),
        Target::new("claude-4-5@1").base_url(VERTEX).api_key("ya29.token"),
        Target::new("anthropic.claude-4-5").base_url(MANTLE).api_key("bedrock-key"),
    ]
}

fn three_clouds() -> RouteLayer {
    RouteLayer::new().route("claude", targets())
}

fn json_of(request: &Request<String>) -> Value {
    serde_json::from_str(request.body()).unwrap()
}

/// A call as Anthropic's SDK makes it.
fn from_anthropic(path: &str, fields: &str) -> Request<String> {
    let request = Request::post(format!("{MESSAGES}{path}?beta=true"))
        .header("x-api-key", "the caller's")
        .header("anthropic-version", "2023-06-01")
        .header("anthropic-beta", "one");
    request.body(format!(r#"{{"messages":[ 1.50 ],"model":"claude"{fields}}}"#)).unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_messages_call_goes_to_three_clouds_with_only_its_envelope_changed() {
    let sent = sent_by(three_clouds(), from_anthropic("", r#","stream":true"#)).await;
    let [anthropic, vertex, bedrock] = &*sent else { panic!("{} were sent", sent.len()) };

    assert_eq!(anthropic.uri(), "https://api.anthropic.com/v1/messages?beta=true");
    assert_eq!(anthropic.headers()["x-api-key"], "sk-ant");

    let url = format!("{VERTEX}/publishers/anthropic/models/claude-4-5@1:streamRawPredict");
    assert_eq!(vertex.uri(), &*url);
    assert_eq!(
        vertex.body(),
        r#"{"anthropic_version":"vertex-2023-10-16","messages":[ 1.50 ],"stream":true}"#
    );
    assert_eq!(vertex.headers()["authorization"], "Bearer ya29.token");
    assert_eq!(vertex.headers()["anthropic-beta"], "one");
    assert!(!vertex.headers().contains_key("x-api-key"));

    assert_eq!(bedrock.uri(), &*format!("{MANTLE}/anthropic/v1/messages?beta=true"));
    assert_eq!(
        bedrock.body(),
        r#"{"messages":[ 1.50 ],"model":"anthropic.claude-4-5","stream":true}"#
    );
    assert_eq!(bedrock.headers()["x-api-key"], "bedrock-key");
    assert_eq!(bedrock.headers()["anthropic-version"], "2023-06-01");
}

#[tokio::test(start_paused = true)]
async fn the_members_of_a_group_get_the_same_envelopes_as_targets_do() {
    let sorted = |sent: Vec<Request<String>>| {
        let shown = |it: Request<String>| {
            let key = it.headers().get("x-api-key").or(it.headers().get("authorization"));
            format!("{} {} {}", it.uri(), key.unwrap().to_str().unwrap(), it.body())
        };
        sent.into_iter().map(shown).collect::<BTreeSet<_>>()
    };
    for path in ["", "/count_tokens"] {
        let group = RouteLayer::new().route("claude", targets().map(|it| it.group("all")));
        let to_members =
            sent_through(WeirLayer::new().with_route(group), from_anthropic(path, "")).await;
        let to_targets = sent_by(three_clouds(), from_anthropic(path, "")).await;
        assert_eq!(sorted(to_members), sorted(to_targets));
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_was_made_for_vertex_goes_to_three_clouds_too() {
    let url = "https://aiplatform.googleapis.com/v1/projects/own/locations/global/publishers/anthropic/models/claude:rawPredict";
    let body =
        r#"{"anthropic_version":"vertex-2023-10-16","anthropic_beta":["one","two"],"messages":[]}"#;
    let sent = sent_by(three_clouds(), post(url, body)).await;
    let [anthropic, vertex, bedrock] = &*sent else { panic!("{} were sent", sent.len()) };

    assert_eq!(anthropic.uri(), MESSAGES);
    assert_eq!(json_of(anthropic), json!({ "model": "claude-4-5", "messages": [] }));
    assert_eq!(anthropic.headers()["anthropic-version"], "2023-06-01");
    assert_eq!(anthropic.headers()["anthropic-beta"], "one,two");

    assert_eq!(
        vertex.uri(),
        &*format!("{VERTEX}/publishers/anthropic/models/claude-4-5@1:rawPredict")
    );
    assert_eq!(vertex.body(), body);

    assert_eq!(bedrock.uri(), &*format!("{MANTLE}/anthropic/v1/messages"));
    assert_eq!(json_of(bedrock), json!({ "model": "anthropic.claude-4-5", "messages": [] }));
}

#[tokio::test(start_paused = true)]
async fn a_later_version_keeps_its_name_in_both_directions() {
    let mut request = from_anthropic("", "");
    request.headers_mut().insert("anthropic-version", "2026-10-21".parse().unwrap());
    let at_vertex = sent_to(Target::new("m").base_url(VERTEX), request).await;
    assert_eq!(json_of(&at_vertex)["anthropic_version"], "2026-10-21");

    let request = post(&at_vertex.uri().to_string(), at_vertex.body());
    let back = sent_to(Target::new("m").base_url("https://api.anthropic.com"), request).await;
    assert_eq!(back.headers()["anthropic-version"], "2026-10-21");
}

#[tokio::test(start_paused = true)]
async fn a_base_url_may_be_written_as_any_sdk_takes_it() {
    let claude = "publishers/anthropic/models/m:rawPredict";
    let request = || post(&format!("{VERTEX}/{claude}"), r#"{"messages":[]}"#);
    let proxy = "http://proxy.test/v1/projects/q/locations/l";
    let cases = [
        (format!("{proxy}/"), format!("{proxy}/{claude}")),
        (format!("{proxy}/publishers/anthropic/models"), format!("{proxy}/{claude}")),
        (
            "https://europe-west1-aiplatform.googleapis.com/v1".into(),
            format!(
                "https://europe-west1-aiplatform.googleapis.com/v1/projects/p/locations/europe-west1/{claude}"
            ),
        ),
        (
            "https://aiplatform.eu.rep.googleapis.com".into(),
            format!("https://aiplatform.eu.rep.googleapis.com/v1/projects/p/locations/eu/{claude}"),
        ),
        (format!("{MANTLE}/anthropic"), format!("{MANTLE}/anthropic/v1/messages")),
        (format!("{MANTLE}/anthropic/v1"), format!("{MANTLE}/anthropic/v1/messages")),
    ];
    for (base, url) in cases {
        assert_eq!(sent_to(Target::new("m").base_url(base), request()).await.uri(), &*url);
    }
}

#[tokio::test(start_paused = true)]
async fn a_target_at_vertex_with_no_project_is_passed_over() {
    let nowhere = Target::new("m").base_url("https://aiplatform.googleapis.com/v1");
    let layers = RouteLayer::new().route("claude", [nowhere, Target::new("next")]);
    let sent = sent_by(layers, from_anthropic("", "")).await;
    assert_eq!((sent.len(), &json_of(&sent[0])["model"]), (1, &json!("next")));
}

#[tokio::test(start_paused = true)]
async fn gemini_at_vertex_gets_a_token_as_a_bearers_and_a_key_in_its_own_header() {
    let request = || crate::samples::ask_gemini("generateContent");
    let target = Target::new("g").base_url(VERTEX);
    let with_token = sent_to(target.clone().api_key("ya29.token"), request()).await;
    assert_eq!(with_token.uri(), &*format!("{VERTEX}/publishers/google/models/g:generateContent"));
    assert_eq!(with_token.headers()["authorization"], "Bearer ya29.token");
    assert_eq!(
        sent_to(target.api_key("AIza"), request()).await.headers()["x-goog-api-key"],
        "AIza"
    );
}

#[tokio::test(start_paused = true)]
async fn a_call_to_bedrock_keeps_its_guardrail_in_another_region() {
    let west = "https://bedrock-runtime.us-west-2.amazonaws.com";
    let mut request = ask_bedrock("invoke");
    request.headers_mut().insert("x-amzn-bedrock-guardrailidentifier", "g1".parse().unwrap());
    let target = Target::new("arn:aws:bedrock:profile/a").base_url(west).api_key("key");
    let sent = sent_to(target, request).await;
    assert_eq!(sent.uri(), &*format!("{west}/model/arn%3Aaws%3Abedrock%3Aprofile%2Fa/invoke"));
    assert_eq!(sent.headers()["x-amzn-bedrock-guardrailidentifier"], "g1");
    assert_eq!(
        (sent.body().as_str(), &sent.headers()["authorization"]),
        (CONVERSATION, &"Bearer key".parse().unwrap())
    );
}

#[tokio::test(start_paused = true)]
async fn coheres_version_is_that_of_the_request() {
    let target = Target::new("n").base_url("https://other.test/v2");
    let sent = sent_to(target, ask_cohere("/v1/chat", r#""message":"Why?""#)).await;
    assert_eq!(sent.uri(), "https://other.test/v1/chat");
}

#[tokio::test(start_paused = true)]
async fn a_count_of_claudes_tokens_follows_its_route_to_three_clouds() {
    let sent = sent_by(three_clouds(), from_anthropic("/count_tokens", "")).await;
    let paths: Vec<_> = sent.iter().map(|request| request.uri().path()).collect();
    let at_vertex =
        "/v1/projects/p/locations/us-east5/publishers/anthropic/models/count-tokens:rawPredict";
    assert_eq!(
        paths,
        ["/v1/messages/count_tokens", at_vertex, "/anthropic/v1/messages/count_tokens"]
    );
    let models: Vec<_> = sent.iter().map(|request| json_of(request)["model"].clone()).collect();
    assert_eq!(models, ["claude-4-5", "claude-4-5@1", "anthropic.claude-4-5"]);
}

#[tokio::test(start_paused = true)]
async fn a_count_in_any_api_is_for_the_model_that_would_answer() {
    let gemini = "https://generativelanguage.googleapis.com/v1beta/models/alias:countTokens";
    let calls = [
        (
            "https://api.openai.com/v1/responses/input_tokens",
            r#"{"model":"alias","input":"a b c d e f g"}"#,
        ),
        (
            gemini,
            r#"{"generateContentRequest":{"model":"models/alias","contents":[{"parts":[{"text":"a b c d e f g"}]}]}}"#,
        ),
        (
            &format!("{BEDROCK}/model/alias/count-tokens"),
            r#"{"input":{"converse":{"system":"a b c d e f g"}}}"#,
        ),
        (&format!("{COHERE}/v1/tokenize"), r#"{"model":"alias","text":"a b c d e f g"}"#),
    ];
    for (url, body) in calls {
        let targets = [Target::new("small").max_input_tokens(1), Target::new("large")];
        let sent = sent_by(RouteLayer::new().route("alias", targets), post(url, body)).await;
        assert_eq!(sent[0].uri(), &*url.replace("alias", "large"));
        assert_eq!(*sent[0].body(), body.replace("alias", "large"));
    }
}
