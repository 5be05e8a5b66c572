//! Requests that a strict parser cannot read, and calls to other APIs.

use bytes::Bytes;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderValue, Request, Response};
use http_body_util::BodyExt;
use serde_json::json;
use tower::Layer;
use tower_weir::{
    Body, InspectLayer, Price, Prices, RefusalKind, RouteLayer, Target, Tokens, WeirLayer,
};

use super::provider::*;
use crate::mock::{data, paced};
use crate::support::*;

/// Each of these answers costs 1.
const INPUT: u64 = 500_000;

/// Bodies for this model that providers accept, with a cap whose price is about 1.
fn odd_bodies(model: &str) -> Vec<Vec<u8>> {
    let deep = format!("{}{}", "[".repeat(200), "]".repeat(200));
    let oddities: [&[u8]; 6] =
        [br#""\ud83d""#, br#"{"\ud83d":1}"#, b"-Infinity", b"NaN", deep.as_bytes(), b"\"\xff\""];
    let end = format!(r#"]}}],"max_tokens":125000,"model":"{model}"}}"#);
    oddities.map(|it| [br#"{"messages":[{"content":["#, it, end.as_bytes()].concat()).into()
}

/// We carry no codecs, so to us any compressed body is like this one.
fn gzipped(url: &str) -> Request<Body> {
    let mut request = post(url, &b"\x1f\x8b\x08\0\0\0\0\0"[..]);
    request.headers_mut().insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
    request
}

fn too_large(url: &str) -> Request<Body> {
    post(url, chat_with(json!({ "user": "x".repeat(2000) })))
}

fn stack(limit: f64, prices: Prices) -> WeirLayer {
    let inspect = InspectLayer::new().max_body_bytes(1000);
    WeirLayer::new().with_inspect(inspect).with_budget(budget(limit, prices))
}

/// How many of twenty calls a budget with room for three lets go, in turn and at once.
async fn sent_of_twenty(request: impl Fn() -> Request<Body>) -> [usize; 2] {
    let (in_turn, at_once) = (Provider::default(), Provider::default());
    let client =
        |to: &Provider| stack(3.0, prices()).layer(to.answering(answer("m-20260101", INPUT)));
    let patient = client(&in_turn);
    for _ in 0..20 {
        send(&patient, request()).await;
    }
    send_all(&client(&at_once), (0..20).map(|_| request())).await;
    [in_turn.calls(), at_once.calls()]
}

#[tokio::test(start_paused = true)]
async fn a_body_that_cannot_be_read_gets_round_no_budget() {
    for body in odd_bodies("m") {
        let name = String::from_utf8_lossy(&body).into_owned();
        assert_eq!(sent_of_twenty(|| post(CHAT, body.clone())).await, [3, 3], "{name}");
    }
    assert_eq!(sent_of_twenty(|| gzipped(CHAT)).await, [3, 3]);
    assert_eq!(sent_of_twenty(|| too_large(CHAT)).await, [3, 3]);
    let streamed = || too_large(CHAT).map(|body| Body::new(body.boxed_unsync()));
    assert_eq!(sent_of_twenty(streamed).await, [3, 3]);
    assert_eq!(sent_of_twenty(|| post(CHAT, "{'model': 'm', 'messages': [],}")).await, [3, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_body_that_cannot_be_read_follows_its_route_with_its_bytes_kept() {
    let provider = Provider::default();
    let routes = RouteLayer::new().route("smart", [Target::new("m")]);
    let client =
        stack(100.0, prices()).with_route(routes).layer(provider.answering(answer("m", INPUT)));
    let bodies = odd_bodies("smart").into_iter().zip(odd_bodies("m"));
    for (body, routed) in bodies.filter(|(body, _)| str::from_utf8(body).is_ok()) {
        let outcome = send(&client, post(CHAT, body)).await.report().outcome().await;
        assert_eq!(provider.last().body(), &routed);
        assert_eq!(outcome.cost().unwrap().to_string(), "1");
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_that_cannot_be_seen_follows_the_route_of_the_model_in_its_path() {
    let url = |model| format!("https://example.com/openai/deployments/{model}/chat/completions");
    let provider = Provider::default();
    let routes = RouteLayer::new().route("smart", [Target::new("m")]);
    let client =
        stack(100.0, prices()).with_route(routes).layer(provider.answering(answer("m", INPUT)));
    assert_eq!(send(&client, gzipped(&url("smart"))).await.status, 200);
    assert_eq!(provider.last().uri().to_string(), url("m"));
    assert_eq!(provider.last().body(), &gzipped(CHAT).into_body().bytes().await.unwrap());
}

#[tokio::test(start_paused = true)]
async fn a_body_in_memory_that_is_too_large_to_scan_follows_its_route() {
    let provider = Provider::default();
    let routes = RouteLayer::new().route("m", [Target::new("other")]);
    let weir = stack(100.0, Prices::new().model("other", Price::new(4.0, 0.0))).with_route(routes);
    send(&weir.layer(provider.answering(answer("", INPUT))), too_large(CHAT)).await;
    let routed = chat_with(json!({ "model": "other", "user": "x".repeat(2000) }));
    assert_eq!(provider.last().body(), &routed);
    assert_eq!(spent(weir.budget().unwrap()), "2");
}

#[tokio::test(start_paused = true)]
async fn an_unreadable_call_to_a_model_with_no_price_pays_the_dearest_and_shows_as_unpriced() {
    let weir = stack(100.0, prices().model("dear", Price::new(10.0, 30.0)));
    send(&weir.layer(Provider::default().answering(answer("new", INPUT))), gzipped(CHAT)).await;
    assert_eq!(spent(weir.budget().unwrap()), "5");
    let totals = &weir.meter().snapshot()[0];
    assert_eq!((totals.name(), totals.unpriced_attempts()), ("new", 1));
}

#[tokio::test(start_paused = true)]
async fn an_absurd_usage_in_the_answer_to_an_unreadable_call_spends_no_budget() {
    let weir = stack(100.0, prices());
    let client = weir.layer(Provider::default().answering(answer("m", 4_000_000_000)));
    for _ in 0..2 {
        assert!(send(&client, gzipped(CHAT)).await.is_ok());
    }
    assert!(weir.budget().unwrap().snapshot()[0].spent().as_f64() < 0.001);
}

fn form(url: &str, model: &str) -> Request<Body> {
    let file =
        "--x\r\nContent-Disposition: form-data; name=\"file\"; filename=\"a\"\r\n\r\nRIFF\r\n";
    let field =
        format!("--x\r\nContent-Disposition: form-data; name=\"model\"\r\n\r\n{model}\r\n--x--");
    let request = Request::post(url).header(CONTENT_TYPE, "multipart/form-data; boundary=x");
    request.body(paced(ms(1), [data(file), data(Bytes::from(field))])).unwrap()
}

#[tokio::test(start_paused = true)]
async fn images_audio_and_other_calls_pay_by_the_usage_that_they_report() {
    let prices = Prices::new()
        .model("draw", Price::new(5.0, 40.0).image_input(10.0))
        .model("hear", Price::new(2.5, 10.0).audio_input(6.0))
        .model("time", Price::new(0.0, 0.0).per_audio_second(0.0001))
        .model("rank", Price::new(0.05, 0.0));
    let url = |path| format!("https://example.com/v1/{path}");
    let image = json!({
        "input_tokens": 300, "output_tokens": 4000, "input_tokens_details": { "image_tokens": 200 },
    });
    let speech = json!({
        "input_tokens": 1100, "output_tokens": 100, "input_token_details": { "audio_tokens": 1000 },
    });
    let seconds = json!({ "type": "duration", "seconds": 90 });
    for (request, usage, cost) in [
        (post(&url("images/generations"), r#"{"model":"draw"}"#), image.clone(), "0.1625"),
        (form(&url("images/edits"), "draw"), image, "0.1625"),
        (form(&url("audio/transcriptions"), "hear"), speech, "0.00725"),
        (form(&url("audio/transcriptions"), "time"), seconds, "0.009"),
        (post(&url("rank"), r#"{"model":"rank"}"#), json!({ "total_tokens": 1000 }), "0.00005"),
    ] {
        // The usage follows a picture that is too large to keep.
        let answer = json!({ "data": [{ "b64_json": "A".repeat(400_000) }], "usage": usage });
        let weir = stack(100.0, prices.clone());
        let sent = send(&weir.layer(Provider::default().answering(answer)), request).await;
        assert_eq!(sent.report().outcome().await.cost().unwrap().to_string(), cost, "{usage}");
        assert_eq!(spent(weir.budget().unwrap()), cost, "{usage}");
    }
}

#[tokio::test(start_paused = true)]
async fn what_cannot_be_priced_is_counted_and_a_setting_refuses_it() {
    let speech = || post("https://example.com/v1/audio/speech", r#"{"model":"say","input":"Hi"}"#);
    let batch = || post("https://example.com/v1/batches", r#"{"input_file_id":"file_1"}"#);
    let provider = || Provider::default().answering(json!({}));

    let weir = stack(1.0, prices());
    let answers = send_all(&weir.layer(provider()), [speech(), batch()]).await;
    assert!(answers.iter().all(Answer::is_ok));
    let totals = weir.meter().snapshot();
    let unpriced = Vec::from_iter(totals.iter().map(|it| (it.name(), it.unpriced_attempts())));
    assert_eq!(unpriced, [("", 1), ("say", 1)]);

    let strict = budget(1.0, prices()).refuse_uncounted(true).layer(provider());
    for request in [speech(), batch(), gzipped(CHAT)] {
        assert_eq!(send(&strict, request).await.refusal(), Some(RefusalKind::Unpriced));
    }
    assert!(send(&strict, post("https://example.com/v1/batches/1/cancel", "")).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_call_to_another_api_that_reports_no_usage_pays_for_its_stated_size() {
    let budget = budget(10.0, prices());
    let request = post("https://example.com/v1/audio/speech", r#"{"model":"m"}"#);
    let client = budget.layer(Provider::default().answering(json!({})));
    send(&client, request.with(Tokens::new(INPUT, 0))).await;
    assert_eq!(spent(&budget), "1");
}

#[tokio::test(start_paused = true)]
async fn an_unreadable_call_pays_by_its_length_if_its_answer_has_no_usage() {
    let spent_after = async |status: u16, body: &'static str| {
        let budget = budget(100.0, Prices::new().model("*", Price::new(1000.0, 0.0)));
        let respond = move |_: &Bytes| {
            let response =
                Response::builder().status(status).header(CONTENT_TYPE, "application/json");
            response.body(Body::from(body)).unwrap()
        };
        let request = gzipped(CHAT).map(|_| Body::from(vec![0x1f; 4000]));
        send(&budget.layer(Provider::default().serving(respond)), request).await;
        spent(&budget)
    };
    assert_eq!(spent_after(200, r#"{"choices":[{"finish_reason":"stop"}]}"#).await, "1");
    assert_eq!(spent_after(400, r#"{"error":{"message":"No."}}"#).await, "0");
}

#[tokio::test(start_paused = true)]
async fn allow_unpriced_also_lets_an_unreadable_call_go_free() {
    let budget = budget(100.0, prices()).allow_unpriced(true);
    let client = budget.layer(Provider::default().answering(answer("new", INPUT)));
    assert!(send(&client, gzipped(CHAT)).await.is_ok());
    assert_eq!(spent(&budget), "0");
}

#[tokio::test(start_paused = true)]
async fn a_reported_input_is_paid_for_although_the_output_has_to_be_estimated() {
    let budget = budget(100.0, Prices::new().model("m", Price::new(2.0, 0.0)));
    let mut answer = answer("m", INPUT);
    answer["usage"] = json!({ "prompt_tokens": INPUT });
    send(&budget.layer(Provider::default().answering(answer)), post(CHAT, chat_with(json!({}))))
        .await;
    assert_eq!(spent(&budget), "1");
}
