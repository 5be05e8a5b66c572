//! SIGHUP.

#![cfg(unix)]

use weir_sim::{Chat, Sim};

use crate::process::Process;
use crate::support::{send, text, until};

#[tokio::test]
async fn a_reload_drops_no_stream_and_no_waiting_call() {
    let sim = Sim::builder().instant().slots(0).build();
    let server = sim.serve().await.unwrap();
    let gateway = Process::start("limit.rpm = 1", &["--upstream", &server.url()]).await;
    let chat = Chat::new("Hello").stream().to(&gateway.url);
    let calls = [(); 2].map(|()| tokio::spawn(send(chat.request())));
    until(async || gateway.page("/status").await.1.contains(r#""queued":1"#)).await;

    gateway.reload("limit.rpm = 3\nroutes.smart = [{ model = 'sim' }]");
    assert_eq!(gateway.logged("reloaded", 1).await["level"], "INFO");
    sim.set_slots(9);
    for call in calls {
        assert!(text(call.await.unwrap().into_body()).await.ends_with("[DONE]\n\n"));
    }
    assert_eq!(send(chat.model("smart").request()).await.headers()["x-weir-target"], "sim");
    assert!(gateway.page("/status").await.1.contains(r#""used":3"#));
}

#[tokio::test]
async fn a_bad_file_is_reported_and_changes_nothing() {
    let server = Sim::builder().instant().build().serve().await.unwrap();
    let config = "limit.rpd = 1\nlimit.max_wait = '0s'";
    let gateway = Process::start(config, &["--upstream", &server.url()]).await;
    for (nth, (file, cause)) in (1..).zip([("", "is empty"), ("limit.rpd = 9\n[cac", "line 2")]) {
        gateway.reload(file);
        let line = gateway.logged("not reloaded", nth).await;
        assert!(line["message"].as_str().unwrap().contains(cause), "{line}");
    }
    for status in [200, 429] {
        assert_eq!(send(Chat::new("Hello").to(&gateway.url).request()).await.status(), status);
    }

    gateway.reload(&format!("{config}\nretry.attempts = 1"));
    gateway.logged("`retry` has changed, which takes a restart", 1).await;
}
