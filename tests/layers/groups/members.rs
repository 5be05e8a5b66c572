//! A provider with one account for each key, and routes to those.

use std::io;

use http::Request;
use tower::{Layer, ServiceExt, service_fn};
use tower_weir::{Body, Limits, RouteLayer, Target, WeirLayer};
use weir_sim::{Chat, MODEL, Sim};

use crate::mock::Upstream;
use crate::support::*;

const NAMES: [&str; 4] = ["a", "b", "c", "d"];

/// The member whose key leads to the account at `index`.
pub fn member(index: usize) -> Target {
    lone(index).group("main")
}

/// The same target in no group.
pub fn lone(index: usize) -> Target {
    Target::new(MODEL).name(NAMES[index]).api_key(index.to_string())
}

pub fn with_rpm(index: usize, rpm: u64) -> Target {
    member(index).limit(Limits::new().rpm(rpm))
}

pub fn routes(targets: impl IntoIterator<Item = Target>) -> RouteLayer {
    RouteLayer::new().route("smart", targets)
}

pub fn weir(targets: impl IntoIterator<Item = Target>) -> WeirLayer {
    WeirLayer::new().with_route(routes(targets))
}

/// The whole stack, over a group with a member for each account.
pub fn group_over(sims: &[Sim]) -> Client {
    weir((0..sims.len()).map(member)).layer(provider(sims))
}

pub fn smart() -> Chat {
    chat().model("smart")
}

/// The index of the account whose key a request has.
pub fn account_of<B>(request: &Request<B>) -> usize {
    let headers = request.headers();
    let key = headers.get("authorization").or(headers.get("x-api-key")).expect("a key");
    key.to_str().unwrap().trim_start_matches("Bearer ").parse().expect("a member's key")
}

pub fn provider(sims: &[Sim]) -> Upstream {
    let sims = sims.to_vec();
    Upstream::new(service_fn(move |request: Request<Body>| {
        let response = sims[account_of(&request)].clone().oneshot(request);
        async { Ok::<_, io::Error>(response.await?.map(Body::new)) }
    }))
}

pub fn sims<const N: usize>() -> [Sim; N] {
    [(); N].map(|()| Sim::new())
}

pub fn calls_to<const N: usize>(sims: &[Sim; N]) -> [u64; N] {
    sims.each_ref().map(|sim| sim.stats().calls)
}

pub fn target_of(answer: &Answer) -> &str {
    answer.header("x-weir-target").unwrap_or_default()
}

/// Makes one call each second. Returns how many failed.
pub async fn steadily(client: &Client, calls: u64) -> usize {
    let calls = (0..calls).map(|second| after(secs(second), send(client, smart())));
    let answers = futures_util::future::join_all(calls).await;
    answers.iter().filter(|answer| !answer.is_ok()).count()
}
