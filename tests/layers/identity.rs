//! What makes two calls the same, for the cache and for single flight alike.

use http::{HeaderName, Request};
use serde_json::json;
use tower::Layer;
use tower_weir::{Body, CacheLayer, InspectLayer, Priority, Scope, SingleFlightLayer};
use weir_sim::{Chat, Fault, Sim};

use crate::mock::*;
use crate::support::*;

fn plain(chat: Chat) -> Request<Body> {
    chat.request().map(Body::new)
}

fn at(path: &str) -> Request<Body> {
    let mut request = plain(chat());
    *request.uri_mut() = format!("http://sim.invalid{path}").parse().unwrap();
    request
}

fn with_body(body: impl Into<Body>) -> Request<Body> {
    chat().request().map(|_| body.into())
}

/// Whether the two requests share an answer. Both layers must agree.
async fn share(inspect: InspectLayer, pair: impl Fn() -> [Request<Body>; 2]) -> bool {
    let sim = Sim::builder().fault(Fault::slow(ms(1))).build();
    let flights = (&inspect, SingleFlightLayer::new()).layer(sim.clone());
    let together = send_all(&flights, pair()).await;
    let cache = (&inspect, CacheLayer::new(secs(300))).layer(sim);
    let [first, second] = pair();
    let in_turn = [send(&cache, first).await, send(&cache, second).await];
    let is_shared = |answers: &[Answer]| answers[0].number() == answers[1].number();
    assert_eq!(is_shared(&together), is_shared(&in_turn));
    is_shared(&in_turn)
}

async fn is_same_as_chat(request: impl Fn() -> Request<Body>) -> bool {
    share(InspectLayer::new(), || [plain(chat()), request()]).await
}

#[tokio::test(start_paused = true)]
async fn tenants_never_share_an_answer() {
    let client = CacheLayer::new(secs(300)).layer(Sim::new());
    for (key, number) in [("Bearer a", 1), ("Bearer b", 2), ("Bearer a", 1)] {
        assert_eq!(send(&client, chat().header("authorization", key)).await.number(), number);
    }
}

#[tokio::test(start_paused = true)]
async fn all_that_could_change_the_answer_or_the_caller_keeps_calls_apart() {
    for name in ["authorization", "x-api-key", "openai-project", "cookie", "x-unheard-of"] {
        assert!(!is_same_as_chat(|| plain(chat().header(name, "other"))).await, "{name}");
    }
    assert!(!is_same_as_chat(|| plain(Chat::new("hello"))).await);
    assert!(!is_same_as_chat(|| plain(chat().to("https://sim.invalid"))).await);
    assert!(!is_same_as_chat(|| plain(chat().to("http://sim.invalid:81"))).await);
    assert!(!is_same_as_chat(|| at("/v2/chat/completions")).await);
    assert!(!is_same_as_chat(|| at("/v1/chat/completions?key=other")).await);
    assert!(!is_same_as_chat(|| plain(chat()).with(Scope::new("team"))).await);
    assert!(!is_same_as_chat(|| with_body([&chat().body(), &b" "[..]].concat())).await);
}

#[tokio::test(start_paused = true)]
async fn noise_and_framing_do_not() {
    for name in ["user-agent", "x-request-id", "traceparent", "x-stainless-retry-count"] {
        assert!(is_same_as_chat(|| plain(chat().header(name, "1"))).await, "{name}");
    }
    assert!(is_same_as_chat(|| plain(chat()).with(Priority::MAX)).await);

    let (one, other) =
        (chat().header("a", "1").header("b", "2"), chat().header("b", "2").header("a", "1"));
    assert!(share(InspectLayer::new(), || [plain(one.clone()), plain(other.clone())]).await);

    let body = chat().body();
    let pieces = || [data(body.slice(..9)), data(body.slice(9..))];
    assert!(is_same_as_chat(|| with_body(paced(ms(1), pieces()))).await);
}

#[tokio::test(start_paused = true)]
async fn users_can_add_to_the_noise() {
    let inspect = InspectLayer::new().ignore_header(HeaderName::from_static("x-job"));
    assert!(share(inspect, || ["1", "2"].map(|job| plain(chat().header("x-job", job)))).await);
}

#[tokio::test(start_paused = true)]
async fn one_field_cannot_pass_for_another() {
    let pair = || [chat().header("x-a", "bc"), chat().header("x-ab", "c")].map(plain);
    assert!(!share(InspectLayer::new(), pair).await);

    let (cache, sim) = (CacheLayer::new(secs(300)), Sim::new());
    for (outer, own, number) in [("a", "bc", 1), ("ab", "c", 2), ("bc", "a", 3), ("a", "bc", 1)] {
        let client = (InspectLayer::new().scope(Scope::new(outer)), &cache).layer(sim.clone());
        assert_eq!(send(&client, chat().with(Scope::new(own))).await.number(), number);
    }
}

#[tokio::test(start_paused = true)]
async fn calls_with_side_effects_or_that_are_not_understood_have_no_identity() {
    let requests: [fn() -> Request<Body>; 4] =
        [stateful, || at("/v1/batches"), || with_body("{\"model\":"), || upload("file".into())];
    for request in requests {
        assert!(!share(InspectLayer::new(), || [request(), request()]).await);
    }
    let small = InspectLayer::new().max_body_bytes(10);
    assert!(!share(small, || [plain(chat()), plain(chat())]).await);
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_depends_on_the_moment_is_not_kept() {
    let client = CacheLayer::new(secs(300)).layer(Sim::new());
    let search = chat().field("web_search_options", json!({}));
    assert_eq!(
        [send(&client, &search).await.number(), send(&client, search).await.number()],
        [1, 2]
    );
}
