//! Asking a chat stream for its usage.

use bytes::Bytes;
use http::{Request, Response};
use serde_json::{Value, json};
use tower::Layer;
use tower::layer::layer_fn;
use tower_weir::{Body, CacheLayer, InspectLayer, MeterLayer, Source, Usage, WeirLayer};

use super::provider::*;
use crate::mock::{CONTENT, DONE, Upstream, data, event_stream, paced};
use crate::support::*;

const OPENAI: &str = "https://api.openai.com/v1/chat/completions";

/// Azure opens a stream with an event that has no choices, and no usage either.
const OPENING: &str = "data: {\"choices\":[],\"usage\":null}\n\n";
/// It has shown 20 tokens, and hidden 2,000.
const USAGE: &str =
    "data: {\"choices\":[],\"usage\":{\"prompt_tokens\":8,\"completion_tokens\":2020}}\n\n";

fn stream(has_usage: bool) -> String {
    [OPENING, &CONTENT.repeat(20), if has_usage { USAGE } else { "" }, DONE].concat()
}

fn asks(body: &Bytes) -> bool {
    let body: Value = serde_json::from_slice(body).unwrap();
    body["stream_options"]["include_usage"] == true
}

/// Streams with the usage if it is asked to, in the form that `shape` gives.
fn streaming(provider: &Provider, shape: fn(String) -> Body) -> Upstream {
    provider.serving(move |body| event_stream(shape(stream(asks(body)))))
}

fn in_frames<const LEN: usize>(text: String) -> Body {
    paced(ms(1), text.as_bytes().chunks(LEN).map(|frame| data(frame.to_vec())))
}

fn by_event(text: String) -> Body {
    paced(secs(1), text.split_inclusive("\n\n").map(|event| data(event.to_owned())))
}

fn request(url: &str) -> Request<Body> {
    post(url, chat_with(json!({ "stream": true })))
}

fn budgeted() -> WeirLayer {
    WeirLayer::new().with_budget(budget(1.0, prices()))
}

fn set_to(ask: bool) -> InspectLayer {
    InspectLayer::new().ask_for_usage(ask)
}

async fn is_asked(weir: WeirLayer, request: Request<Body>) -> bool {
    let provider = Provider::default();
    send(&weir.layer(streaming(&provider, Body::from)), request).await;
    asks(provider.last().body())
}

