//! Between reqwest's types and the `http` types that the layers see.
//!
//! A request's timeout lives in its extensions, which reqwest's conversions and the layers keep.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use http_body::Body as HttpBody;
use reqwest::{ResponseBuilderExt, Url};
use tower_weir::Body;

/// Where a response came from, after routes and redirects.
#[derive(Clone)]
struct FinalUrl(Url);

pub(crate) fn request_for_layers(
    request: reqwest::Request,
) -> reqwest::Result<http::Request<Body>> {
    Ok(http::Request::try_from(request)?.map(|mut body: reqwest::Body| match body.as_bytes() {
        Some(_) => take_whole(&mut body).into(),
        None => Body::new(body),
    }))
}

/// A body that is in memory goes over as bytes, since reqwest cannot follow a 307 with a stream.
pub(crate) fn request_for_reqwest(
    request: http::Request<Body>,
) -> reqwest::Result<(reqwest::Request, Original)> {
    let mut original = Original(None);
    let request = request.map(|body| match body.in_memory().cloned() {
        Some(bytes) => {
            original.0 = Some(body);
            reqwest::Body::from(bytes)
        }
        None => reqwest::Body::wrap(body),
    });
    match request.try_into() {
        Ok(request) => Ok((request, original)),
        Err(error) => {
            original.settle(Some(&error));
            Err(error)
        }
    }
}

/// The body whose bytes reqwest was given.
///
/// The layers take a body that nobody read as never sent. This reads it when dropped, so that a
/// call counts as sent unless an error proves otherwise.
pub(crate) struct Original(Option<Body>);

impl Original {
    pub(crate) fn settle(mut self, error: Option<&reqwest::Error>) {
        if error.is_some_and(|error| error.is_connect() || error.is_builder()) {
            self.0 = None;
        }
    }
}

impl Drop for Original {
    fn drop(&mut self) {
        self.0.as_mut().map(take_whole);
    }
}

pub(crate) fn response_for_layers(response: reqwest::Response) -> http::Response<Body> {
    let url = FinalUrl(response.url().clone());
    let mut response = http::Response::from(response).map(Body::new::<reqwest::Body>);
    response.extensions_mut().insert(url);
    response
}

/// Hits and refusals never reached reqwest, so their URL is the one that was `asked` for.
pub(crate) fn response_for_reqwest(
    response: http::Response<Body>,
    asked: Url,
) -> reqwest::Response {
    let (mut parts, body) = response.into_parts();
    let url = without_key(parts.extensions.remove().map_or(asked, |FinalUrl(url)| url));
    // A builder is the only way to make the private extension that reqwest takes the URL from.
    if let Some(extensions) = http::Response::builder().url(url).extensions_mut() {
        parts.extensions.extend(std::mem::take(extensions));
    }
    http::Response::from_parts(parts, reqwest::Body::wrap(body)).into()
}

/// reqwest quotes a response's URL in its errors.
fn without_key(mut url: Url) -> Url {
    if let Some(query) = url.query() {
        let rest = query.split('&').filter(|pair| !pair.starts_with("key="));
        let rest = rest.collect::<Vec<_>>().join("&");
        url.set_query(Some(&*rest).filter(|rest| !rest.is_empty()));
    }
    url
}

/// Leaves only the parts of an error's URL that cannot hold a key, since errors end up in logs.
pub(crate) fn redact(url: Option<&mut Url>) {
    if let Some(url) = url {
        url.set_query(None);
        url.set_fragment(None);
        // These fail only for a URL that cannot have a user.
        let _ = url.set_username("");
        let _ = url.set_password(None);
    }
}

/// The content of a body that is in memory, without a copy.
fn take_whole<B: HttpBody<Data = Bytes> + Unpin>(body: &mut B) -> Bytes {
    match Pin::new(body).poll_frame(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(Some(Ok(frame))) => frame.into_data().unwrap_or_default(),
        _ => Bytes::new(),
    }
}
