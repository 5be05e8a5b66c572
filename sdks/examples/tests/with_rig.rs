//! rig, over `WeirMiddleware`.

use futures_util::TryStreamExt;
use rig_core::completion::CompletionRequest;
use rig_core::providers::openai::{OpenAI, OpenAIConfig};
use rig_core::streaming::{Item, StreamEvent};
use rig_reqwest::ReqwestMiddlewareClient;
use tower_weir::WeirLayer;
use tower_weir_reqwest::WeirMiddleware;
use weir_sim::Server;

use crate::support::*;

fn client(server: &Server, weir: &WeirLayer) -> OpenAI {
    let reqwest = reqwest::Client::builder().no_proxy().build().unwrap();
    let http =
        reqwest_middleware::ClientBuilder::new(reqwest).with(WeirMiddleware::new(weir.clone()));
    let config = OpenAIConfig::new("none").with_base_url(format!("{}/v1", server.url()));
    config.connect(ReqwestMiddlewareClient::from(http.build()))
}

async fn pieces(openai: &OpenAI) -> Vec<String> {
    let mut stream = openai.chat("sim").stream(CompletionRequest::new("Why?")).unwrap();
    let mut pieces = Vec::new();
    while let Some(item) = stream.try_next().await.unwrap() {
        if let Item::Event(StreamEvent::Text { text, .. }) = item {
            pieces.push(text);
        }
    }
    pieces
}

#[tokio::test]
async fn a_stream_is_retried_waits_for_quota_and_is_metered() {
    let (sim, server) = simulator(1).await;
    let weir = allowing(1);
    let openai = client(&server, &weir);
    let release = release_when_queued(&weir, async || assert_eq!(sim.stats().calls, 1));
    let (pieces, ()) = soon(async { tokio::join!(pieces(&openai), release) }).await;

    assert!(pieces.len() > 1);
    assert_eq!((pieces.concat(), sim.stats().calls), (TEXT.into(), 2));
    assert_eq!(metered(&weir), [sim.stats().reported.input, sim.stats().reported.output]);
}

#[tokio::test]
async fn a_plain_call_is_cached() {
    let (sim, server) = simulator(0).await;
    let model = client(&server, &caching()).chat("sim");
    for _ in 0..2 {
        assert_eq!(soon(model.call(CompletionRequest::new("Why?"))).await.unwrap().text(), TEXT);
    }
    assert_eq!(sim.stats().calls, 1);
}
