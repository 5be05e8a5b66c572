//! The gateway's parts on real sockets, in front of the simulator.

use std::io::Write;
use std::process::{Command, Stdio};
use std::time::Duration;

use axum::Router;
use axum::response::AppendHeaders;
use http::{Request, Response};
use http_body_util::BodyExt;
use serde_json::Value;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tower::{BoxError, Layer, ServiceExt};
use tower_weir::client::Client;
use tower_weir::{Body, WeirLayer};
use weir_gateway::{Upstream, config, proxy, status};
use weir_sim::{Chat, Fault, Sim};

struct Gateway {
    url: String,
    stop: oneshot::Sender<()>,
    served: JoinHandle<std::io::Result<()>>,
}

async fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    (listener, url)
}

async fn gateway(upstream: &str, weir: &WeirLayer) -> Gateway {
    let ((listener, url), (stop, stopped)) = (listen().await, oneshot::channel());
    let (upstream, client) = (upstream.parse().unwrap(), weir.layer(client()));
    let served = proxy::serve(listener, upstream, client, async { _ = stopped.await });
    Gateway { url, stop, served: tokio::spawn(served) }
}

fn client() -> Client {
    Client::builder().no_proxy().system_roots(false).build().unwrap()
}

async fn send<B>(request: Request<B>) -> Response<Body>
where
    B: axum::body::HttpBody<Error: Into<BoxError>> + Send + 'static,
{
    client().oneshot(request).await.unwrap()
}

async fn text(body: impl axum::body::HttpBody<Error: std::fmt::Debug>) -> String {
    String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap()
}

fn load(contents: impl AsRef<[u8]>) -> Result<WeirLayer, String> {
    let mut file = tempfile::Builder::new().suffix("weir.toml").tempfile().unwrap();
    file.write_all(contents.as_ref()).unwrap();
    config::load(file.path()).map_err(|error| format!("{error:#}"))
}

#[tokio::test]
async fn a_call_goes_to_the_upstream_with_its_path_credential_and_body() {
    let sim = Sim::builder().instant().build();
    let server = sim.serve().await.unwrap();
    let gateway = gateway(&format!("{}/base/", server.url()), &WeirLayer::new()).await;
    let chat = Chat::new("Hello").to(&gateway.url);
    let mut request = chat.request();
    *request.uri_mut() = format!("{}?api-version=a%20b", request.uri()).parse().unwrap();
    assert_eq!(send(request).await.status(), 200);

    let seen = &sim.requests()[0];
    assert_eq!(seen.uri(), "/base/v1/chat/completions?api-version=a%20b");
    assert_eq!(seen.headers()["host"], server.addr().to_string());
    assert_eq!(seen.headers()["authorization"], "Bearer sk-sim");
    assert_eq!(seen.body(), &chat.body());
}

#[tokio::test]
async fn hop_by_hop_headers_go_no_further_in_either_direction() {
    const HEADERS: [(&str, &str); 6] = [
        ("connection", "keep-alive, X-Hop"),
        ("x-hop", "1"),
        ("keep-alive", "timeout=5"),
        ("proxy-authorization", "Basic eDp5"),
        ("te", "gzip"),
        ("x-kept", "1"),
    ];
    let known = |headers: &http::HeaderMap| {
        Vec::from_iter(HEADERS.iter().map(|it| it.0).filter(|&name| headers.contains_key(name)))
    };
    let echo = async move |headers| (AppendHeaders(HEADERS), known(&headers).join(" "));
    let ((upstream, upstream_url), (listener, url)) = (listen().await, listen().await);
    tokio::spawn(axum::serve(upstream, Router::new().fallback(echo)).into_future());
    let never = std::future::pending();
    tokio::spawn(proxy::serve(listener, upstream_url.parse().unwrap(), client(), never));

    let request = HEADERS.iter().fold(Request::get(url), |it, &(name, v)| it.header(name, v));
    let response = send(request.body(String::new()).unwrap()).await;
    assert_eq!(known(response.headers()), ["x-kept"]);
    assert_eq!(text(response.into_body()).await, "x-kept");
}

#[tokio::test]
async fn a_stream_is_passed_on_before_it_ends_and_ends_when_its_caller_leaves() {
    let sim = Sim::builder().instant().fault(Fault::stall_after(1)).build();
    let server = sim.serve().await.unwrap();
    let gateway = gateway(&server.url(), &WeirLayer::new()).await;
    let mut body = send(Chat::new("Hello").stream().to(&gateway.url).request()).await.into_body();
    assert!(body.frame().await.unwrap().unwrap().into_data().unwrap().starts_with(b"data: "));
    assert_eq!(sim.stats().open, 1);
    drop(body);
    until(async || sim.stats().abandoned == 1).await;
}

#[tokio::test]
async fn a_stream_that_breaks_does_not_end_cleanly() {
    let server = Sim::builder().fault(Fault::close_after(5)).build().serve().await.unwrap();
    let gateway = gateway(&server.url(), &WeirLayer::new()).await;
    let response = send(Chat::new("Hello").stream().to(&gateway.url).request()).await;
    assert!(response.into_body().bytes().await.is_err());
}

#[tokio::test]
async fn an_upstream_that_does_not_answer_gives_a_502_without_the_query() {
    let server = Sim::builder().fault(Fault::disconnect()).build().serve().await.unwrap();
    let gateway = gateway(&server.url(), &load("retry.attempts = 1").unwrap()).await;
    let request = Request::get(format!("{}/v1/models?key=secret", gateway.url));
    let response = send(request.body(String::new()).unwrap()).await;
    assert_eq!(response.status(), 502);
    let body: Value = serde_json::from_str(&text(response.into_body()).await).unwrap();
    let message = body["error"]["message"].as_str().unwrap();
    assert!(message.contains(&server.addr().to_string()) && !message.contains("secret"), "{body}");
}

