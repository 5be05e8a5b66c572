//! The program as an operator meets it: its flags, its log and its signals.

use serde_json::json;
use tower::ServiceExt;
use tower_weir::client::Client;
use weir_sim::{Chat, Fault, Sim};

use crate::process::{PROVIDER_KEY, Process, run};
use crate::support::{send, text, until};

fn route_to(url: &str) -> String {
    format!(
        "[[routes.smart]]\nmodel = 'sim'\nname = 'east'\nbase_url = '{url}/v1'\n\
         api_key_env = 'PROVIDER_KEY'\n"
    )
}

#[test]
fn check_needs_no_upstream_and_fails_on_an_error_or_a_warning() {
    let keys = route_to("http://127.0.0.1:1");
    for (config, listen, complaint) in [
        ("limit.rpm = 5", "0.0.0.0:0", None),
        (&keys, "127.0.0.1:0", None),
        (&keys, "0.0.0.0:0", Some("warning: ANYONE WHO CAN REACH")),
        (&keys.replace("PROVIDER", "UNSET"), "127.0.0.1:0", Some("UNSET_KEY")),
        ("limit.rpm = 0", "127.0.0.1:0", Some("line 1")),
        ("", "127.0.0.1:0", Some("warning: the configuration is empty")),
        ("limit.models.'a*b'.rpm = 5", "127.0.0.1:0", Some("matches no model")),
    ] {
        let output = run(config, &["--check", "--listen", listen]);
        let said = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(complaint.is_some().into()), "{config}: {said}");
        assert!(complaint.map_or(said.is_empty(), |part| said.contains(part)), "{config}: {said}");
    }
}

#[tokio::test]
async fn with_no_upstream_only_routed_calls_go_anywhere() {
    let sim = Sim::builder().instant().build();
    let server = sim.serve().await.unwrap();
    let gateway = Process::start(&route_to(&server.url()), &[]).await;
    let chat = Chat::new("Hello").to(&gateway.url);
    assert_eq!(send(chat.clone().model("smart").request()).await.status(), 200);
    assert_eq!(sim.requests()[0].headers()["authorization"], format!("Bearer {PROVIDER_KEY}"));

    let response = send(chat.model("other").request()).await;
    assert_eq!((response.status().as_u16(), sim.stats().calls), (404, 1));
    assert!(text(response.into_body()).await.contains("no route"));
}

#[tokio::test]
async fn hundreds_of_open_streams_do_not_hold_up_the_next_call() {
    let sim = Sim::builder().instant().fault(Fault::stall_after(2)).build();
    let server = sim.serve().await.unwrap();
    let gateway = Process::start("limit.rpm = 1000", &["--upstream", &server.url()]).await;
    let client = Client::builder()
        .no_proxy()
        .system_roots(false)
        .max_connections_per_host(1000)
        .build()
        .unwrap();
    let mut streams = Vec::new();
    // The pooled client would by default have no connection for the last of these.
    for _ in 0..=200 {
        let call = client.clone().oneshot(Chat::new("Hello").stream().to(&gateway.url).request());
        let response = tokio::time::timeout(std::time::Duration::from_secs(60), call).await;
        streams.push(response.expect("a call waits for a connection").unwrap());
    }
    assert_eq!(sim.stats().open, 201);
}

#[tokio::test]
async fn calls_take_turns_on_the_upstream_connections_that_are_allowed() {
    let sim = Sim::builder().instant().build();
    let server = sim.serve().await.unwrap();
    let flags = ["--upstream", &server.url(), "--max-upstream-connections", "1"];
    let gateway = Process::start("limit.rpm = 1000", &flags).await;
    let calls = (0..8).map(|_| send(Chat::new("Hello").to(&gateway.url).request()));
    let responses = futures_util::future::join_all(calls).await;
    assert!(responses.iter().all(|response| response.status() == 200));
    assert!(gateway.page("/metrics").await.1.contains("weir_connections_opened_total 1\n"));
}

#[test]
fn a_gateway_that_could_send_nowhere_does_not_start() {
    for config in ["limit.rpm = 5", "routes.a = [{ model = 'b' }]"] {
        let output = run(config, &["--listen", "127.0.0.1:0"]);
        assert!(!output.status.success());
        assert!(String::from_utf8(output.stderr).unwrap().contains("--upstream"));
    }
}

#[tokio::test]
async fn each_call_has_one_line_in_the_log_with_no_secret() {
    let sim = Sim::builder().instant().output_tokens(500).fault(Fault::hang().calls(2..)).build();
    let server = sim.serve().await.unwrap();
    let config = format!("prices.sim = {{ input = 2, output = 8 }}\n{}", route_to(&server.url()));
    let gateway = Process::start(&config, &[]).await;
    let chat = Chat::sized(1000, 500).model("smart").stream_with_usage().to(&gateway.url);
    text(send(chat.clone().header("x-request-id", "a \"b\"").request()).await.into_body()).await;

    let line = gateway.logged("call", 1).await;
    let expected = json!({
        "request_id": "a \"b\"", "status": 200, "verdict": "success", "model": "sim",
        "target": "east", "attempts": 1, "input_tokens": 1000, "output_tokens": 500, "cost": 0.006,
    });
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(&line[name], value, "{name}");
    }
    assert!(line["wait_ms"].is_u64());

    let abandoned = tokio::spawn(send(chat.request()));
    until(async || sim.stats().open == 1).await;
    abandoned.abort();
    let line = gateway.logged("call", 2).await;
    assert_eq!((&line["verdict"], line.get("status")), (&json!("cancelled"), None));
    assert!(!gateway.whole_log().contains("sk-") && !gateway.whole_log().contains("river"));
}

#[tokio::test]
async fn a_call_that_never_got_a_response_still_says_how_many_attempts_it_took() {
    let server = Sim::builder().fault(Fault::disconnect()).build().serve().await.unwrap();
    let config = "retry = { attempts = 3, base_delay = '1ms' }";
    let gateway = Process::start(config, &["--upstream", &server.url()]).await;
    let response = send(Chat::new("Hello").to(&gateway.url).request()).await;
    assert_eq!(response.status(), 502);
    assert!(response.headers()["server-timing"].to_str().unwrap().ends_with("attempts;desc=3"));
}

#[cfg(unix)]
#[tokio::test]
async fn a_gateway_that_is_stopping_says_so_and_finishes_its_calls() {
    let sim = Sim::builder().instant().slots(0).build();
    let server = sim.serve().await.unwrap();
    let mut gateway = Process::start("[limit]", &["--upstream", &server.url()]).await;
    assert_eq!(gateway.page("/health").await.0, 200);
    let call = tokio::spawn(send(Chat::new("Hello").to(&gateway.url).request()));
    until(async || sim.stats().queued == 1).await;

    gateway.signal("TERM");
    until(async || gateway.page("/health").await.0 == 503).await;
    sim.set_slots(1);
    assert_eq!(call.await.unwrap().status(), 200);
    let exit = tokio::task::spawn_blocking(move || gateway.child.wait());
    assert!(exit.await.unwrap().unwrap().success());
}
