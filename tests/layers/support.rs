//! Sending calls, and looking at what came of them.

use std::fmt::Debug;
use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use http::{HeaderMap, Request, Response, response::Parts};
use http_body_util::{BodyExt, Full};
use serde_json::Value;
use tokio::time::{Instant, sleep};
use tower::{BoxError, Service};
use tower_weir::{Body, BodyErrorKind, Refusal, RefusalKind, Report, Weir};
use weir_sim::{Chat, Embed, Sim};

/// Layers over the simulator.
pub type Client = Weir<io::Error>;

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// A plain chat. By default the simulator answers it after 500 ms.
pub fn chat() -> Chat {
    Chat::new("Hello")
}

/// When each call reached the simulator.
pub fn arrivals(sim: &Sim) -> Vec<Duration> {
    sim.timeline().calls.iter().map(|call| call.arrived).collect()
}

/// A request, or a builder of one.
pub trait IntoRequest: Sized {
    type Body: http_body::Body<Error: Into<BoxError>> + Send + 'static;

    fn into_request(self) -> Request<Self::Body>;

    /// The request with an extension, such as a deadline or a priority.
    fn with(self, extension: impl Clone + Send + Sync + 'static) -> Request<Self::Body> {
        let mut request = self.into_request();
        request.extensions_mut().insert(extension);
        request
    }
}

impl<B: http_body::Body<Error: Into<BoxError>> + Send + 'static> IntoRequest for Request<B> {
    type Body = B;

    fn into_request(self) -> Self {
        self
    }
}

macro_rules! into_request {
    ($($builder:ty),*) => {$(
        impl IntoRequest for $builder {
            type Body = Full<Bytes>;

            fn into_request(self) -> Request<Self::Body> {
                self.request()
            }
        }
    )*};
}
into_request!(Chat, &Chat, Embed, &Embed);

/// Makes a call and reads its body to the end. The future borrows nothing, so it can be spawned.
pub fn try_send<E, R: IntoRequest>(
    client: &Weir<E>,
    request: R,
) -> impl Future<Output = Result<Answer, E>> + use<E, R> {
    let call = client.clone().call(request.into_request());
    async move {
        let start = Instant::now();
        Ok(Answer::read_since(start, call.await?).await)
    }
}

/// As [`try_send`], for a call that must get a response.
pub fn send<E: Debug, R: IntoRequest>(
    client: &Weir<E>,
    request: R,
) -> impl Future<Output = Answer> + use<E, R> {
    let call = try_send(client, request);
    async move { call.await.expect("a response") }
}

/// Makes these calls at once, in order.
pub async fn send_all<E: Debug>(
    client: &Weir<E>,
    requests: impl IntoIterator<Item: IntoRequest>,
) -> Vec<Answer> {
    join_all(requests.into_iter().map(|request| send(client, request))).await
}

/// Makes a call and leaves its body unread.
pub async fn open<E: Debug>(client: &Weir<E>, request: impl IntoRequest) -> Response<Body> {
    client.clone().call(request.into_request()).await.expect("a response")
}

/// Starts `future` this much later.
pub async fn after<T>(delay: Duration, future: impl Future<Output = T>) -> T {
    sleep(delay).await;
    future.await
}

/// Drops `future` after this long. It must not have finished by then.
pub async fn abandon(patience: Duration, future: impl Future) {
    assert!(tokio::time::timeout(patience, future).await.is_err(), "it finished too soon");
}

/// A response that has been read to its end.
#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub head: Parts,
    pub body: String,
    /// When each frame of data came, counted from the start of the call.
    pub frames: Vec<Duration>,
    pub trailers: Option<HeaderMap>,
    /// Why the body failed, if it did.
    pub error: Option<BodyErrorKind>,
    /// From the start of the call to the end of the body.
    pub took: Duration,
}

impl Answer {
    /// Reads what is left of a response. Its times count from now.
    pub async fn read(response: Response<Body>) -> Self {
        Self::read_since(Instant::now(), response).await
    }

    async fn read_since(start: Instant, response: Response<Body>) -> Self {
        let (head, mut body) = response.into_parts();
        let (mut data, mut frames, mut trailers, mut error) = (Vec::new(), Vec::new(), None, None);
        while error.is_none()
            && let Some(frame) = body.frame().await
        {
            match frame.map(|frame| frame.into_data()) {
                Ok(Ok(more)) => {
                    data.extend(more);
                    frames.push(start.elapsed());
                }
                Ok(Err(frame)) => trailers = frame.into_trailers().ok(),
                Err(failure) => error = Some(failure.kind()),
            }
        }
        let (status, body) = (head.status.as_u16(), String::from_utf8_lossy(&data).into_owned());
        Self { status, head, body, frames, trailers, error, took: start.elapsed() }
    }

    /// True for a 200 whose body did not fail.
    pub fn is_ok(&self) -> bool {
        self.status == 200 && self.error.is_none()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.headers.get(name).map(|value| value.to_str().unwrap())
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|_| panic!("no JSON: {self:?}"))
    }

    /// The data of each event of a stream.
    pub fn events(&self) -> Vec<&str> {
        self.body.lines().filter_map(|line| line.strip_prefix("data: ")).collect()
    }

    /// The number of the simulator's call that this came from. The first is 1.
    pub fn number(&self) -> u64 {
        self.header("x-request-id").expect("the simulator's response").parse().unwrap()
    }

    pub fn refusal(&self) -> Option<RefusalKind> {
        self.head.extensions.get::<Refusal>().map(Refusal::kind)
    }

    pub fn report(&self) -> &Report {
        self.head.extensions.get().expect("a report")
    }
}
