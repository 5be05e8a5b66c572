//! The cache on disk, across processes.

use weir_sim::{Chat, Sim};

use crate::process::Process;
use crate::support::{send, text, until};

async fn is_hit(gateway: &Process, chat: &Chat) -> bool {
    let response = send(chat.clone().to(&gateway.url).request()).await;
    let is_hit = response.headers()["cache-status"].to_str().unwrap().contains("hit");
    text(response.into_body()).await;
    is_hit
}

#[tokio::test]
async fn processes_share_the_file_and_it_survives_a_kill() {
    let server = Sim::builder().instant().build().serve().await.unwrap();
    let flags = ["--upstream", &server.url()];
    let first = Process::start("cache.path = 'answers.db'", &flags).await;
    let config = format!("cache.path = '{}'", first.folder().join("answers.db").display());
    let second = Process::start(&config, &flags).await;

    // The write is in the background, so each try is with a prompt that the second has not seen.
    let tries = std::cell::Cell::new(0);
    let latest = || Chat::new(tries.get().to_string());
    until(async || {
        tries.set(tries.get() + 1);
        assert!(!is_hit(&first, &latest()).await);
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        is_hit(&second, &latest()).await
    })
    .await;

    let mut killed = [first, second];
    for process in &mut killed {
        process.child.kill().unwrap();
        process.child.wait().unwrap();
    }
    assert!(is_hit(&Process::start(&config, &flags).await, &latest()).await);
}

#[tokio::test]
async fn trouble_with_the_file_is_logged_once_and_fails_no_call() {
    let server = Sim::builder().instant().build().serve().await.unwrap();
    let gateway = Process::start("cache.path = 'weir.toml'", &["--upstream", &server.url()]).await;
    for prompt in ["a", "b", "c"] {
        assert!(!is_hit(&gateway, &Chat::new(prompt)).await);
    }
    gateway.logged("call", 3).await;
    assert_eq!(gateway.whole_log().matches("is not a tower-weir cache").count(), 1);
}

#[tokio::test]
async fn calls_that_must_stay_off_the_disk_are_warned_of_once() {
    let server = Sim::builder().instant().build().serve().await.unwrap();
    let config = format!(
        "cache.path = 'answers.db'\nroutes.sim = [{{ model = 'sim', base_url = '{}/v1' }}]",
        server.url()
    );
    let gateway = Process::start(&config, &[]).await;
    for prompt in ["a", "b"] {
        assert!(!is_hit(&gateway, &Chat::new(prompt).header("authorization", "")).await);
    }
    gateway.logged("call", 2).await;
    assert_eq!(gateway.whole_log().matches("no credential in sight").count(), 1);
    assert!(!gateway.folder().join("answers.db").exists());
}
