//! Anthropic's own SDK.

use std::time::Duration;

use anthropic::Client;
use anthropic::types::messages::{MessageCreateParams, MessageParam};
use tower_weir::{Deadline, RouteLayer, Target, WeirLayer};
use tower_weir_anthropic::WeirMiddleware;
use weir_sim::{Fault, Server};

use crate::support::*;

fn client(server: &Server, key: &str, weir: &WeirLayer) -> Client {
    let builder = Client::builder().no_proxy().base_url(server.url()).api_key(key);
    builder.middleware(WeirMiddleware::new(weir.clone())).max_retries(0).build().unwrap()
}

fn params() -> MessageCreateParams {
    MessageCreateParams::new("claude", [MessageParam::user("Why?")], 500)
}

async fn pieces(client: &Client) -> anthropic::Result<Vec<String>> {
    let mut stream = client.messages().create_stream(params()).accumulate().await?;
    let mut pieces = Vec::new();
    while let Some(event) = stream.try_next().await? {
        pieces.extend(event.text_delta().map(String::from));
    }
    Ok(pieces)
}

#[tokio::test]
async fn a_stream_is_retried_waits_for_quota_and_is_metered() {
    let (sim, server) = simulator(1).await;
    let weir = allowing(1);
    let client = client(&server, "key", &weir);
    let release = release_when_queued(&weir, async || assert_eq!(sim.stats().calls, 1));
    let (pieces, ()) = soon(async { tokio::join!(pieces(&client), release) }).await;

    let pieces = pieces.unwrap();
    assert!(pieces.len() > 1);
    assert_eq!((pieces.concat(), sim.stats().calls), (TEXT.into(), 2));
    assert_eq!(metered(&weir), [sim.stats().reported.input, sim.stats().reported.output]);
}

#[tokio::test]
async fn an_answer_is_cached_for_its_own_key_alone() {
    let (sim, server) = simulator(0).await;
    let weir = caching();
    for (key, calls) in [("one", 1), ("one", 1), ("two", 2)] {
        assert_eq!(soon(pieces(&client(&server, key, &weir))).await.unwrap().concat(), TEXT);
        assert_eq!(sim.stats().calls, calls);
    }
}

#[tokio::test]
async fn a_stream_that_is_cut_short_is_an_error() {
    let (sim, server) = simulator(0).await;
    sim.inject(Fault::close_after(3));
    soon(pieces(&client(&server, "key", &weir()))).await.unwrap_err();
}

#[tokio::test]
async fn a_calls_deadline_reaches_the_layers_and_their_refusal_is_an_api_error() {
    let (sim, server) = simulator(0).await;
    let client = client(&server, "key", &allowing(1));
    soon(pieces(&client)).await.unwrap();
    let call =
        client.messages().create(params()).extension(Deadline::after(Duration::from_secs(30)));
    let error = soon(call.into_future()).await.unwrap_err();
    assert!(error.to_string().contains("tower-weir: "), "{error}");
    assert_eq!(sim.stats().calls, 1);
}

#[tokio::test]
async fn another_host_is_not_sent_the_callers_key() {
    let (_, server) = simulator(0).await;
    let (other, elsewhere) = simulator(0).await;
    let target = Target::new("claude").base_url(elsewhere.url()).api_key("the target's");
    let weir = weir().with_route(RouteLayer::new().route("claude", [target]));
    soon(pieces(&client(&server, "secret", &weir))).await.unwrap();
    let requests = other.requests();
    let values: Vec<_> =
        requests[0].headers().values().map(|value| value.to_str().unwrap()).collect();
    assert!(values.iter().any(|value| value.contains("the target's")));
    assert!(!values.iter().any(|value| value.contains("secret")));
}
