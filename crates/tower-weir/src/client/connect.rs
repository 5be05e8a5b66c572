//! Opening a connection: a slot, TCP, perhaps a proxy, perhaps TLS.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::uri::Scheme;
use http::{HeaderValue, Uri};
use hyper_rustls::{HttpsConnector, MaybeHttpsStream};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use tower::util::BoxCloneService;
use tower::{BoxError, Service, ServiceExt, service_fn};

use super::call;
use super::connection::Origin;
use super::dns::Resolver;
use super::error::{Error, host_and_port};
use super::slots::{Slot, Slots};
use super::socket::Socket;

/// A stream that reaches the server, encrypted if it passes an `https` proxy.
type Route = MaybeHttpsStream<TokioIo<Socket>>;

type Dial = BoxCloneService<Uri, TokioIo<Socket>, BoxError>;

#[derive(Clone)]
pub(super) struct Connector {
    pub(super) slots: Arc<Slots>,
    pub(super) tcp: HttpConnector<Resolver>,
    pub(super) tls: Arc<ClientConfig>,
    /// Offers no HTTP/2, as a tunnel is asked for in HTTP/1.1.
    pub(super) proxy_tls: Arc<ClientConfig>,
    pub(super) proxies: Arc<Matcher>,
    pub(super) timeout: Duration,
}

impl Connector {
    /// The credential that a request must carry itself, as it goes to a proxy with no tunnel.
    pub(super) fn forwarding_credential(&self, uri: &Uri) -> Option<HeaderValue> {
        if uri.scheme() != Some(&Scheme::HTTP) {
            return None;
        }
        self.proxies.intercept(uri)?.basic_auth().cloned()
    }

    async fn connect(self, uri: Uri) -> Result<MaybeHttpsStream<Route>, BoxError> {
        let slot = Arc::new(self.slot(&uri).await?);
        call::reserve(&slot.connection);
        let _handshaking = slot.connection.claim();

        let (slots, tls, limit) = (self.slots.clone(), self.tls.clone(), self.timeout);
        let route = service_fn(move |uri| self.clone().route(uri, slot.clone()));
        let stream = HttpsConnector::from((route, tls)).call(uri);
        let stream = tokio::time::timeout(limit, stream).await.map_err(|_| {
            io::Error::new(io::ErrorKind::TimedOut, format!("timed out after {limit:?}"))
        })??;
        slots.count_opened();
        Ok(stream)
    }

    /// Gives up once the call has another connection. Otherwise each call that ever waited
    /// would leave a task in the queue.
    async fn slot(&self, uri: &Uri) -> Result<Slot, BoxError> {
        let origin = Origin { scheme: uri.scheme().cloned(), authority: uri.authority().cloned() };
        let mut slot = pin!(self.slots.clone().acquire(origin));
        let slot = poll_fn(|cx| match call::is_waiting() {
            true => slot.as_mut().poll(cx).map(Some),
            false => Poll::Ready(None),
        });
        Ok(slot.await.ok_or("the connection is no longer needed")?)
    }

    async fn route(self, uri: Uri, slot: Arc<Slot>) -> Result<Route, BoxError> {
        let Some(proxy) = self.proxies.intercept(&uri) else {
            return Ok(MaybeHttpsStream::Http(self.dial(slot, false).oneshot(uri).await?));
        };
        // The result has no source, so that the proxy's name is part of the root cause.
        self.through(&proxy, uri, slot).await.map_err(|error| {
            let what = format!("proxy {}", host_and_port(proxy.uri()));
            Error::caused(what, error).to_string().into()
        })
    }

    async fn through(
        &self,
        proxy: &Intercept,
        uri: Uri,
        slot: Arc<Slot>,
    ) -> Result<Route, BoxError> {
        let address = proxy.uri().clone();
        let with_tls = |dial| HttpsConnector::from((dial, self.proxy_tls.clone()));
        match proxy.uri().scheme_str().unwrap_or_default() {
            "http" | "https" if uri.scheme() == Some(&Scheme::HTTP) => {
                with_tls(self.dial(slot, true)).call(address).await
            }
            "http" | "https" => {
                let mut tunnel = Tunnel::new(address, with_tls(self.dial(slot, false)));
                if let Some(credential) = proxy.basic_auth() {
                    tunnel = tunnel.with_auth(credential.clone());
                }
                Ok(tunnel.call(uri).await?)
            }
            scheme @ ("socks5" | "socks5h") => {
                let host = address.host().unwrap_or_default();
                let address = format!("{scheme}://{host}:{}", address.port_u16().unwrap_or(1080));
                let mut socks = SocksV5::new(address.parse()?, self.dial(slot, false))
                    .local_dns(scheme == "socks5");
                if let Some((user, password)) = proxy.raw_auth() {
                    socks = socks.with_auth(user.into(), password.into());
                }
                Ok(MaybeHttpsStream::Http(socks.call(uri).await?))
            }
            other => Err(format!("{other} is not supported; use http, https or socks5").into()),
        }
    }

    /// A connector that opens the socket of this slot.
    fn dial(&self, slot: Arc<Slot>, forwards: bool) -> Dial {
        let socket = move |tcp: TokioIo<_>| Socket { tcp: tcp.into_inner(), slot, forwards };
        Dial::new(
            self.tcp.clone().map_response(socket).map_response(TokioIo::new).map_err(From::from),
        )
    }
}

impl Service<Uri> for Connector {
    type Response = MaybeHttpsStream<Route>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        Box::pin(self.clone().connect(uri))
    }
}
