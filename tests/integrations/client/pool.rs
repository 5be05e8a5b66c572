use std::io::{BufRead, BufReader, Write};
use std::net::Shutdown;
use std::time::Duration;

use http::{Request, Version};
use metrics_util::debugging::{DebugValue, DebuggingRecorder};
use tower::ServiceExt;
use weir_sim::{Chat, Fault, History};

use super::{chat, failure, load, send};
use crate::support::{instant, isolated, listen, refusing, soon, start, until};

#[tokio::test(flavor = "multi_thread")]
async fn ten_thousand_calls_from_fifty_callers_reuse_99_percent() {
    let (sim, server) = start(instant().history(History::Totals)).await;
    let client = isolated().build().unwrap();
    load(&client, &server.url(), 50, 200).await;

    let (calls, accepted) = (sim.stats().calls, server.connections());
    println!("the server saw {calls} calls on {accepted} connections");
    assert_eq!(calls, 10_000);
    assert!(accepted <= 100);
    assert!(client.connections().reused() >= calls - accepted);
}

#[tokio::test]
async fn opened_and_reused_connections_are_counted_and_reported() {
    let recorder = DebuggingRecorder::new();
    let _recording = metrics::set_default_local_recorder(&recorder);
    let (_sim, server) = start(instant()).await;
    let client = isolated().http2_only().build().unwrap();
    load(&client, &server.url(), 1, 4).await;

    let counts = client.connections();
    assert_eq!((counts.open(), counts.opened(), counts.reused()), (1, 1, 3));
    let snapshot = recorder.snapshotter().snapshot().into_vec();
    let reported = |name| &snapshot.iter().find(|(key, ..)| key.key().name() == name).unwrap().3;
    assert_eq!(reported("weir_connections_opened_total"), &DebugValue::Counter(1));
    assert_eq!(reported("weir_connections_reused_total"), &DebugValue::Counter(3));
}

/// The runtime is blocked while the server hangs up, so it has had no chance to notice.
#[tokio::test]
async fn a_pooled_connection_that_the_server_closed_does_not_fail_the_next_call() {
    const CALLS: usize = 20;
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    let (accepted, connections) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().take(CALLS).map(Result::unwrap) {
            BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
            stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok").unwrap();
            accepted.send(stream).unwrap();
        }
    });

    let client = isolated().build().unwrap();
    for _ in 0..CALLS {
        let request = Request::post(&url).body(String::new()).unwrap();
        let response = soon(client.clone().oneshot(request)).await.unwrap();
        assert_eq!(response.into_body().bytes().await.unwrap(), "ok");
        tokio::time::sleep(Duration::from_millis(2)).await;
        // Dropping would not close it while another test's child process holds a copy.
        connections.recv().unwrap().shutdown(Shutdown::Both).unwrap();
        std::thread::sleep(Duration::from_millis(2));
    }
}

#[tokio::test]
async fn a_call_that_the_server_read_is_not_sent_again() {
    let (sim, server) = start(instant().fault(Fault::disconnect().calls(2..=2))).await;
    let client = isolated().build().unwrap();
    chat(&client, &server.url()).await;

    let error = failure(&client, &server.url()).await;
    assert!(!error.is_connect());
    assert!(error.to_string().starts_with("no response from 127.0.0.1:"), "{error}");
    assert_eq!(sim.stats().calls, 2);
}

#[tokio::test]
async fn an_idle_connection_closes_after_the_idle_timeout() {
    let (_sim, server) = start(instant()).await;
    let client = isolated().idle_timeout(Duration::from_millis(20)).build().unwrap();
    chat(&client, &server.url()).await;
    until(|| client.connections().open() == 0).await;
}

#[tokio::test]
async fn an_idle_timeout_of_zero_turns_reuse_off() {
    let (_sim, server) = start(instant()).await;
    let client = isolated().idle_timeout(Duration::ZERO).max_connections(2).build().unwrap();
    load(&client, &server.url(), 4, 3).await;
    assert_eq!(server.connections(), 12);
}

#[tokio::test]
async fn http2_calls_share_one_connection() {
    let (_sim, server) = start(instant()).await;
    let client = isolated().http2_only().build().unwrap();
    load(&client, &server.url(), 20, 5).await;
    assert_eq!(chat(&client, &server.url()).await, Version::HTTP_2);
    assert_eq!(server.connections(), 1);
}

#[tokio::test]
async fn a_request_that_arrived_over_http2_can_be_sent_on_over_http1() {
    let (_sim, server) = start(instant()).await;
    let mut request = Chat::new("Hi").to(server.url()).request();
    *request.version_mut() = Version::HTTP_2;
    assert_eq!(isolated().build().unwrap().oneshot(request).await.unwrap().status(), 200);
}

#[tokio::test]
async fn a_host_name_is_resolved() {
    let (_sim, server) = start(instant()).await;
    let origin = server.url().replace("127.0.0.1", "localhost");
    chat(&isolated().build().unwrap(), &origin).await;
}

#[tokio::test]
async fn a_refused_connection_names_the_host_and_cause_but_no_secret() {
    let (_port, origin) = refusing();
    let client = isolated().build().unwrap();
    let url = format!("{}/secret?key=secret&", origin.replace("//", "//me:secret@"));
    let error = failure(&client, &url).await;

    assert!(error.is_connect());
    let text = error.to_string();
    assert!(text.starts_with("cannot connect to 127.0.0.1:") && text.contains("refused"), "{text}");
    assert!(!format!("{error} {error:?}").contains("secret"));
    assert_eq!(client.connections().open(), 0);
}

#[tokio::test]
async fn the_connect_timeout_covers_the_tls_handshake() {
    let (_silent, origin) = listen().await;
    let client = isolated().connect_timeout(Duration::from_millis(50)).build().unwrap();
    let error = failure(&client, &origin.replace("http", "https")).await;
    assert!(error.is_connect());
    assert!(error.to_string().ends_with("timed out after 50ms"), "{error}");
}

#[tokio::test]
async fn a_url_without_a_scheme_is_an_error() {
    let error = send(&isolated().build().unwrap(), Chat::new("Hi").to("")).await.unwrap_err();
    assert_eq!(error.to_string(), "the URL must start with http:// or https://");
}

#[tokio::test]
async fn the_longest_durations_work() {
    let (_sim, server) = start(instant()).await;
    let forever = Duration::MAX;
    let client = isolated().idle_timeout(forever).connect_timeout(forever).tcp_keepalive(forever);
    load(&client.build().unwrap(), &server.url(), 1, 2).await;
}

#[test]
fn a_senseless_setting_is_an_error_that_names_it() {
    for (builder, name) in [
        (isolated().max_connections(0), "max_connections "),
        (isolated().max_connections_per_host(0), "max_connections_per_host "),
        (isolated().connect_timeout(Duration::ZERO), "connect_timeout "),
        (isolated().proxy("not a URL"), "proxy "),
        (isolated().root_certificates("not PEM"), "root_certificates"),
    ] {
        let error = builder.build().unwrap_err().to_string();
        assert!(error.contains(name), "{error}");
    }
}