#[tokio::test(start_paused = true)]
async fn hidden_reasoning_is_paid_for_and_the_caller_sees_no_usage_event() {
    let shapes: [fn(String) -> Body; 5] =
        [Body::from, by_event, in_frames::<1>, in_frames::<37>, in_frames::<100_000>];
    let passing = || layer_fn(|inner| inner);
    for shape in shapes {
        for weir in [
            budgeted(),
            budgeted().with_call_layer(passing()).with_attempt_layer(passing()),
            WeirLayer::new().with_meter(MeterLayer::new(prices())).with_inspect(set_to(true)),
        ] {
            let client = weir.layer(streaming(&Provider::default(), shape));
            let answer = send(&client, request(OPENAI)).await;
            assert_eq!((answer.error, &answer.body), (None, &stream(false)));
            let outcome = answer.report().outcome().await;
            assert_eq!(outcome.usage(), Some(Usage::new(8, 2020)));
            assert_eq!(outcome.cost().unwrap().to_string(), "0.016176");
            assert!(weir.budget().is_none_or(|budget| spent(budget) == "0.016176"));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_with_half_an_emoji_is_asked_too() {
    let provider = Provider::default();
    let fields = r#""model":"m","stream":true,"messages":["\ud83d"]}"#;
    let request = post(OPENAI, format!("{{{fields}"));
    send(&budgeted().layer(provider.answering(answer("m", 1))), request).await;
    let expected = format!(r#"{{"stream_options":{{"include_usage":true}},{fields}"#);
    assert_eq!(provider.last().body(), &expected);
}

#[tokio::test(start_paused = true)]
async fn the_other_events_pass_as_they_come() {
    let client = budget(1.0, prices()).layer(streaming(&Provider::default(), by_event));
    let answer = send(&client, request(OPENAI)).await;
    let times = (2..=22).chain([24]).map(secs);
    assert_eq!(answer.frames, Vec::from_iter(times));
}

#[tokio::test(start_paused = true)]
async fn only_the_usage_event_is_removed_however_the_stream_is_written_or_ends() {
    let long = format!(
        "data: {{\"choices\":[{{\"delta\":{{\"content\":\"{}\"}}}}]}}\n\n",
        "a".repeat(50_000)
    );
    let with_choice = USAGE.replace("[]", r#"[{"finish_reason":"stop"}]"#);
    for (before, after) in [
        (CONTENT, "data: [DONE]"),
        (CONTENT, "data: {\"choices\":[{\"del"),
        (CONTENT, ""),
        (&long, DONE),
        (&with_choice, DONE),
    ] {
        for ending in ["\n", "\r\n"] {
            let text = [before, USAGE, after].concat().replace('\n', ending);
            let respond = move |_: &Bytes| {
                let response = Response::builder().header("content-length", text.len());
                let response = response.header("content-type", "text/event-stream");
                response.body(in_frames::<50>(text.clone())).unwrap()
            };
            let client = budget(1.0, prices()).layer(Provider::default().serving(respond));
            let answer = send(&client, request(OPENAI)).await;
            assert!(answer.body == [before, after].concat().replace('\n', ending), "{after}");
            assert_eq!(answer.header("content-length"), None);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_cached_stream_has_no_usage_event_either() {
    let weir = budgeted().with_cache(CacheLayer::new(secs(60)));
    let client = weir.layer(streaming(&Provider::default(), in_frames::<37>));
    send(&client, request(OPENAI)).await;
    let hit = send(&client, request(OPENAI)).await;
    assert_eq!((hit.report().source(), &hit.body), (Source::Cache, &stream(false)));
    assert_eq!(weir.meter().snapshot()[0].saved().to_string(), "0.016176");
}

#[tokio::test(start_paused = true)]
async fn by_default_only_a_budget_asks_and_only_hosts_that_accept_it() {
    let azure =
        |query| format!("https://a.openai.azure.com/openai/deployments/m/chat/completions{query}");
    assert!(is_asked(budgeted(), request(OPENAI)).await);
    assert!(is_asked(budgeted(), request(&azure("?api-version=2024-10-21"))).await);
    assert!(!is_asked(budgeted(), request(&azure("?api-version=2024-02-01"))).await);
    assert!(!is_asked(budgeted(), request(CHAT)).await);
    assert!(!is_asked(WeirLayer::new(), request(OPENAI)).await);
    assert!(!is_asked(budgeted(), post(OPENAI, chat_with(json!({})))).await);

    assert!(!is_asked(budgeted().with_inspect(set_to(false)), request(OPENAI)).await);
    assert!(is_asked(WeirLayer::new().with_inspect(set_to(true)), request(CHAT)).await);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_is_signed_or_has_a_digest_is_never_rewritten() {
    let signature =
        "AWS4-HMAC-SHA256 Credential=K/20260101/r/s/aws4_request, SignedHeaders=host, Signature=0";
    for (name, value) in [("authorization", signature), ("content-digest", "sha-256=:AA==:")] {
        let mut signed = request(CHAT);
        signed.headers_mut().insert(name, value.parse().unwrap());
        assert!(!is_asked(WeirLayer::new().with_inspect(set_to(true)), signed).await, "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_callers_own_options_are_kept_and_so_is_a_usage_that_it_asked_for() {
    let body = |options: &str| {
        format!(
            r#"{{ "model": "m", "stream_options": {options}, "stream": true, "messages": [] }}"#
        )
    };
    for (own, sent, is_shown) in [
        ("null", r#"{"include_usage":true}"#, false),
        (r#"{"include_usage":false,"other":1}"#, r#"{"include_usage":true,"other":1}"#, false),
        (r#"{ "include_usage": true }"#, r#"{ "include_usage": true }"#, true),
    ] {
        let provider = Provider::default();
        let mut request = post(OPENAI, body(own));
        request.headers_mut().insert("content-length", body(own).len().into());
        let answer = send(&budgeted().layer(streaming(&provider, Body::from)), request).await;
        assert_eq!(provider.last().body(), &body(sent));
        assert_eq!(provider.last().headers()["content-length"], body(sent).len().to_string());
        assert_eq!(answer.body, stream(is_shown));
    }
}
