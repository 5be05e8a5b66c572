//! A provider that follows a script, under all of the layers.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{HeaderMap, HeaderName, Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceExt, service_fn};
use tower_weir::{
    Body, BodyErrorKind, CacheLayer, JitterRetryLayer, Report, SingleFlightLayer, Source, Usage,
    Verdict, Weir, WeirLayer,
};

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// A POST of JSON.
pub fn post(url: &str, body: &str) -> Request<String> {
    let request = Request::post(url).header("content-type", "application/json");
    request.header("authorization", "Bearer test").body(body.to_owned()).unwrap()
}

/// One response of the provider's.
#[derive(Clone, Debug)]
pub struct Script {
    status: u16,
    headers: HeaderMap,
    steps: Vec<Step>,
    is_in_memory: bool,
}

#[derive(Clone, Debug)]
enum Step {
    Data(Bytes),
    Pause(Duration),
    Trailers(HeaderMap),
    Reset,
}

impl Script {
    pub fn new(status: u16, content_type: &str, body: impl AsRef<[u8]>) -> Self {
        let script = Self { status, headers: HeaderMap::new(), steps: vec![], is_in_memory: false };
        script.header("content-type", content_type).then(body)
    }

    pub fn json(status: u16, body: impl AsRef<[u8]>) -> Self {
        Self::new(status, "application/json", body)
    }

    pub fn events(body: impl AsRef<[u8]>) -> Self {
        Self::new(200, "text/event-stream", body)
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.insert(HeaderName::try_from(name).unwrap(), value.parse().unwrap());
        self
    }

    pub fn then(self, data: impl AsRef<[u8]>) -> Self {
        match data.as_ref() {
            [] => self,
            data => self.step(Step::Data(Bytes::copy_from_slice(data))),
        }
    }

    pub fn pause(self, time: Duration) -> Self {
        self.step(Step::Pause(time))
    }

