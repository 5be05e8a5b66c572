//! The two ways to send a call.

use std::time::Duration;

use bytes::Bytes;
use http::header::RETRY_AFTER;
use http::{Request, Response};
use http_body_util::Full;
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_weir::{
    Body, CacheLayer, CircuitBreakerLayer, RateLimitLayer, SingleFlightLayer, Weir, WeirLayer,
    WhenOpen,
};
use weir_sim::Sim;

use crate::MINUTE;
use crate::load::Load;

const SDK_RETRIES: u32 = 2;

/// The stack for bulk work, in which calls wait for an outage to end.
pub fn weir(load: &Load, provider: Sim) -> Weir<std::io::Error> {
    WeirLayer::new()
        .with_cache(CacheLayer::new(5 * MINUTE))
        .with_single_flight(SingleFlightLayer::new())
        .with_circuit_breaker(CircuitBreakerLayer::new().when_open(WhenOpen::Wait))
        .with_rate_limit(RateLimitLayer::new().tpm(load.quota))
        .layer(provider)
}

/// Retries as the official OpenAI and Anthropic SDKs do by default.
pub fn sdk<S, B>(
    http: S,
) -> impl Service<Request<Full<Bytes>>, Response = Response<B>, Future: Send> + Clone + Send
where
    S: Service<Request<Body>, Response = Response<B>, Future: Send> + Clone + Send,
{
    service_fn(move |request: Request<Full<Bytes>>| {
        let http = http.clone();
        async move {
            let mut retries = 0;
            loop {
                let hint = match http.clone().oneshot(request.clone().map(Body::new)).await {
                    result if retries == SDK_RETRIES => return result,
                    Ok(response) if is_final(&response) => return Ok(response),
                    result => result.ok().and_then(|response| hint(&response)),
                };
                let backoff = Duration::from_millis(500 << retries);
                let jitter = 1.0 - fastrand::f64() / 4.0;
                tokio::time::sleep(hint.unwrap_or(backoff.mul_f64(jitter))).await;
                retries += 1;
            }
        }
    })
}

fn is_final<B>(response: &Response<B>) -> bool {
    !matches!(response.status().as_u16(), 408 | 409 | 429 | 500..)
}

/// The SDKs follow a hint of up to a minute.
fn hint<B>(response: &Response<B>) -> Option<Duration> {
    let seconds = response.headers().get(RETRY_AFTER)?.to_str().ok()?.parse().ok()?;
    Some(Duration::from_secs(seconds)).filter(|&wait| wait <= MINUTE)
}
