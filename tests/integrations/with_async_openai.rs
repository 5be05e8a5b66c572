//! async-openai's typed client on top of the layers.

use async_openai::Client;
use async_openai::config::OpenAIConfig;
use async_openai::error::OpenAIError;
use async_openai::types::chat::CreateChatCompletionRequest;
use futures_util::TryStreamExt;
use weir_sim::{Chat, Fault, Server};

use crate::support::{SHARING, instant, json, plain_reqwest, soon, start, weir};

fn openai(server: &Server, config: &str) -> Client<OpenAIConfig> {
    let http = tower_weir_reqwest::Client::new(plain_reqwest(), weir(config));
    let config = OpenAIConfig::new().with_api_base(server.url()).with_api_key("key");
    Client::with_config(config).with_http_service(http)
}

fn request() -> CreateChatCompletionRequest {
    serde_json::from_value(json(Chat::new("Hi"))).unwrap()
}

async fn streamed(openai: &Client<OpenAIConfig>) -> Result<String, OpenAIError> {
    let chunks: Vec<_> = soon(openai.chat().create_stream(request()).await?.try_collect()).await?;
    let choices = chunks.into_iter().flat_map(|chunk| chunk.choices);
    Ok(choices.filter_map(|choice| choice.delta.content).collect())
}

#[tokio::test]
async fn a_plain_call_is_retried_and_then_cached() {
    let (sim, server) = start(instant().fault(Fault::status(503).calls(1..=1))).await;
    let openai = openai(&server, SHARING);
    let first = openai.chat().create(request()).await.unwrap();
    assert_eq!(first, openai.chat().create(request()).await.unwrap());
    assert_eq!(first.usage.unwrap().completion_tokens, 10);
    assert_eq!(sim.stats().calls, 2);
}

/// async-openai hangs up at `[DONE]`, before the body's end.
#[tokio::test]
async fn a_stream_is_retried_and_then_cached() {
    let (sim, server) = start(instant().fault(Fault::error_event_after(0).calls(1..=1))).await;
    let openai = openai(&server, SHARING);
    let first = streamed(&openai).await.unwrap();
    assert_eq!(weir_sim::count_tokens(&first), 10);
    assert_eq!(first, streamed(&openai).await.unwrap());
    assert_eq!(sim.stats().calls, 2);
}

#[tokio::test]
async fn a_stream_that_is_cut_short_is_an_error() {
    let (_sim, server) = start(instant().fault(Fault::close_after(3))).await;
    streamed(&openai(&server, "")).await.unwrap_err();
}

#[tokio::test]
async fn its_own_retries_are_off() {
    for status in [429, 500] {
        let (sim, server) = start(instant().fault(Fault::status(status))).await;
        soon(openai(&server, "retry.attempts = 1").chat().create(request())).await.unwrap_err();
        assert_eq!(sim.stats().calls, 1);
    }
}

#[tokio::test]
async fn a_local_refusal_is_an_api_error() {
    let (sim, server) = start(instant()).await;
    let openai = openai(&server, "limit = { rpd = 1, max_wait = '1ms' }");
    openai.chat().create(request()).await.unwrap();
    let error = openai.chat().create(request()).await.unwrap_err();
    assert!(matches!(error, OpenAIError::ApiError(_)), "{error:?}");
    assert_eq!(sim.stats().calls, 1);
}
