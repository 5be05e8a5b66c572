//! A layer of your own that refuses long prompts, and a billing log with a line for each call.

use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::{Either, Ready, ok};
use http::request::Parts;
use http::{Request, Response};
use serde_json::json;
use tower::layer::layer_fn;
use tower::{Layer, Service, ServiceExt};
use tower_weir::client::Client;
use tower_weir::{
    Body, CacheLayer, MeterLayer, Outcome, Price, Prices, Refusal, RefusalKind, RequestInfo,
    WeirLayer,
};
use weir_integration_examples::{chat_request, provider};

/// Refuses a call whose prompt has more than `max_tokens`, by the stack's own estimate.
#[derive(Clone)]
struct PromptGuard<S> {
    inner: S,
    max_tokens: u64,
}

impl<S> Service<Request<Body>> for PromptGuard<S>
where
    S: Service<Request<Body>, Response = Response<Body>>,
{
    type Response = Response<Body>;
    type Error = S::Error;
    type Future = Either<Ready<Result<Response<Body>, S::Error>>, S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        // The layers above have scanned the request, so this reads no JSON.
        let tokens = request.extensions().get::<RequestInfo>().map_or(0, RequestInfo::input_tokens);
        if tokens <= self.max_tokens {
            return Either::Right(self.inner.call(request));
        }
        let message = format!("the prompt has about {tokens} tokens, over {}", self.max_tokens);
        Either::Left(ok(Refusal::new(RefusalKind::TooLarge, message).respond_to(&request)))
    }
}

/// Whom a call is billed to. Unlike a header, an extension is not sent to the provider.
#[derive(Clone)]
struct Customer(&'static str);

/// Runs once for each call, however it ended, when its cost is final.
fn write_billing_line(request: &Parts, outcome: &Outcome) {
    let line = json!({
        "customer": request.extensions.get::<Customer>().map(|customer| customer.0),
        "model": outcome.model(),
        "target": outcome.target(),
        "verdict": outcome.verdict(),
        "source": outcome.source(),
        "usage": outcome.usage(),
        "cost": outcome.cost(),
        "attempts": outcome.attempts(),
        "queued_seconds": outcome.queued().as_secs_f64(),
        "seconds": outcome.duration().as_secs_f64(),
    });
    println!("{line}");
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let provider = provider().await?;

    let prices = Prices::new().model("sim", Price::new(2.0, 8.0));
    let client = WeirLayer::new()
        .with_meter(MeterLayer::new(prices).on_outcome(write_billing_line))
        .with_call_layer(layer_fn(|inner| PromptGuard { inner, max_tokens: 1000 }))
        .with_cache(CacheLayer::new(Duration::from_secs(300)))
        .layer(Client::new()?);

    // The first call is paid for, the second is a cache hit, and the guard refuses the third.
    let long_prompt = "Once upon a time. ".repeat(1000);
    for (prompt, status) in [("Hello", 200), ("Hello", 200), (long_prompt.as_str(), 413)] {
        let mut request = chat_request(&provider, prompt)?;
        request.extensions_mut().insert(Customer("acme"));
        let response = client.clone().oneshot(request).await?;
        anyhow::ensure!(response.status() == status, "unexpected {}", response.status());
        // A call ends, and is logged, when its body has been read or dropped.
        response.into_body().bytes().await?;
    }
    Ok(())
}
