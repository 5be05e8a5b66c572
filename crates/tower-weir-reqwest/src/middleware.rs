//! The layers as one middleware in a reqwest-middleware chain.
//!
//! The rest of the chain, `Next`, is borrowed for one call, and the layers need a service that
//! they can own. So that service posts each attempt back to a call, which runs it.

use std::fmt;
use std::pin::pin;
use std::task::{Context, Poll};

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use http::{Extensions, Request, Response};
use reqwest_middleware::{Error, Middleware, Next};
use tokio::sync::{mpsc, oneshot};
use tower::{BoxError, Layer, Service};
use tower_weir::Body;

use crate::convert;
use crate::stack::Stack;

type Outcome = reqwest_middleware::Result<reqwest::Response>;

/// Layers as a middleware for a `reqwest_middleware::ClientBuilder`.
///
/// Middleware added before it runs once for each call. Middleware added after it runs once for
/// each attempt, and not at all for a hit or a refusal. What is set with `with_extension`
/// reaches the layers.
///
/// A middleware cannot keep a request going once its caller has left. If other callers were
/// sharing that request and it had no response yet, one of them sends it again, and the limiter
/// counts the two as one. [`Client`](crate::Client) has no such limit.
///
/// ```no_run
/// use tower_weir::WeirLayer;
/// use tower_weir_reqwest::WeirMiddleware;
///
/// let client = reqwest_middleware::ClientBuilder::new(reqwest::Client::new())
///     .with(WeirMiddleware::new(WeirLayer::new()))
///     .build();
/// ```
#[derive(Clone)]
pub struct WeirMiddleware {
    stack: Stack<Error>,
}

impl WeirMiddleware {
    /// Takes the same layers as [`Client::new`](crate::Client::new).
    pub fn new<L, B>(layer: L) -> Self
    where
        L: Layer<NextService>,
        L::Service:
            Service<Request<Body>, Response = Response<B>, Error = reqwest_middleware::Error>,
        L::Service: Clone + Send + Sync + 'static,
        <L::Service as Service<Request<Body>>>::Future: Send,
        B: http_body::Body + Send + 'static,
        B::Error: Into<BoxError>,
    {
        Self { stack: Stack::new(layer.layer(NextService(()))) }
    }
}

#[async_trait::async_trait]
impl Middleware for WeirMiddleware {
    async fn handle(
        &self,
        request: reqwest::Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> Outcome {
        let (sender, mut attempts) = mpsc::unbounded_channel();
        let mut for_layers = extensions.clone();
        for_layers.insert(Caller(sender.clone()));
        let call = self.stack.clone().send(request, for_layers);
        let mut call = pin!(POLLING.scope(Caller(sender), call));
        let mut running = FuturesUnordered::new();
        loop {
            tokio::select! {
                biased;
                outcome = &mut call => return outcome?,
                Some(attempt) = attempts.recv() => {
                    running.push(attempt.run(next.clone(), extensions.clone()));
                }
                Some(changed) = running.next() => *extensions = changed,
            }
        }
    }
}

impl fmt::Debug for WeirMiddleware {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WeirMiddleware").finish_non_exhaustive()
    }
}

/// The way back to one call of [`WeirMiddleware::handle`].
#[derive(Clone)]
struct Caller(mpsc::UnboundedSender<Attempt>);

tokio::task_local! {
    /// The caller that is polling the layers. It can only be polling a request that it shares.
    static POLLING: Caller;
}

struct Attempt {
    request: reqwest::Request,
    reply: oneshot::Sender<Outcome>,
}

impl Attempt {
    /// Ends early if the layers give the attempt up. Returns what later middleware made of
    /// `extensions`.
    async fn run(mut self, next: Next<'_>, mut extensions: Extensions) -> Extensions {
        tokio::select! {
            biased;
            () = self.reply.closed() => {}
            outcome = next.run(self.request, &mut extensions) => drop(self.reply.send(outcome)),
        }
        extensions
    }
}

/// The rest of the chain, as the service under the layers of a [`WeirMiddleware`].
#[derive(Clone, Debug)]
pub struct NextService(());

impl NextService {
    async fn send(mut request: Request<Body>) -> reqwest_middleware::Result<Response<Body>> {
        let starter = request.extensions_mut().remove();
        let (request, original) = convert::request_for_reqwest(request)?;
        let outcome = Self::post(request, starter).await;
        original.settle(match &outcome {
            Err(Error::Reqwest(error)) => Some(error),
            _ => None,
        });
        outcome.map(convert::response_for_layers)
    }

    /// Has the caller that started the request run it or, if that one has left, one that waits.
    async fn post(request: reqwest::Request, starter: Option<Caller>) -> Outcome {
        let mut starter = starter.filter(|caller| !caller.0.is_closed());
        let mut unanswered = Some(request);
        while let Some(request) = unanswered
            && let Some(caller) = starter.take().or_else(|| POLLING.try_get().ok())
        {
            unanswered = request.try_clone();
            let (reply, outcome) = oneshot::channel();
            // If it has just left, the reply is dropped, as when it leaves later.
            let _ = caller.0.send(Attempt { request, reply });
            if let Ok(outcome) = outcome.await {
                return outcome;
            }
        }
        let left = std::io::Error::other("the caller that was sending this request has left");
        Err(Error::middleware(left))
    }
}

impl Service<Request<Body>> for NextService {
    type Response = Response<Body>;
    type Error = Error;
    type Future = BoxFuture<'static, Result<Response<Body>, Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        Box::pin(async move {
            let mut result = Self::send(request).await;
            convert::redact(result.as_mut().err().and_then(Error::url_mut));
            result
        })
    }
}
