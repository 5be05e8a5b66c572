//! The two ways to send a call.

use std::time::Duration;

use bytes::Bytes;
use http::header::RETRY_AFTER;
use http::{Request, Response};
use http_body_util::Full;
use tower::{Service, ServiceExt, service_fn};
use tower_weir::{
    Body, CacheLayer, CircuitBreakerLayer, JitterRetryLayer, Quota, RateLimitLayer,
    SingleFlightLayer, WeirLayer, WhenOpen,
};

use crate::load::Load;
use crate::{MINUTE, compressed};

const SDK_RETRIES: u32 = 2;

/// The stack for bulk work. The times of the retries and the breaker are the defaults, compressed.
pub fn weir(load: &Load) -> WeirLayer {
    let secs = |secs| compressed(Duration::from_secs(secs));
    let breaker = CircuitBreakerLayer::new().window(secs(60)).open_for(secs(30));
    WeirLayer::new()
        .with_cache(CacheLayer::new(secs(300)))
        .with_single_flight(SingleFlightLayer::new())
        .with_retry(JitterRetryLayer::new().base_delay(secs(1)).max_delay(secs(60)))
        .with_circuit_breaker(breaker.when_open(WhenOpen::Wait))
        .with_rate_limit(RateLimitLayer::new().quota(Quota::tokens(load.quota, secs(60))))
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
                tokio::time::sleep(hint.unwrap_or(compressed(backoff.mul_f64(jitter)))).await;
                retries += 1;
            }
        }
    })
}

fn is_final<B>(response: &Response<B>) -> bool {
    !matches!(response.status().as_u16(), 408 | 409 | 429 | 500..)
}

/// The simulator's hints are in compressed time already.
fn hint<B>(response: &Response<B>) -> Option<Duration> {
    let seconds = response.headers().get(RETRY_AFTER)?.to_str().ok()?.parse().ok()?;
    Some(Duration::from_secs(seconds)).filter(|&wait| wait <= compressed(MINUTE))
}
