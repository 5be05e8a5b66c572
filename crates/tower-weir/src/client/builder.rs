//! The client's settings, and putting its pool, connector and TLS together from them.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::Uri;
use hyper_util::client::legacy;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};

use super::connect::Connector;
use super::dns::{self, Resolver};
use super::error::Error;
use super::service::Client;
use super::slots::Slots;
use crate::support::setting::FOREVER;

/// The most that Linux accepts as a keep-alive time.
const MAX_KEEPALIVE: Duration = Duration::from_secs(32_767);

impl Client {
    /// A client with the defaults that [`ClientBuilder`] lists.
    ///
    /// This reads the system's root certificates from disk, so make one client and clone it.
    pub fn new() -> Result<Self, Error> {
        Self::builder().build()
    }

    /// Starts from the defaults.
    pub fn builder() -> ClientBuilder {
        ClientBuilder::default()
    }
}

/// The settings of a [`Client`].
#[derive(Clone)]
#[must_use]
pub struct ClientBuilder {
    idle_timeout: Duration,
    max_connections_per_host: usize,
    max_connections: usize,
    connect_timeout: Duration,
    tcp_keepalive: Duration,
    #[cfg(feature = "hickory")]
    dns_ttl: Duration,
    versions: Versions,
    system_roots: bool,
    roots: Vec<Vec<u8>>,
    proxy: Proxy,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Versions {
    Negotiated,
    Http1,
    Http2,
}

#[derive(Clone)]
enum Proxy {
    FromEnvironment,
    Url(String),
    Direct,
}

impl Default for ClientBuilder {
    fn default() -> Self {
        Self {
            idle_timeout: Duration::from_secs(120),
            max_connections_per_host: 200,
            max_connections: 1_000,
            connect_timeout: Duration::from_secs(10),
            tcp_keepalive: Duration::from_secs(30),
            #[cfg(feature = "hickory")]
            dns_ttl: Duration::from_secs(300),
            versions: Versions::Negotiated,
            system_roots: true,
            roots: Vec::new(),
            proxy: Proxy::FromEnvironment,
        }
    }
}

impl ClientBuilder {
    /// How long an idle connection may be reused. Default 120 s; zero turns reuse off.
    pub fn idle_timeout(mut self, timeout: Duration) -> Self {
        self.idle_timeout = timeout.min(FOREVER);
        self
    }

    /// The most connections open to one scheme, host and port, idle ones included. Default 200.
    pub fn max_connections_per_host(mut self, max: usize) -> Self {
        self.max_connections_per_host = max;
        self
    }

    /// The most connections open in all. Default 1,000.
    ///
    /// At this limit, idle connections are closed to make room, and busy hosts take turns.
    pub fn max_connections(mut self, max: usize) -> Self {
        self.max_connections = max;
        self
    }

    /// The time allowed for DNS, TCP, a proxy's handshake and TLS together. Default 10 s.
    ///
    /// Waiting for room under the connection limits does not count.
    pub fn connect_timeout(mut self, timeout: Duration) -> Self {
        self.connect_timeout = timeout.min(FOREVER);
        self
    }

    /// The silence before each TCP keep-alive probe. Default 30 s; zero turns probes off.
    ///
    /// Probes stop a NAT from forgetting a connection while a model thinks. Systems count this
    /// in whole seconds, from one second to about nine hours.
    pub fn tcp_keepalive(mut self, interval: Duration) -> Self {
        self.tcp_keepalive = interval;
        self
    }

    /// The longest that a DNS answer is kept, if its own TTL allows. Default 300 s.
    ///
    /// Zero turns the cache off and uses the system's resolver.
    #[cfg(feature = "hickory")]
    pub fn dns_ttl(mut self, ttl: Duration) -> Self {
        self.dns_ttl = ttl.min(FOREVER);
        self
    }

    /// Never uses HTTP/2, which by default is used where TLS negotiates it.
    ///
    /// All HTTP/2 calls to a host share one connection, so the server's limit on streams, often
    /// 100, caps the calls in flight. With HTTP/1.1 only the connection limits do.
    pub fn http1_only(mut self) -> Self {
        self.versions = Versions::Http1;
        self
    }

    /// Always uses HTTP/2, even without TLS.
    pub fn http2_only(mut self) -> Self {
        self.versions = Versions::Http2;
        self
    }

    /// Also trusts every certificate in this PEM text.
    pub fn root_certificates(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.roots.push(pem.into());
        self
    }

    /// Whether to trust the system's roots, or those that `SSL_CERT_FILE` and `SSL_CERT_DIR`
    /// name. Default true.
    pub fn system_roots(mut self, trust: bool) -> Self {
        self.system_roots = trust;
        self
    }

    /// Sends every call through this `http`, `https`, `socks5` or `socks5h` proxy. The URL may
    /// have a user and password.
    ///
    /// By default `HTTPS_PROXY`, `HTTP_PROXY`, `ALL_PROXY` and `NO_PROXY` decide, in upper or
    /// lower case.
    pub fn proxy(mut self, url: impl Into<String>) -> Self {
        self.proxy = Proxy::Url(url.into());
        self
    }

