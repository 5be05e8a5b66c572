//! What a proxy adds to a stream: the delay to its first byte, and memory while it is open.

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Instant;

use anyhow::{Context, ensure};
use axum::Router;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Request};
use http_body_util::BodyExt;
use tower::ServiceExt;
use tower_weir::Body;
use tower_weir::client::Client;
use weir_bench::{median, sample};

use crate::nginx;
use crate::ours::{self, Proxy};
use crate::server::{Server, chat_url};

/// Tells the provider to fall silent after its first event.
const HOLD: &str = "x-hold";

/// The streams that are opened at once. More would overflow the listeners' queues.
const OPENING: usize = 32;

#[derive(clap::Args)]
pub struct Args {
    /// The streams that are timed through each proxy, one at a time.
    #[arg(long, default_value_t = 2001, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// The streams that are held open. Each takes two files, here and in the proxy.
    #[arg(long, default_value_t = 5000, value_parser = clap::value_parser!(u64).range(1..=8000))]
    streams: u64,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(args: &Args) -> anyhow::Result<()> {
    let (dir, provider) = (tempfile::tempdir()?, provider().await?);
    let mut proxies = Vec::new();
    for proxy in Proxy::ALL {
        proxies.push((proxy.name(), proxy.start(dir.path(), provider)?));
    }
    proxies.push(("nginx", nginx::proxy(dir.path(), provider, "proxy_buffering off;")?));

    let urls = proxies.iter().map(|(_, server)| server.chat_url()).chain([chat_url(provider)]);
    let mut delays = first_bytes(&Vec::from_iter(urls), args.rounds).await?;
    let direct = delays.pop().unwrap_or_default();
    let mut rows = Vec::new();
    for ((name, server), delay) in proxies.into_iter().zip(delays) {
        rows.push((name, delay - direct, bytes_for_each(server, args.streams).await?));
    }

    let (_, nginx_delay, nginx_bytes) = rows[rows.len() - 1];
    println!("| Proxy | Delay added to the first byte | Ratio | Memory for a stream | Ratio |");
    println!("|---|---|---|---|---|");
    for (name, delay, bytes) in rows {
        print!("| {name} | {delay:.0} µs | {:.1} |", delay / nginx_delay);
        println!(" {:.1} kB | {:.1} |", bytes / 1e3, bytes / nginx_bytes);
    }
    Ok(())
}

/// Sends a stream's first event at once, and then the rest unless it is told to hold.
async fn provider() -> anyhow::Result<SocketAddr> {
    let frames = sample::stream(5).into_body();
    let answer = async move |headers: HeaderMap, _: Bytes| {
        let events = stream::iter(frames.clone()).map(Ok::<_, Infallible>);
        let body = match headers.contains_key(HOLD) {
            true => axum::body::Body::from_stream(events.take(1).chain(stream::pending())),
            false => axum::body::Body::from_stream(events),
        };
        ([(CONTENT_TYPE, "text/event-stream")], body)
    };
    let listener = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let addr = listener.local_addr()?;
    tokio::spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());
    Ok(addr)
}

/// The median microseconds until a stream's first byte, for each of `urls`. They take turns.
async fn first_bytes(urls: &[String], rounds: u16) -> anyhow::Result<Vec<f64>> {
    let (client, mut micros) = (ours::client()?, vec![Vec::new(); urls.len()]);
    for round in 0..rounds {
        for (url, micros) in urls.iter().zip(&mut micros) {
            let (request, start) = (request(url, round.into())?, Instant::now());
            let rest = open(&client, request).await?;
            micros.push(start.elapsed().as_secs_f64() * 1e6);
            rest.bytes().await?;
        }
    }
    Ok(micros.into_iter().map(median).collect())
}

/// How much the proxy's memory grows for each stream that is held open.
async fn bytes_for_each(proxy: Server, streams: u64) -> anyhow::Result<f64> {
    let (client, url, before) = (ours::client()?, proxy.chat_url(), proxy.resident_bytes()?);
    let hold = async |number| {
        let mut request = request(&url, number)?;
        request.headers_mut().insert(HOLD, HeaderValue::from_static("yes"));
        open(&client, request).await
    };
    let _open: Vec<_> =
        stream::iter(0..streams).map(hold).buffer_unordered(OPENING).try_collect().await?;
    Ok((proxy.resident_bytes()? - before) / streams as f64)
}

fn request(url: &str, number: u64) -> anyhow::Result<Request<Body>> {
    let mut request = sample::numbered(&sample::chat(sample::MODEL, 1 << 10, true), number);
    *request.uri_mut() = url.parse()?;
    Ok(request.map(Body::from))
}

/// Reads a stream's first frame, and returns the rest.
async fn open(client: &Client, request: Request<Body>) -> anyhow::Result<Body> {
    let response = client.clone().oneshot(request).await?;
    ensure!(response.status() == 200, "a stream failed with {}", response.status());
    let mut body = response.into_body();
    body.frame().await.context("a stream is empty")??;
    Ok(body)
}
