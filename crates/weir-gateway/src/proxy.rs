//! A reverse proxy over any HTTP client, with or without layers.

use std::convert::Infallible;
use std::fmt::Display;
use std::io;

use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use http::header::{
    CONNECTION, EXPECT, HOST, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION, TE, TRANSFER_ENCODING,
    UPGRADE,
};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, Version};
use tokio::net::TcpListener;
use tower::{Service, ServiceExt, service_fn};
use tower_weir::Report;

use crate::error;
use crate::log::CallLog;
use crate::server::{self, Bounds};
use crate::upstream::Upstream;

/// The headers that describe one connection, from RFC 9110, sections 7.6.1 and 11.7.
static HOP_BY_HOP: [HeaderName; 8] = [
    CONNECTION,
    HeaderName::from_static("keep-alive"),
    PROXY_AUTHENTICATE,
    PROXY_AUTHORIZATION,
    HeaderName::from_static("proxy-connection"),
    TE,
    TRANSFER_ENCODING,
    UPGRADE,
];

/// Sends each call on to `upstream` through `client`. Once `shutdown` is ready it takes no new
/// calls, and returns when those in flight have ended.
pub async fn serve<S>(
    listener: TcpListener,
    upstream: Upstream,
    client: S,
    shutdown: impl Future<Output = ()> + Send + 'static,
) -> io::Result<()>
where
    S: Service<Request, Response: IntoResponse, Error: Display, Future: Send>,
    S: Clone + Send + 'static,
{
    server::serve(listener, service(upstream, client), Bounds::default(), shutdown).await;
    Ok(())
}

/// Sends a call on to `upstream` through `client`, and logs it.
pub fn service<S>(
    upstream: Upstream,
    client: S,
) -> impl Service<Request, Response = Response, Error = Infallible, Future: Send> + Clone + Send
where
    S: Service<Request, Response: IntoResponse, Error: Display, Future: Send>,
    S: Clone + Send + 'static,
{
    service_fn(move |mut request: Request| {
        let log = CallLog::new(request.headers());
        request.extensions_mut().insert(log.clone());
        let call = outbound(request, &upstream).map(|request| client.clone().oneshot(request));
        async move {
            let mut response = match call {
                Some(call) => inbound(call.await),
                None => {
                    error::response(StatusCode::BAD_REQUEST, "the request's target is not a path")
                }
            };
            if let Some(timing) = server_timing(&response, &log) {
                response.headers_mut().append(HeaderName::from_static("server-timing"), timing);
            }
            log.set_status(response.status());
            Ok(response)
        }
    })
}

fn outbound(mut request: Request, upstream: &Upstream) -> Option<Request> {
    *request.uri_mut() = upstream.join(request.uri())?;
    *request.version_mut() = Version::default();
    let headers = request.headers_mut();
    let takes_trailers = headers.get(TE).is_some_and(|te| te == "trailers");
    drop_hop_by_hop(headers);
    // Both were meant for this server.
    headers.remove(HOST);
    headers.remove(EXPECT);
    if takes_trailers {
        // A gRPC server insists on it.
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }
    Some(request)
}

fn inbound(result: Result<impl IntoResponse, impl Display>) -> Response {
    let mut response = match result {
        Ok(response) => response.into_response(),
        Err(cause) => return error::response(StatusCode::BAD_GATEWAY, cause),
    };
    *response.version_mut() = Version::default();
    drop_hop_by_hop(response.headers_mut());
    response
}

/// How long the call waited, in milliseconds, and how many attempts it took.
fn server_timing(response: &Response, log: &CallLog) -> Option<HeaderValue> {
    let (waited, attempts) = match response.extensions().get::<Report>() {
        Some(report) => (report.queued(), report.attempts()),
        // A call that ended in an error has no report, but the meter has seen it.
        None => log.outcome().map(|outcome| (outcome.queued(), outcome.attempts()))?,
    };
    format!("queue;dur={}, attempts;desc={attempts}", waited.as_millis()).try_into().ok()
}

fn drop_hop_by_hop(headers: &mut HeaderMap) {
    let lists: Vec<_> = headers.get_all(CONNECTION).iter().cloned().collect();
    let named = lists.iter().filter_map(|list| list.to_str().ok()).flat_map(|list| list.split(','));
    for name in named {
        headers.remove(name.trim());
    }
    for name in &HOP_BY_HOP {
        headers.remove(name);
    }
}
