//! Services and bodies for what the simulator does not do.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::header::CONTENT_TYPE;
use http::{Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Service, ServiceExt, service_fn};
use tower_weir::Body;

pub type Upstream<E = io::Error> = BoxCloneSyncService<Request<Body>, Response<Body>, E>;

pub const CONTENT: &str = "data: {\"choices\":[{\"delta\":{\"content\":\"word\"}}]}\n\n";
pub const DONE: &str = "data: [DONE]\n\n";

/// A provider that reads each request, and answers at once with what `respond` gives.
pub fn upstream(respond: impl Fn() -> Response<Body> + Clone + Send + Sync + 'static) -> Upstream {
    Upstream::new(service_fn(move |request: Request<Body>| {
        let respond = respond.clone();
        async move {
            request.into_body().bytes().await.map_err(io::Error::other)?;
            Ok(respond())
        }
    }))
}

/// `inner` behind a layer that is not ours, and that wraps both bodies as a tracing layer would.
pub fn foreign<S, B>(inner: S) -> Upstream<S::Error>
where
    S: Service<Request<Body>, Response = Response<B>, Future: Send> + Clone + Send + Sync + 'static,
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    let inner = inner.map_response(|response| response.map(|body| Body::new(body.boxed_unsync())));
    Upstream::new(
        inner.map_request(|request: Request<Body>| {
            request.map(|body| Body::new(body.boxed_unsync()))
        }),
    )
}

/// A body that yields each item after `gap`.
pub fn paced(gap: Duration, frames: impl IntoIterator<Item = io::Result<Frame<Bytes>>>) -> Body {
    let frames = stream::iter(Vec::from_iter(frames));
    Body::new(StreamBody::new(
        frames.then(move |frame| crate::support::after(gap, async { frame })),
    ))
}

pub fn data(text: impl Into<Bytes>) -> io::Result<Frame<Bytes>> {
    Ok(Frame::data(text.into()))
}

pub fn event_stream(body: Body) -> Response<Body> {
    Response::builder().header(CONTENT_TYPE, "text/event-stream").body(body).unwrap()
}

/// A file upload, which is neither buffered nor safe to repeat.
pub fn upload(body: Body) -> Request<Body> {
    let request = Request::post("http://sim.invalid/v1/files");
    request.header(CONTENT_TYPE, "multipart/form-data; boundary=x").body(body).unwrap()
}

/// A JSON call with side effects.
pub fn stateful() -> Request<Body> {
    let request = Request::post("http://sim.invalid/v1/responses");
    let body = r#"{"model":"sim","input":"Hello","background":true}"#;
    request.header(CONTENT_TYPE, "application/json").body(body.into()).unwrap()
}