#[tokio::test]
async fn shutting_down_takes_no_new_calls_and_finishes_those_in_flight() {
    let (upstream, upstream_url) = listen().await;
    let (arrived, mut arrivals) = tokio::sync::mpsc::unbounded_channel();
    let answer_when_told = async move || {
        let (tell, told) = oneshot::channel::<&str>();
        arrived.send(tell).unwrap();
        told.await.unwrap()
    };
    tokio::spawn(axum::serve(upstream, Router::new().fallback(answer_when_told)).into_future());
    let Gateway { url, stop, served } = gateway(&upstream_url, &WeirLayer::new()).await;
    let call = tokio::spawn(send(Request::get(&url).body(String::new()).unwrap()));
    let tell = arrivals.recv().await.unwrap();

    stop.send(()).unwrap();
    until(async || TcpStream::connect(&url["http://".len()..]).await.is_err()).await;
    assert!(!served.is_finished());
    tell.send("late").unwrap();
    assert_eq!(text(call.await.unwrap().into_body()).await, "late");
    served.await.unwrap().unwrap();
}

async fn until(is_so: impl AsyncFn() -> bool) {
    let waiting = async {
        while !is_so().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(30), waiting).await.expect("it to come about");
}

/// `/metrics` and `/status` after a retry, a hit and a refusal.
async fn pages() -> (String, Value) {
    static RECORDER: std::sync::LazyLock<metrics_exporter_prometheus::PrometheusHandle> =
        std::sync::LazyLock::new(|| status::install_recorder().unwrap());
    let weir = load(
        "cache = {}\nretry.base_delay = '1ms'\nlimit.rpm = 100\nbudget.limit = 5\n\
         prices.sim = { input = 2, output = 8 }",
    );
    let weir = weir.unwrap();
    let pages = status::pages(weir.clone(), RECORDER.clone());
    let sim = Sim::builder().instant().fault(Fault::status(503).calls(1..=1)).build();
    let server = sim.serve().await.unwrap();
    let gateway = gateway(&server.url(), &weir).await;
    let chat = Chat::sized(1000, 500).stream_with_usage().to(&gateway.url);
    for chat in [chat.clone(), chat.clone(), chat.model("a \"name\"\\\n")] {
        text(send(chat.request()).await.into_body()).await;
    }
    let page = async |path: &str| {
        let request = Request::get(path).body(String::new()).unwrap();
        text(pages.clone().oneshot(request).await.unwrap().into_body()).await
    };
    until(async || page("/metrics").await.contains("weir_budget_used_ratio{")).await;
    (page("/metrics").await, serde_json::from_str(&page("/status").await).unwrap())
}

#[tokio::test]
async fn the_pages_show_what_the_calls_cost() {
    let (metrics, status) = pages().await;
    assert!(metrics.contains("weir_cost_nanos_total{model=\"sim\"}"), "{metrics}");
    assert!(metrics.contains("weir_connections_opened_total"), "{metrics}");
    assert_eq!(status["models"][0]["cost"], 0.006);
    assert_eq!(status["budgets"][0]["spent"], 0.006);
    assert_eq!(status["circuits"][0]["state"], "closed");
}

#[tokio::test]
#[ignore = "needs promtool"]
async fn promtool_accepts_the_metrics() {
    let (metrics, _) = pages().await;
    let mut promtool =
        Command::new("promtool").args(["check", "metrics"]).stdin(Stdio::piped()).spawn().unwrap();
    promtool.stdin.take().unwrap().write_all(metrics.as_bytes()).unwrap();
    assert!(promtool.wait().unwrap().success(), "{metrics}");
}

#[test]
fn a_configuration_reads_the_same_with_crlf_and_a_byte_order_mark() {
    let clean = include_str!("../gateway.toml").replace('\r', "");
    let settings = |text: &str| format!("{:?}", load(text).unwrap());
    assert_eq!(settings(&format!("\u{feff}{}", clean.replace('\n', "\r\n"))), settings(&clean));
    assert_ne!(settings(&clean), settings(""));
}

#[test]
fn a_bad_configuration_gets_its_file_line_and_cause() {
    for (text, parts) in [
        (&b"\xef\xbb\xbf[limit]\r\n\r\nrmp = 5\r\n"[..], ["line 3", "unknown field `rmp`"]),
        (b"[limit]\nrpm = 0", ["line 2", "rpm = 0"]),
        (b"[cache]\nttl = 5m", ["line 2", "ttl = 5m"]),
        (b"[budget]\nlimit = 5", ["budget", "prices"]),
        (b"\xff\xfe[\0", ["cannot use", "UTF-8"]),
    ] {
        let error = load(text).unwrap_err();
        assert!(parts.iter().chain(&["weir.toml: "]).all(|part| error.contains(part)), "{error}");
    }
}

#[test]
fn an_upstream_is_a_plain_http_url_and_its_error_quotes_no_secret() {
    for url in ["", "host:80", "ftp://host", "http://me:secret@host", "http://host/?key=secret"] {
        let error = format!("{:#}", url.parse::<Upstream>().unwrap_err());
        assert!(error.contains("URL") && !error.contains("secret"), "{error}");
    }
}
