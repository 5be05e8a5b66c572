//! What a target is sent.

use bytes::Bytes;
use http::Request;
use tower_weir::{Api, CircuitBreakerLayer, InspectLayer};

use super::*;

const CHAT: &str = r#"{"model":"smart","messages":[]}"#;
const GEMINI: &str = r#"{"contents":[]}"#;
const OPENAI: &str = "https://api.openai.com/v1/chat/completions";
const AZURE: &str =
    "https://x.openai.azure.com/openai/deployments/smart/chat/completions?api-version=1";
const GOOGLE: &str = "https://g.invalid/v1beta/models/smart:streamGenerateContent?alt=sse&key=mine";

fn post(url: &str, body: &str) -> Request<String> {
    Request::post(url).header("content-length", body.len()).body(body.to_owned()).unwrap()
}

/// `request`, as it reaches `target`.
async fn sent(target: Target, request: impl IntoRequest) -> Request<Bytes> {
    let sim = Sim::new();
    send(&routes([target]).layer(sim.clone()), request).await;
    sim.requests().remove(0)
}

fn header_names(request: &Request<Bytes>) -> Vec<&str> {
    let mut names: Vec<_> = request.headers().keys().map(|name| name.as_str()).collect();
    names.sort_unstable();
    names
}

#[tokio::test(start_paused = true)]
async fn only_the_model_changes_in_the_body() {
    let body = |model| {
        format!(
            "\u{feff}{{ \"z\": 1.50e0,\r\n \"messages\": [{{\"model\": \"smart\", \"content\": \
             \"\\u00e9 smart\"}}], \"mod\\u0065l\" :  {model} , \"a\": 12345678901234567890123 }}\r\n"
        )
    };
    let request = sent(Target::new(r#"a"b\"#), post(OPENAI, &body(r#""sm\u0061rt""#))).await;
    assert_eq!(request.body(), &body(r#""a\"b\\""#));
    assert_eq!(request.headers()["content-length"], request.body().len().to_string());
    assert_eq!(request.uri(), OPENAI);
}

#[tokio::test(start_paused = true)]
async fn a_body_that_names_two_models_is_not_routed() {
    let body = r#"{"model":"dear","model":"smart","messages":[]}"#;
    let request = sent(Target::new("a").api_key("theirs"), post(OPENAI, body)).await;
    assert_eq!((request.body(), request.headers().get("authorization")), (&body.into(), None));
}

#[tokio::test(start_paused = true)]
async fn a_model_in_the_path_is_changed_there_and_stays_one_segment() {
    for (url, body) in [(AZURE, r#"{"messages":[]}"#), (GOOGLE, GEMINI)] {
        let request = sent(Target::new("a/b?c"), post(url, body)).await;
        assert_eq!(request.uri().to_string(), url.replace("smart", "a%2Fb%3Fc"));
        assert_eq!(request.body(), body);
    }
}

#[tokio::test(start_paused = true)]
async fn every_request_in_a_gemini_batch_names_the_new_model() {
    let one = r#"{"model":"models/smart","content":{}}"#;
    let body = format!(r#"{{"requests":[{one}, {one}]}}"#);
    let url = "https://g.invalid/v1beta/models/smart:batchEmbedContents";
    let request = sent(Target::new("models/a"), post(url, &body)).await;
    assert_eq!(request.uri().to_string(), url.replace("smart", "a"));
    assert_eq!(request.body(), &body.replace("smart", "a"));
}

#[tokio::test(start_paused = true)]
async fn a_model_that_leaves_the_path_goes_into_the_body() {
    let request = sent(Target::new("a").base_url(ELSEWHERE), post(AZURE, r#"{"messages":[]}"#));
    assert_eq!(request.await.body(), r#"{"model":"a","messages":[]}"#);
}

#[tokio::test(start_paused = true)]
async fn a_base_url_and_key_are_used_as_that_providers_sdk_would() {
    let (anthropic, ollama) =
        ("https://api.anthropic.com/v1/messages", "http://a.invalid/api/chat");
    let azure = "https://y.openai.azure.com";
    let cases = [
        (OPENAI, "https://api.deepseek.com", "/chat/completions", "authorization"),
        (OPENAI, "https://api.groq.com/openai/v1/", "chat/completions", "authorization"),
        (OPENAI, "https://y.openai.azure.com/openai/v1", "/chat/completions", "api-key"),
        (OPENAI, azure, "/openai/v1/chat/completions", "api-key"),
        (AZURE, azure, "/openai/deployments/a/chat/completions?api-version=1", "api-key"),
        (AZURE, "https://api.deepseek.com", "/chat/completions", "authorization"),
        (anthropic, "https://api.deepseek.com/anthropic", "/v1/messages", "x-api-key"),
        (anthropic, ELSEWHERE, "/messages", "x-api-key"),
        (ollama, "http://b.invalid:11434", "/api/chat", "authorization"),
        (
            GOOGLE,
            "https://h.invalid",
            "/v1beta/models/a:streamGenerateContent?alt=sse",
            "x-goog-api-key",
        ),
    ];
    for (url, base, rest, header) in cases {
        let target = Target::new("a").base_url(base).api_key("theirs\r\n");
        let request = sent(target, post(url, if url == GOOGLE { GEMINI } else { CHAT })).await;
        assert_eq!(request.uri().to_string(), format!("{base}{rest}"));
        let key = if header == "authorization" { "Bearer theirs" } else { "theirs" };
        assert_eq!(request.headers()[header], key, "{base}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_base_urls_own_query_wins() {
    let base = "https://y.openai.azure.com/openai/deployments/d";
    let target = Target::new("a").base_url(format!("{base}?api-version=2"));
    let request = sent(target, post(AZURE, CHAT)).await;
    assert_eq!(request.uri().to_string(), format!("{base}/chat/completions?api-version=2"));
}

fn personal() -> Request<String> {
    let mut request = post("https://me:mine@a.invalid/v1/chat/completions?key=mine&t=mine", CHAT);
    let names = ["authorization", "x-api-key", "cookie", "openai-organization", "host", "x-tenant"];
    for name in names {
        request.headers_mut().insert(name, "mine".parse().unwrap());
    }
    request.headers_mut().insert("content-type", "application/json".parse().unwrap());
    request
}

#[tokio::test(start_paused = true)]
async fn nothing_that_identifies_the_caller_goes_to_another_host() {
    for base in [ELSEWHERE, "http://a.invalid/v1", "https://a.invalid:8443/v1"] {
        let request = sent(Target::new("a").base_url(base), personal()).await;
        assert_eq!(request.uri().to_string(), format!("{base}/chat/completions"));
        assert_eq!(header_names(&request), ["accept-encoding", "content-length", "content-type"]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_callers_own_host_gets_all_its_headers_and_no_other_targets_key() {
    let sim = Sim::builder().fault(Fault::status(503).model("far")).build();
    let far = Target::new("far").base_url(ELSEWHERE).api_key("theirs");
    let near = Target::new("near").base_url("https://A.invalid:443/v1");
    send(&routes([far, near]).layer(sim.clone()), personal()).await;
    let requests = sim.requests();
    assert!(!format!("{:?}", requests[0]).contains("mine"));
    for (name, value) in personal().headers().iter().filter(|(name, _)| *name != "content-length") {
        assert_eq!(requests[1].headers()[name], value);
    }
}

#[tokio::test(start_paused = true)]
async fn the_layers_below_still_see_whose_call_it_is() {
    let sim = Sim::new();
    let breaker = CircuitBreakerLayer::new().key(|head| format!("{:?}", head.headers["x-tenant"]));
    let client = routes([Target::new("a").base_url(ELSEWHERE)]).layer(breaker.layer(sim.clone()));
    assert!(send(&client, personal()).await.is_ok());
    assert!(!sim.requests()[0].headers().contains_key("x-tenant"));
}

#[tokio::test(start_paused = true)]
async fn another_hosts_cookie_is_not_passed_on() {
    let sim = Sim::builder().fault(Fault::status(400).header("set-cookie", "id=1")).build();
    let client = routes([Target::new("a").base_url(ELSEWHERE).name("spare")]).layer(sim);
    let answer = send(&client, smart()).await;
    assert_eq!(
        (answer.header("set-cookie"), answer.header("x-weir-target")),
        (None, Some("spare"))
    );
}

#[tokio::test(start_paused = true)]
async fn a_described_api_keeps_what_follows_its_version() {
    let sim = Sim::new();
    let rerank = InspectLayer::new().api(Api::new(|head| head.uri.path().ends_with("/rerank")));
    let client = rerank.layer(routes([Target::new("a").base_url(ELSEWHERE)]).layer(sim.clone()));
    send(&client, post("https://a.invalid/api/v2/rerank", r#"{"model":"smart"}"#)).await;
    let request = &sim.requests()[0];
    assert_eq!(request.uri(), "https://other.invalid/v1/rerank");
    assert_eq!(request.body(), r#"{"model":"a"}"#);
}
