//! Servers and waits that the tests share.

use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket};
use tower_weir::WeirLayer;
use tower_weir::client::{Client, ClientBuilder};
use weir_sim::{Builder, Chat, Server, Sim};

/// Only a test that has failed waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// A provider that answers at once.
pub fn instant() -> Builder {
    Sim::builder().instant()
}

pub async fn start(sim: Builder) -> (Sim, Server) {
    let sim = sim.build();
    let server = sim.serve().await.unwrap();
    (sim, server)
}

/// A client that takes nothing from this machine's settings.
pub fn isolated() -> ClientBuilder {
    Client::builder().no_proxy().system_roots(false).dns_ttl(Duration::ZERO)
}

/// reqwest, likewise.
pub fn plain_reqwest() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap()
}

/// The whole stack with quick retries, and these lines of configuration.
pub fn weir(config: &str) -> WeirLayer {
    let config = format!("retry.base_delay = '1ms'\n{config}");
    WeirLayer::from_config(toml::from_str(&config).unwrap()).unwrap()
}

/// Configuration that turns on the layers that are off by default.
pub const SHARING: &str = "cache.ttl = '5m'\nsingle_flight = {}";

pub fn chat_url(server: &Server) -> String {
    format!("{}/v1/chat/completions", server.url())
}

pub fn json(chat: Chat) -> serde_json::Value {
    serde_json::from_slice(&chat.body()).unwrap()
}

/// Serves a router, and returns its origin.
pub async fn serve(router: axum::Router) -> String {
    let (listener, origin) = listen().await;
    tokio::spawn(axum::serve(listener, router).into_future());
    origin
}

/// A listener on a free port, and its `http` origin.
pub async fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let origin = format!("http://{}", listener.local_addr().unwrap());
    (listener, origin)
}

/// An origin that refuses connections for as long as the socket holds its port.
pub fn refusing() -> (TcpSocket, String) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let origin = format!("http://{}", socket.local_addr().unwrap());
    (socket, origin)
}

/// Turns a hang into a failure.
pub async fn soon<F: IntoFuture>(future: F) -> F::Output {
    tokio::time::timeout(PATIENCE, future).await.expect("it should have finished by now")
}

pub async fn until(condition: impl Fn() -> bool) {
    soon(async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    })
    .await;
}
