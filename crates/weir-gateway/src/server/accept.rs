//! Takes connections, and watches each until it closes.

use std::convert::Infallible;
use std::num::NonZeroU32;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::response::Response;
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tower::{Service, ServiceExt};
use tracing::warn;

use super::download::Calls;
use super::upload::Upload;

/// The pause after a failure to accept, which usually means that there is no file descriptor free.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Trouble that lasts is logged no more often than this.
const WARN_EVERY: Duration = Duration::from_secs(60);

/// How long an idle connection has to close in good order, which for HTTP/2 takes a round trip.
const CLOSING_TIME: Duration = Duration::from_secs(1);

/// What clients may hold.
#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    /// How long a client may be idle, or keep the server waiting to send or to read.
    pub timeout: Duration,
    /// The most connections at once.
    pub max_connections: NonZeroU32,
}

impl Default for Bounds {
    /// The timeout is above the 60 s after which load balancers give up an idle connection, so
    /// that they close it first. A call that waits for quota holds a connection, hence so many.
    fn default() -> Self {
        let max_connections = const { NonZeroU32::new(10_000).unwrap() };
        Self { timeout: Duration::from_secs(75), max_connections }
    }
}

/// Serves HTTP/1.1 and cleartext HTTP/2. Once `shutdown` is ready it takes no new calls, and
/// returns when those in flight have ended.
pub async fn serve<S>(
    listener: TcpListener,
    service: S,
    bounds: Bounds,
    shutdown: impl Future<Output = ()>,
) where
    S: Service<Request, Response = Response, Error = Infallible, Future: Send>,
    S: Clone + Send + 'static,
{
    let (stop, stopping) = watch::channel(());
    tokio::select! {
        () = shutdown => {}
        () = accept(listener, service, bounds, stopping) => {}
    }
    stop.send_replace(());
    // Each connection has a receiver.
    stop.closed().await;
}

async fn accept<S>(listener: TcpListener, service: S, bounds: Bounds, stopping: watch::Receiver<()>)
where
    S: Service<Request, Response = Response, Error = Infallible, Future: Send>,
    S: Clone + Send + 'static,
{
    let most = bounds.max_connections.get();
    let places = Arc::new(Semaphore::new((most as usize).min(Semaphore::MAX_PERMITS)));
    let mut next_warning = Instant::now();
    let mut complain = |trouble: String| {
        if Instant::now() >= next_warning {
            next_warning = Instant::now() + WARN_EVERY;
            warn!("new connections have to wait: {trouble}");
        }
    };
    loop {
        if places.available_permits() == 0 {
            complain(format!("all {most} of --max-connections are open"));
        }
        let Ok(place) = places.clone().acquire_owned().await else { return };
        match listener.accept().await {
            Ok((socket, _)) => {
                let connection =
                    converse(socket, service.clone(), bounds.timeout, stopping.clone());
                tokio::spawn(async move {
                    connection.await;
                    drop(place);
                });
            }
            Err(error) => {
                complain(error.to_string());
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

/// Serves one connection until it ends, or has had no call at work for `patience`.
///
/// A request whose head is still arriving is not yet a call, so this bounds the head too.
async fn converse<S>(
    socket: TcpStream,
    service: S,
    patience: Duration,
    mut stopping: watch::Receiver<()>,
) where
    S: Service<Request, Response = Response, Error = Infallible, Future: Send>,
    S: Clone + Send + 'static,
{
    // A stream's events are small, and Nagle's algorithm would hold them back.
    _ = socket.set_nodelay(true);
    let calls = Calls::new(patience);
    let watched = calls.clone();
    let service = hyper::service::service_fn(move |request: Request<Incoming>| {
        let call = watched.begin();
        let is_open_ended = Upload::is_open_ended(&request);
        let request = request.map(|body| match is_open_ended {
            true => Body::new(body),
            false => Body::new(Upload::new(Body::new(body), patience)),
        });
        let response = service.clone().oneshot(request);
        async move { response.await.map(|response| response.map(|body| call.answer(body))) }
    });
    let http = auto::Builder::new(TokioExecutor::new());
    let mut connection = pin!(http.serve_connection(TokioIo::new(socket), service));

    let mut is_stopping = false;
    while let Some(next_look) = calls.cut_off_stalled(Instant::now()) {
        tokio::select! {
            _ = &mut connection => return,
            _ = stopping.changed(), if !is_stopping => {
                is_stopping = true;
                connection.as_mut().graceful_shutdown();
            }
            () = sleep_until(next_look) => {}
        }
    }
    connection.as_mut().graceful_shutdown();
    _ = timeout(CLOSING_TIME.min(patience), connection).await;
}
