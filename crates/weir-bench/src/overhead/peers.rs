//! The stacks that a user would assemble from other crates.
//!
//! They are given every fair advantage. The key is computed once, bodies are plain `Bytes`, an
//! answer is shared and not copied among the layers, and no token is counted.

use std::convert::Infallible;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::USER_AGENT;
use http::{Request, Response};
use tower::retry::Policy;
use tower::{Service, ServiceBuilder, ServiceExt, service_fn};
use tower_resilience::{cache, circuitbreaker, coalesce, ratelimiter, retry};

use super::drive::{Client, Provider};
use crate::stack::{AMPLE, ENTRIES, TTL};

type Key = [u8; 32];
type Answer = Arc<Response<Bytes>>;

/// The same digest of the same bytes as our `Identity`.
pub fn key(request: &Request<Bytes>) -> Key {
    let mut rest = Vec::with_capacity(512);
    let mut field = |bytes: &[u8]| {
        rest.extend_from_slice(&(bytes.len() as u32).to_le_bytes());
        rest.extend_from_slice(bytes);
    };
    let uri = request.uri();
    let place = [uri.scheme_str(), uri.host(), Some(uri.path()), None, None];
    field(request.method().as_str().as_bytes());
    place.iter().for_each(|part| field(part.unwrap_or_default().as_bytes()));
    let mut headers: Vec<_> = request.headers().iter().filter(|h| h.0 != USER_AGENT).collect();
    headers.sort_by_key(|(name, _)| name.as_str());
    for (name, value) in headers {
        field(name.as_str().as_bytes());
        field(value.as_bytes());
    }
    rest.extend_from_slice(&(request.body().len() as u64).to_le_bytes());
    blake3::Hasher::new().update(request.body()).update(&rest).finalize().into()
}

/// Cache, coalesce, retry, circuit breaker and rate limiter.
pub fn resilience<S>(
    provider: S,
) -> anyhow::Result<impl Client<Body = http_body_util::Full<Bytes>, Future: Send>>
where
    S: Service<Request<Bytes>, Response = Response<Bytes>, Error = Infallible, Future: Send>,
    S: Clone + Send + Sync + 'static,
{
    type Keyed = (Key, Request<Bytes>);
    let key_of = |keyed: &Keyed| keyed.0;
    let cache = cache::CacheLayer::builder().max_size(ENTRIES as usize).ttl(TTL);
    let limiter = ratelimiter::RateLimiterLayer::per_minute(AMPLE as usize);
    Ok(ServiceBuilder::new()
        .map_request(|request| (key(&request), request))
        .map_response(|answer: Answer| Arc::unwrap_or_clone(answer).map(http_body_util::Full::new))
        .layer(cache.key_extractor(key_of).build()?)
        .layer(coalesce::CoalesceLayer::new(key_of))
        // Callers that are coalesced share the error too.
        .map_err(Arc::new)
        .layer(retry::RetryLayer::builder().exponential_backoff(Duration::from_secs(1)).build())
        .layer(circuitbreaker::CircuitBreakerLayer::builder().build()?)
        .layer(limiter.build()?)
        .service(provider.map_request(|keyed: Keyed| keyed.1).map_response(Arc::new)))
}

/// moka as cache and single flight, tower's retry, and governor. It has no circuit breaker.
pub fn assembled(provider: Provider) -> impl Client {
    let cache = moka::future::Cache::<Key, Answer>::builder().max_capacity(ENTRIES);
    let quota = governor::Quota::per_minute(const { NonZeroU32::new(AMPLE).unwrap() });
    let shared = Arc::new((cache.time_to_live(TTL).build(), governor::RateLimiter::direct(quota)));
    let limited = service_fn({
        let shared = shared.clone();
        move |request| {
            let (shared, mut provider) = (shared.clone(), provider);
            async move {
                shared.1.until_ready().await;
                provider.call(request).await.map(Arc::new)
            }
        }
    });
    let retried = tower::retry::Retry::new(Attempts(5), limited);
    service_fn(move |request| {
        let (shared, retried) = (shared.clone(), retried.clone());
        async move {
            let answer = shared.0.try_get_with(key(&request), retried.oneshot(request)).await;
            answer.map(|answer| Arc::unwrap_or_clone(answer).map(http_body_util::Full::new))
        }
    })
}

#[derive(Clone)]
struct Attempts(u32);

impl Policy<Request<Bytes>, Answer, Infallible> for Attempts {
    type Future = std::future::Ready<()>;

    fn retry(
        &mut self,
        _: &mut Request<Bytes>,
        result: &mut Result<Answer, Infallible>,
    ) -> Option<Self::Future> {
        self.0 -= 1;
        let has_failed = result.as_ref().is_ok_and(|answer| answer.status().is_server_error());
        (has_failed && self.0 > 0).then(|| std::future::ready(()))
    }

    fn clone_request(&mut self, request: &Request<Bytes>) -> Option<Request<Bytes>> {
        Some(request.clone())
    }
}