    pub fn trailers(self, fields: &[(&'static str, &str)]) -> Self {
        let field =
            |&(name, value): &(_, &str)| (HeaderName::from_static(name), value.parse().unwrap());
        self.step(Step::Trailers(fields.iter().map(field).collect()))
    }

    /// Breaks the connection.
    pub fn reset(self) -> Self {
        self.step(Step::Reset)
    }

    pub fn body(&self) -> Vec<u8> {
        let data =
            self.steps.iter().map(|step| if let Step::Data(data) = step { &**data } else { &[] });
        data.collect::<Vec<_>>().concat()
    }

    /// The same head before another body.
    pub fn with_body(&self, body: impl AsRef<[u8]>) -> Self {
        Self { steps: vec![], ..self.clone() }.then(body)
    }

    /// The same data, in frames of the lengths that `next_len` gives.
    pub fn cut(&self, mut next_len: impl FnMut() -> usize) -> Self {
        let (mut body, mut script) = (Bytes::from(self.body()), self.with_body(""));
        while !body.is_empty() {
            script.steps.push(Step::Data(body.split_to(next_len().min(body.len()))));
        }
        script
    }

    /// The same data from memory, in one frame, a byte at a time, and cut at random.
    pub fn framings(&self) -> Vec<Self> {
        let mut random = fastrand::Rng::with_seed(4);
        let cut_at_random = [7, 60, 500].map(|most| self.cut(|| random.usize(1..=most)));
        let in_memory = Self { is_in_memory: true, ..self.clone() };
        [in_memory, self.cut(|| usize::MAX), self.cut(|| 1)]
            .into_iter()
            .chain(cut_at_random)
            .collect()
    }

    fn step(mut self, step: Step) -> Self {
        self.steps.push(step);
        self
    }

    fn play(self) -> Response<Body> {
        let body = if self.is_in_memory {
            self.body().into()
        } else {
            Body::new(StreamBody::new(stream::iter(self.steps).filter_map(
                async |step| match step {
                    Step::Data(data) => Some(Ok(Frame::data(data))),
                    Step::Trailers(fields) => Some(Ok(Frame::trailers(fields))),
                    Step::Reset => Some(Err(io::Error::from(io::ErrorKind::ConnectionReset))),
                    Step::Pause(time) => {
                        sleep(time).await;
                        None
                    }
                },
            )))
        };
        let mut response = Response::builder().status(self.status).body(body).unwrap();
        *response.headers_mut() = self.headers;
        response
    }
}

/// Every layer, the cache and single flight included.
pub fn layers() -> WeirLayer {
    WeirLayer::new()
        .with_cache(CacheLayer::new(secs(300)))
        .with_single_flight(SingleFlightLayer::new())
}

pub fn without_retries() -> WeirLayer {
    layers().with_retry(JitterRetryLayer::new().attempts(1))
}

pub const LATENCY: Duration = Duration::from_millis(100);

/// Layers over a scripted provider.
pub struct Stack {
    client: Weir<Infallible>,
    pub layers: WeirLayer,
    received: Arc<Mutex<Vec<(Duration, Bytes)>>>,
}

impl Stack {
    pub fn over(scripts: impl IntoIterator<Item = Script>) -> Self {
        Self::of(layers(), scripts)
    }

    /// The provider answers 100 ms after each call with the next script, or with the last again.
    pub fn of(layers: WeirLayer, scripts: impl IntoIterator<Item = Script>) -> Self {
        let scripts: Arc<[Script]> = scripts.into_iter().collect();
        let (start, received) = (Instant::now(), Arc::new(Mutex::new(Vec::new())));
        let log = received.clone();
        let provider = service_fn(move |request: Request<Body>| {
            let (scripts, log) = (scripts.clone(), log.clone());
            async move {
                let body = request.into_body().bytes().await.unwrap();
                let number = log.lock().len();
                log.lock().push((start.elapsed(), body));
                sleep(LATENCY).await;
                Ok(scripts[number.min(scripts.len() - 1)].clone().play())
            }
        });
        Self { client: layers.layer(provider), layers, received }
    }

    /// Makes a call and leaves its body unread.
    pub async fn open(&self, request: Request<impl Into<Body>>) -> Response<Body> {
        self.client.clone().oneshot(request.map(Into::into)).await.unwrap()
    }

    pub async fn send(&self, request: &Request<String>) -> Answer {
        Answer::read(self.open(request.clone()).await).await
    }

    /// When each attempt reached the provider.
    pub fn arrivals(&self) -> Vec<Duration> {
        self.received.lock().iter().map(|(time, _)| *time).collect()
    }

    pub fn attempts(&self) -> usize {
        self.received.lock().len()
    }

    pub fn last_request(&self) -> Bytes {
        self.received.lock().last().unwrap().1.clone()
    }

    /// The failures that the breaker has counted.
    pub fn failures(&self) -> u64 {
        self.layers.snapshot().circuits().iter().map(|circuit| circuit.failures()).sum()
    }

    pub fn circuits(&self) -> Vec<String> {
        self.layers.snapshot().circuits().iter().map(|circuit| circuit.name().to_owned()).collect()
    }
}

/// A response that has been read to its end.
#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    pub trailers: Option<HeaderMap>,
    pub error: Option<BodyErrorKind>,
    pub verdict: Verdict,
    pub source: Source,
    pub usage: Option<Usage>,
}

impl Answer {
    pub async fn read(response: Response<Body>) -> Self {
        let (head, mut frames) = response.into_parts();
        let (mut body, mut trailers, mut error) = (Vec::new(), None, None);
        while error.is_none()
            && let Some(frame) = frames.frame().await
        {
            match frame.map(Frame::into_data) {
                Ok(Ok(data)) => body.extend_from_slice(&data),
                Ok(Err(frame)) => trailers = frame.into_trailers().ok(),
                Err(failure) => error = Some(failure.kind()),
            }
        }
        let outcome = head.extensions.get::<Report>().unwrap().outcome().await;
        let (verdict, source, usage) = (outcome.verdict(), outcome.source(), outcome.usage());
        let (status, headers) = (head.status.as_u16(), head.headers);
        Self { status, headers, body, trailers, error, verdict, source, usage }
    }
}

/// What the layers made of a response.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reading {
    pub verdict: Verdict,
    pub usage: Option<Usage>,
    pub error: Option<BodyErrorKind>,
    pub is_cached: bool,
}

impl Reading {
    pub fn complete(usage: Usage) -> Self {
        Self { verdict: Verdict::Success, usage: Some(usage), error: None, is_cached: true }
    }

    /// Makes the call twice, and checks that both ways the bytes pass unchanged.
    pub async fn of(layers: WeirLayer, request: &Request<String>, script: &Script) -> Self {
        let stack = Stack::of(layers, [script.clone()]);
        let (first, again) = (stack.send(request).await, stack.send(request).await);
        assert!(stack.last_request() == request.body(), "the request was rewritten");
        for answer in [&first, &again] {
            assert!(answer.body == script.body(), "{}", String::from_utf8_lossy(&answer.body));
            assert_eq!(answer.status, script.status);
            assert_eq!(answer.headers["content-type"], script.headers["content-type"]);
        }
        assert_eq!((again.verdict, again.usage), (first.verdict, first.usage));
        let Answer { verdict, usage, error, .. } = first;
        Self { verdict, usage, error, is_cached: again.source == Source::Cache }
    }

    /// The reading, which must be the same in every framing.
    pub async fn of_any_framing(request: &Request<String>, script: &Script) -> Self {
        let reading = Self::of(without_retries(), request, script).await;
        for framed in script.framings() {
            let other = Self::of(without_retries(), request, &framed).await;
            assert_eq!(other, reading, "{} in {} frames", request.uri(), framed.steps.len());
        }
        reading
    }
}
