mod fallback;
mod rewriting;
mod stack;

use tower::Layer;
use tower_weir::{RouteLayer, Target};
use weir_sim::{Chat, Fault, Sim};

use crate::support::*;

const ELSEWHERE: &str = "https://other.invalid/v1";

fn routes(targets: impl IntoIterator<Item = Target>) -> RouteLayer {
    RouteLayer::new().route("smart", targets)
}

/// Tries `a`, and then `b`.
fn pair() -> RouteLayer {
    routes(["a", "b"].map(Target::new))
}

fn smart() -> Chat {
    chat().model("smart")
}

/// A provider whose model `a` has this fault.
fn with_a(fault: Fault) -> Sim {
    Sim::builder().fault(fault.model("a")).build()
}

/// The model of each call that reached the simulator.
fn models(sim: &Sim) -> Vec<String> {
    sim.timeline().calls.iter().map(|call| call.model.to_string()).collect()
}

#[tokio::test(start_paused = true)]
async fn the_first_target_answers_and_the_response_says_so() {
    let sim = Sim::new();
    let answer = send(&pair().layer(sim.clone()), smart()).await;
    assert_eq!((answer.status, answer.header("x-weir-target")), (200, Some("a")));
    assert_eq!(answer.report().target().as_deref(), Some("a"));
    assert_eq!(models(&sim), ["a"]);
}

#[tokio::test(start_paused = true)]
async fn short_calls_go_to_the_cheap_tier() {
    let sim = Sim::new();
    let tiers = routes([Target::new("small").max_input_tokens(100), Target::new("large")]);
    let calls = [20, 2000].map(|input| Chat::sized(input, 1).model("smart"));
    send_all(&tiers.layer(sim.clone()), calls).await;
    assert_eq!(models(&sim), ["small", "large"]);
}

#[tokio::test(start_paused = true)]
async fn a_closure_picks_the_calls_that_a_target_takes() {
    let sim = Sim::new();
    let premium = Target::new("a").when(|head, _| head.headers.contains_key("x-premium"));
    let client = routes([premium, Target::new("b")]).layer(sim.clone());
    send_all(&client, [smart(), smart().header("x-premium", "1")]).await;
    assert_eq!(models(&sim), ["b", "a"]);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_no_route_or_target_takes_passes_through() {
    let sim = Sim::new();
    let client = routes([Target::new("a").when(|_, _| false)]).layer(sim.clone());
    let answers = send_all(&client, [chat().model("other"), smart()]).await;
    assert_eq!(models(&sim), ["other", "smart"]);
    assert!(answers.iter().all(|answer| answer.header("x-weir-target").is_none()));
}

#[tokio::test(start_paused = true)]
async fn a_pattern_routes_every_model_that_begins_like_it() {
    let sim = Sim::new();
    let client = RouteLayer::new().route("old-*", [Target::new("new")]).layer(sim.clone());
    send_all(&client, ["old-1", "older"].map(|model| chat().model(model))).await;
    assert_eq!(models(&sim), ["new", "older"]);
}

#[test]
fn a_missing_key_variable_is_an_error_that_shows_no_secret() {
    let error = |name| Target::new("a").api_key_env(name).unwrap_err().to_string();
    assert!(error("WEIR_UNSET_KEY").contains("WEIR_UNSET_KEY"));
    assert!(!error("sk-pasted-by-mistake").contains("pasted"));
}

#[test]
fn debug_output_shows_no_secret() {
    let target = Target::new("a").base_url("https://other.invalid/s3cret?key=s3cret");
    let shown = format!("{:?}", routes([target.api_key("s3cret")]));
    assert!(shown.contains("other.invalid") && !shown.contains("s3cret"), "{shown}");
}

#[test]
fn a_senseless_base_url_is_refused() {
    let urls =
        ["", "other.invalid", "/v1", "ftp://a.invalid", "https://u:p@a.invalid", "http://a:x"];
    for url in urls {
        assert!(std::panic::catch_unwind(|| Target::new("a").base_url(url)).is_err(), "{url}");
    }
}
