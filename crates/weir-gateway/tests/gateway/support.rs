//! The gateway's parts within the test's own process, and ways to call them.

use std::io::Write;
use std::time::Duration;

use http::{Request, Response};
use http_body_util::BodyExt;
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tower::{BoxError, Layer, ServiceExt};
use tower_weir::client::Client;
use tower_weir::{Body, WeirLayer};
use weir_gateway::{config, proxy};

pub struct Gateway {
    pub url: String,
    pub stop: oneshot::Sender<()>,
    pub served: JoinHandle<std::io::Result<()>>,
}

pub async fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    (listener, url)
}

pub async fn gateway(upstream: &str, weir: &WeirLayer) -> Gateway {
    let ((listener, url), (stop, stopped)) = (listen().await, oneshot::channel());
    let (upstream, client) = (upstream.parse().unwrap(), weir.layer(client()));
    let served = proxy::serve(listener, upstream, client, async { _ = stopped.await });
    Gateway { url, stop, served: tokio::spawn(served) }
}

pub fn client() -> Client {
    Client::builder().no_proxy().system_roots(false).build().unwrap()
}

pub async fn send<B>(request: Request<B>) -> Response<Body>
where
    B: axum::body::HttpBody<Error: Into<BoxError>> + Send + 'static,
{
    client().oneshot(request).await.unwrap()
}

pub async fn text(body: impl axum::body::HttpBody<Error: std::fmt::Debug>) -> String {
    String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap()
}

pub fn load(contents: impl AsRef<[u8]>) -> Result<WeirLayer, String> {
    let mut file = tempfile::Builder::new().suffix("weir.toml").tempfile().unwrap();
    file.write_all(contents.as_ref()).unwrap();
    config::load(file.path()).map_err(|error| format!("{error:#}"))
}

pub async fn until(is_so: impl AsyncFn() -> bool) {
    let waiting = async {
        while !is_so().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(30), waiting).await.expect("it to come about");
}
