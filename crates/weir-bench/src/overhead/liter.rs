//! liter-llm's cache, single flight, circuit breaker and limiter of requests and tokens.
//!
//! Its layers take typed requests and give typed answers, so no JSON is read here, which it would
//! have to do with a real provider. Its retries are part of its client, and are left out too.

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use liter_llm::tower::{
    CacheConfig, CacheLayer, CircuitLayer, ExponentialBackoffCircuit, InMemorySingleflight,
    LlmRequest, LlmResponse, ModelRateLimitLayer, RateLimitConfig, SingleflightLayer,
};
use liter_llm::types::{ChatCompletionRequest, ChatCompletionResponse};
use tower::ServiceBuilder;

use super::drive::Client;
use crate::sample::{self, MODEL, PROJECT};
use crate::stack::{AMPLE, ENTRIES, TTL};

pub fn client() -> anyhow::Result<impl Client> {
    let call: ChatCompletionRequest =
        serde_json::from_slice(sample::chat(MODEL, 1 << 10, false).body())?;
    let answer: ChatCompletionResponse = serde_json::from_slice(sample::answer().body())?;
    // It has no headers, so the call's number goes where its keys take note of it.
    let typed = move |request: Request<Bytes>| {
        let number = request.headers()[PROJECT].to_str().expect("a number is text");
        LlmRequest::Chat(call.clone()).with_tenant_id(number)
    };
    let cache = CacheConfig { max_entries: ENTRIES as usize, ttl: TTL, ..CacheConfig::default() };
    let circuit = ExponentialBackoffCircuit::new(5, Duration::from_secs(30));
    let limits = RateLimitConfig {
        rpm: Some(AMPLE),
        tpm: Some(u64::from(AMPLE) * 1000),
        window: Duration::from_secs(60),
    };
    Ok(ServiceBuilder::new()
        .map_request(typed)
        .map_response(|answer| {
            std::hint::black_box(answer);
            Response::new(String::new())
        })
        .layer(CacheLayer::new(cache))
        .layer(SingleflightLayer::new(Arc::new(InMemorySingleflight::new())))
        .layer(CircuitLayer::new(Arc::new(circuit), "openai"))
        .layer(ModelRateLimitLayer::new(limits))
        .service_fn(move |_: LlmRequest| ready(Ok(LlmResponse::Chat(answer.clone())))))
}
