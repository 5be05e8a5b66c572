//! The caller above a stack, and the provider below it.

use std::convert::Infallible;
use std::fmt::Debug;
use std::future::{Ready, ready};
use std::hint::black_box;
use std::pin::pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::stream;
use http::{Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, Full, StreamBody};
use tower::{Service, ServiceExt, service_fn};
use tower_weir::Body;

use crate::measure::{Work, runtime};
use crate::sample;

/// Any stack, ours or a peer's.
pub trait Client:
    Service<Request<Bytes>, Response = Response<Self::Body>, Error: Debug> + Clone + Send + 'static
{
    type Body: http_body::Body<Error: Debug>;
}

impl<S, B> Client for S
where
    S: Service<Request<Bytes>, Response = Response<B>, Error: Debug> + Clone + Send + 'static,
    B: http_body::Body<Error: Debug>,
{
    type Body = B;
}

/// Answers at once. Each thread has its own copy of the answer, so that they share no counts.
#[derive(Clone, Copy)]
pub struct Provider;

impl<B> Service<Request<B>> for Provider {
    type Response = Response<Bytes>;
    type Error = Infallible;
    type Future = Ready<Result<Response<Bytes>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        thread_local!(static ANSWER: Response<Bytes> = sample::answer());
        black_box(request);
        ready(Ok(ANSWER.with(Response::clone)))
    }
}

/// What our layers wrap.
pub trait Inner:
    Service<Request<Body>, Response = Response<Body>, Error = Infallible, Future: Send>
    + Clone
    + Send
    + Sync
    + 'static
{
}

impl<S> Inner for S where
    S: Service<Request<Body>, Response = Response<Body>, Error = Infallible, Future: Send>
        + Clone
        + Send
        + Sync
        + 'static
{
}

pub fn plain() -> impl Inner {
    ServiceExt::<Request<Body>>::map_response(Provider, |answer| answer.map(Body::from))
}

/// Answers at once with a stream of this many tokens, in a frame each.
pub fn streaming(tokens: usize) -> impl Inner {
    let (head, frames) = sample::stream(tokens).into_parts();
    let frames: &[Bytes] = frames.leak();
    service_fn(move |_| {
        let frames = frames.iter().map(|frame| Ok::<_, Infallible>(Frame::data(frame.clone())));
        let body = Body::new(StreamBody::new(stream::iter(frames)));
        ready(Ok(Response::from_parts(head.clone(), body)))
    })
}

/// A service that takes a body, as one that takes bytes.
pub fn ours(service: impl Inner) -> impl Client<Body = Body, Future: Send> {
    service.map_request(|request: Request<Bytes>| request.map(Body::from))
}

pub fn bare() -> impl Client {
    ServiceExt::<Request<Bytes>>::map_response(Provider, |answer| answer.map(Full::new))
}

/// Which calls are made.
#[derive(Clone, Copy)]
pub enum Mix {
    /// Each is new. The numbers that tell them apart begin here.
    Misses(u64),
    /// A hundred, over and over.
    Hits,
}

/// Calls `client` one call at a time, and reads each answer to its end.
pub fn calls(mut client: impl Client, call: Request<Bytes>, mix: Mix) -> Work {
    let (runtime, mut made) = (runtime(), 0);
    Box::new(move |times| {
        runtime.block_on(async {
            for _ in 0..times {
                made += 1;
                let number = match mix {
                    Mix::Misses(first) => first + made,
                    Mix::Hits => made % 100,
                };
                let ready = client.ready().await.expect("the client is ready");
                let response = ready.call(sample::numbered(&call, number)).await;
                let response = response.expect("the call succeeds");
                assert_eq!(response.status(), 200);
                let mut body = pin!(response.into_body());
                while let Some(frame) = body.frame().await {
                    black_box(frame.expect("the body is whole"));
                }
            }
        });
    })
}
