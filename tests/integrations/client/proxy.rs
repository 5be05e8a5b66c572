use std::io;
use std::process::Command;

use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::TcpStream;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tower_weir::client::Client;

use super::tls::secure_provider;
use super::{chat, failure};
use crate::support::{instant, isolated, listen, refusing, start};

/// `me:p@ss`, as a proxy gets it.
const CREDENTIAL: &str = "Basic bWU6cEBzcw==";

/// Starts a proxy to the server at `origin`, whatever it is asked for. Returns its URL, with a
/// password, and the opening words of each connection.
async fn proxy(scheme: &str, origin: &str) -> (String, UnboundedReceiver<String>) {
    let ((listener, url), (seen, openings)) = (listen().await, unbounded_channel());
    let target = origin.split_once("//").unwrap().1.to_owned();
    let is_socks = scheme.starts_with("socks");
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let (seen, mut server) = (seen.clone(), TcpStream::connect(&target).await.unwrap());
            tokio::spawn(async move {
                match is_socks {
                    true => greet_in_socks(&mut client, &seen).await?,
                    false => greet_in_http(&mut client, &mut server, &seen).await?,
                }
                copy_bidirectional(&mut client, &mut server).await
            });
        }
    });
    (url.replace("http://", &format!("{scheme}://me:p%40ss@")), openings)
}

async fn greet_in_http(
    client: &mut TcpStream,
    server: &mut TcpStream,
    seen: &UnboundedSender<String>,
) -> io::Result<()> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        head.push(client.read_u8().await?.into());
    }
    seen.send(head.clone()).unwrap();
    match head.starts_with("CONNECT") {
        true => client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await,
        false => server.write_all(head.as_bytes()).await,
    }
}

/// Each message is small enough to arrive whole, and waits for its reply.
async fn greet_in_socks(client: &mut TcpStream, seen: &UnboundedSender<String>) -> io::Result<()> {
    let mut said = Vec::with_capacity(512);
    for reply in [&[5, 2][..], &[1, 0], &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]] {
        client.read_buf(&mut said).await?;
        client.write_all(reply).await?;
    }
    seen.send(String::from_utf8_lossy(&said).into()).unwrap();
    Ok(())
}

#[tokio::test]
async fn plain_http_goes_to_the_proxy_with_its_whole_url() {
    let (_sim, server) = start(instant()).await;
    let (url, mut openings) = proxy("http", &server.url()).await;
    chat(&isolated().proxy(url).build().unwrap(), &server.url()).await;

    let head = openings.try_recv().unwrap();
    assert!(head.starts_with(&format!("POST {}/v1/chat/completions ", server.url())), "{head}");
    assert!(head.contains(CREDENTIAL), "{head}");
}

#[tokio::test]
async fn https_is_tunnelled_and_the_proxy_sees_no_key() {
    let (origin, pem) = secure_provider("127.0.0.1").await;
    let (url, mut openings) = proxy("http", &origin).await;
    chat(&isolated().proxy(url).root_certificates(pem).build().unwrap(), &origin).await;

    let head = openings.try_recv().unwrap();
    assert!(head.starts_with(&origin.replace("https://", "CONNECT ")), "{head}");
    assert!(head.contains(CREDENTIAL) && !head.contains("sk-sim"), "{head}");
}

#[tokio::test]
async fn a_socks_proxy_gets_its_password_and_the_server_does_not() {
    let (sim, server) = start(instant()).await;
    let (url, mut openings) = proxy("socks5h", &server.url()).await;
    let origin = server.url().replace("127.0.0.1", "localhost");
    chat(&isolated().proxy(url).build().unwrap(), &origin).await;

    let said = openings.try_recv().unwrap();
    assert!(said.contains("p@ss") && said.contains("localhost"), "{said:?}");
    assert!(!sim.requests()[0].headers().contains_key("proxy-authorization"));
}

#[tokio::test]
async fn a_dead_proxy_is_named_without_its_password() {
    let ((_port, dead), (_sim, server)) = (refusing(), start(instant()).await);
    let builder = isolated().proxy(dead.replace("//", "//me:secret@"));
    let error = failure(&builder.clone().build().unwrap(), &server.url()).await;
    assert!(error.to_string().contains(&dead.replace("http://", "proxy ")), "{error}");
    assert!(!format!("{error} {error:?} {builder:?}").contains("secret"));
}

/// A process cannot safely change its own environment, so this test runs itself as a child.
#[tokio::test]
async fn the_default_client_takes_its_proxy_and_roots_from_the_environment() {
    if let Ok(origin) = std::env::var("WEIR_TEST_ORIGIN") {
        chat(&Client::new().unwrap(), &origin).await;
        return;
    }
    let (origin, pem) = secure_provider("127.0.0.1").await;
    let (url, mut openings) = proxy("http", &origin).await;
    let roots = format!("{}/roots-{}.pem", env!("CARGO_TARGET_TMPDIR"), std::process::id());
    std::fs::write(&roots, pem).unwrap();

    for (no_proxy, is_proxied) in [("other.test", true), ("127.0.0.1", false)] {
        let mut child = Command::new(std::env::current_exe().unwrap());
        child.arg("takes_its_proxy_and_roots_from_the_environment").envs([
            ("WEIR_TEST_ORIGIN", &*origin),
            ("SSL_CERT_FILE", &roots),
            ("HTTPS_PROXY", &url),
            ("NO_PROXY", no_proxy),
        ]);
        let output = tokio::task::spawn_blocking(move || child.output()).await.unwrap().unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        assert!(report.contains("ok. 1 passed"), "{report}");
        assert_eq!(openings.try_recv().is_ok(), is_proxied);
    }
    std::fs::remove_file(roots).unwrap();
}