    /// Connects directly, whatever the environment says.
    pub fn no_proxy(mut self) -> Self {
        self.proxy = Proxy::Direct;
        self
    }

    /// Makes the client.
    ///
    /// # Errors
    ///
    /// If a limit or the connect timeout is zero, or a certificate or proxy is unreadable.
    pub fn build(self) -> Result<Client, Error> {
        for (setting, is_zero) in [
            ("max_connections", self.max_connections == 0),
            ("max_connections_per_host", self.max_connections_per_host == 0),
            ("connect_timeout", self.connect_timeout.is_zero()),
        ] {
            if is_zero {
                return Err(Error::invalid(format!("{setting} must be more than zero")));
            }
        }
        let proxy_tls = self.tls()?;
        let mut tls = proxy_tls.clone();
        tls.alpn_protocols = match self.versions {
            Versions::Negotiated => vec![b"h2".into(), b"http/1.1".into()],
            Versions::Http1 => vec![b"http/1.1".into()],
            Versions::Http2 => vec![b"h2".into()],
        };
        let connector = Connector {
            slots: Arc::new(Slots::new(self.max_connections_per_host, self.max_connections)),
            tcp: self.tcp(),
            tls: Arc::new(tls),
            proxy_tls: Arc::new(proxy_tls),
            proxies: Arc::new(self.proxies()?),
            timeout: self.connect_timeout,
        };
        let pool = legacy::Client::builder(TokioExecutor::new())
            .timer(TokioTimer::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(self.idle_timeout)
            .pool_max_idle_per_host(if self.idle_timeout.is_zero() { 0 } else { usize::MAX })
            .http2_only(self.versions == Versions::Http2)
            .build(connector.clone());
        Ok(Client::from_parts(pool, connector))
    }

    fn tcp(&self) -> HttpConnector<Resolver> {
        #[cfg(feature = "hickory")]
        let resolver = dns::caching(self.dns_ttl);
        #[cfg(not(feature = "hickory"))]
        let resolver = dns::system();

        let keepalive = Some(self.tcp_keepalive)
            .filter(|interval| !interval.is_zero())
            .map(|interval| interval.clamp(Duration::from_secs(1), MAX_KEEPALIVE));
        let mut tcp = HttpConnector::new_with_resolver(resolver);
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(keepalive);
        tcp.set_keepalive_interval(keepalive);
        // It is split among a host's addresses, so that a dead one leaves time for the next.
        tcp.set_connect_timeout(Some(self.connect_timeout));
        tcp
    }

    fn tls(&self) -> Result<ClientConfig, Error> {
        let mut roots = RootCertStore::empty();
        if self.system_roots {
            let found = rustls_native_certs::load_native_certs();
            // Not an error: a bare container may only ever call plain HTTP.
            if roots.add_parsable_certificates(found.certs).0 == 0 {
                tracing::warn!(errors = ?found.errors, "the system has no root certificates");
            }
        }
        for pem in &self.roots {
            add_roots(&mut roots, pem)?;
        }
        // Left to choose, rustls panics when a program's crates enable more than one provider.
        let provider = CryptoProvider::get_default().cloned();
        let provider = provider.unwrap_or_else(|| Arc::new(aws_lc_rs::default_provider()));
        let config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| Error::caused("cannot set up TLS", error))?;
        Ok(config.with_root_certificates(roots).with_no_client_auth())
    }

    fn proxies(&self) -> Result<Matcher, Error> {
        match &self.proxy {
            Proxy::FromEnvironment => Ok(Matcher::from_env()),
            Proxy::Direct => Ok(Matcher::builder().build()),
            Proxy::Url(url) => {
                // The matcher ignores a URL that it cannot read, and calls would go direct.
                let proxies = Matcher::builder().all(url).build();
                match proxies.intercept(&Uri::from_static("http://localhost")) {
                    Some(_) => Ok(proxies),
                    None => Err(Error::invalid("proxy must be a URL such as http://host:3128")),
                }
            }
        }
    }
}

fn add_roots(roots: &mut RootCertStore, pem: &[u8]) -> Result<(), Error> {
    const UNREADABLE: &str = "cannot read root_certificates";
    let before = roots.len();
    let pem = pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem);
    for certificate in CertificateDer::pem_slice_iter(pem) {
        let certificate = certificate.map_err(|error| Error::caused(UNREADABLE, error))?;
        roots.add(certificate).map_err(|error| Error::caused(UNREADABLE, error))?;
    }
    if roots.len() == before {
        return Err(Error::caused(UNREADABLE, "no BEGIN CERTIFICATE line"));
    }
    Ok(())
}

/// Leaves out the proxy, whose URL may have a password.
impl fmt::Debug for ClientBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientBuilder")
            .field("idle_timeout", &self.idle_timeout)
            .field("max_connections_per_host", &self.max_connections_per_host)
            .field("max_connections", &self.max_connections)
            .field("connect_timeout", &self.connect_timeout)
            .field("versions", &self.versions)
            .finish_non_exhaustive()
    }
}
