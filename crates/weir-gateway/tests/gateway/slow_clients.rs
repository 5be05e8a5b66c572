//! Clients that are idle, slow or stalled.

use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tower::{Layer, ServiceExt};
use tower_weir::WeirLayer;
use tower_weir::client::Client;
use weir_gateway::proxy;
use weir_gateway::server::{self, Bounds};
use weir_sim::{Chat, Fault, Server, Sim};

use crate::support::{client, listen, send, text, until};

const TIMEOUT: Duration = Duration::from_millis(500);

/// The URL of a gateway with a short timeout for clients.
async fn gateway(provider: &Server, max_connections: u32) -> String {
    let (listener, url) = listen().await;
    let proxy = proxy::service(provider.url().parse().unwrap(), WeirLayer::new().layer(client()));
    let bounds = Bounds { timeout: TIMEOUT, max_connections: max_connections.try_into().unwrap() };
    tokio::spawn(server::serve(listener, proxy, bounds, std::future::pending()));
    url
}

async fn connect_and_write(url: &str, bytes: &str) -> TcpStream {
    let mut socket = TcpStream::connect(&url["http://".len()..]).await.unwrap();
    socket.write_all(bytes.as_bytes()).await.unwrap();
    socket
}

/// All that the gateway sends before it closes the connection.
async fn until_closed(mut socket: TcpStream) -> String {
    let mut received = String::new();
    let closed = timeout(Duration::from_secs(30), socket.read_to_string(&mut received));
    closed.await.expect("the gateway to close the connection").unwrap();
    received
}

#[tokio::test]
async fn a_client_that_stops_sending_is_disconnected() {
    let provider = Sim::builder().instant().build().serve().await.unwrap();
    let url = gateway(&provider, 10).await;
    let head =
        "POST /v1/chat/completions HTTP/1.1\r\nhost: a\r\ncontent-type: application/json\r\n";
    for (sent, answer) in [
        (String::new(), ""),
        (head.to_owned(), ""),
        (format!("{head}content-length: 50\r\n\r\n{{"), "HTTP/1.1 400"),
        ("GET /v1/models HTTP/1.1\r\nhost: a\r\n\r\n".to_owned(), "HTTP/1.1 200"),
    ] {
        let received = until_closed(connect_and_write(&url, &sent).await).await;
        assert_eq!(received.get(..12).unwrap_or_default(), answer, "{sent}");
    }
}

#[tokio::test]
async fn a_client_that_stops_reading_loses_its_call() {
    for http2 in [false, true] {
        let sim = Sim::builder().instant().output_tokens(1_000_000).build();
        let provider = sim.serve().await.unwrap();
        let url = gateway(&provider, 10).await;
        let builder = Client::builder().no_proxy().system_roots(false);
        let client = if http2 { builder.http2_only() } else { builder }.build().unwrap();
        // A long name makes each event large, so that the sockets' buffers fill soon.
        let chat = Chat::new("Hello").model(&"m".repeat(20_000)).stream().to(&url);
        let unread = client.oneshot(chat.request()).await.unwrap();

        until(async || sim.stats().abandoned == 1).await;
        assert!(unread.into_body().bytes().await.is_err());
    }
}

#[tokio::test]
async fn a_slow_provider_is_not_held_against_the_client() {
    let sim = Sim::builder().latency(TIMEOUT * 2, TIMEOUT * 2).output_tokens(1).build();
    sim.inject(Fault::slow(TIMEOUT));
    let provider = sim.serve().await.unwrap();
    let response = send(Chat::new("Hello").stream().to(gateway(&provider, 10).await).request());
    assert!(text(response.await.into_body()).await.ends_with("[DONE]\n\n"));
}

#[tokio::test]
async fn a_connection_beyond_the_bound_waits_for_a_place() {
    let sim = Sim::builder().instant().slots(0).build();
    let provider = sim.serve().await.unwrap();
    let url = gateway(&provider, 2).await;
    let calls = [(); 3].map(|()| tokio::spawn(send(Chat::new("Hello").to(&url).request())));
    until(async || sim.stats().queued == 2).await;
    tokio::time::sleep(TIMEOUT).await;
    assert_eq!(sim.stats().calls, 2);

    sim.set_slots(3);
    for call in calls {
        assert_eq!(call.await.unwrap().status(), 200);
    }
}
