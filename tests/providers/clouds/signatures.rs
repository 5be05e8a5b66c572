//! Credentials that change from call to call: AWS's signatures, and Google's tokens.

use http::Request;
use tower_weir::{BatchLayer, RateLimitLayer, RouteLayer, Source, Target};

use super::routes::sent_by;
use super::samples::*;
use crate::support::*;

/// `request` with the headers that an AWS SDK gives the call of this number.
fn signed(mut request: Request<String>, key_id: &str, call: u32) -> Request<String> {
    let authorization = format!(
        "AWS4-HMAC-SHA256 Credential={key_id}/2026010{call}/us-east-1/bedrock/aws4_request, \
         SignedHeaders=accept-encoding;host;x-amz-date, Signature={call:064}"
    );
    let headers = [
        ("authorization", authorization),
        ("accept-encoding", "gzip".into()),
        ("x-amz-date", format!("2026010{call}T000000Z")),
        ("amz-sdk-invocation-id", call.to_string()),
        ("amz-sdk-request", format!("attempt={call}; max=3")),
    ];
    for (name, value) in headers {
        request.headers_mut().insert(name, value.parse().unwrap());
    }
    request
}

fn converse(key_id: &str, call: u32) -> Request<String> {
    signed(ask_bedrock("converse"), key_id, call)
}

#[tokio::test(start_paused = true)]
async fn calls_share_an_answer_only_if_one_key_has_signed_them() {
    let stack = Stack::over([Script::json(200, converse_answer())]);
    stack.send(&converse("AKIAONE", 1)).await;
    assert_eq!(stack.send(&converse("AKIAONE", 2)).await.source, Source::Cache);

    let mut in_a_session = converse("AKIAONE", 3);
    in_a_session.headers_mut().insert("x-amz-security-token", "secret".parse().unwrap());
    let others = [
        converse("AKIATWO", 1),
        converse("AKIAONE/1/r/s/aws4_request, Credential=AKIATWO", 1),
        in_a_session,
    ];
    for other in others {
        assert_eq!(stack.send(&other).await.source, Source::Provider);
    }
}

#[tokio::test(start_paused = true)]
async fn each_key_has_one_lane_whatever_its_signatures() {
    let layers = layers().with_rate_limit(RateLimitLayer::new().per_credential(true));
    let stack = Stack::of(layers, [Script::json(400, "{}")]);
    for (key_id, call) in [("AKIAONE", 1), ("AKIAONE", 2), ("AKIATWO", 3)] {
        stack.send(&converse(key_id, call)).await;
    }
    assert_eq!(stack.layers.snapshot().lanes().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_route_sends_a_signed_call_only_where_it_need_not_change() {
    let request =
        || signed(post(&format!("{BEDROCK}/model/m:0/converse"), CONVERSATION), "AKIA", 1);
    let targets = [Target::new("other"), Target::new("m:0"), Target::new("keyed").api_key("key")];
    let sent = sent_by(RouteLayer::new().route("m:0", targets), request()).await;
    let [same, keyed] = &*sent else { panic!("{} were sent", sent.len()) };
    assert_eq!((same.uri(), same.headers()), (request().uri(), request().headers()));
    assert_eq!(keyed.headers()["authorization"], "Bearer key");
    assert_eq!(keyed.headers()["accept-encoding"], "identity");
}

#[tokio::test(start_paused = true)]
async fn signed_calls_are_not_merged() {
    let embed = |text: &str, call| {
        let body = format!(r#"{{"model":"m","input":"{text}"}}"#);
        signed(post(&format!("{BEDROCK}/openai/v1/embeddings"), &body), "AKIA", call)
    };
    let vector = Script::json(200, r#"{"data":[{"embedding":[0.5]}]}"#);
    let stack = Stack::of(layers().with_batch(BatchLayer::new()), [vector]);
    let requests = [embed("a", 1), embed("b", 2), embed("c", 3)];
    futures_util::future::join_all(requests.iter().map(|request| stack.send(request))).await;
    assert_eq!(stack.attempts(), 3);
    assert_eq!(stack.last_request(), requests[2].body());
}

#[tokio::test(start_paused = true)]
async fn each_project_at_vertex_has_one_lane_whatever_its_tokens() {
    let layers = layers().with_rate_limit(RateLimitLayer::new().per_credential(true));
    let stack = Stack::of(layers, [Script::json(400, "{}")]);
    for (project, token) in [("/p/", "Bearer old"), ("/p/", "Bearer new"), ("/q/", "Bearer new")] {
        let mut request = predict("{}");
        *request.uri_mut() = request.uri().to_string().replace("/p/", project).parse().unwrap();
        request.headers_mut().insert("authorization", token.parse().unwrap());
        stack.send(&request).await;
    }
    assert_eq!(stack.layers.snapshot().lanes().len(), 2);
}
