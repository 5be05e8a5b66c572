//! The official Python packages, through the program. `sdks.py` makes the calls.

use std::process::Command;

use serde_json::json;
use weir_sim::{Fault, Reply, Sim};

use crate::process::{PROVIDER_KEY, Process};

#[tokio::test]
#[ignore = "needs a python3 that has the packages openai and anthropic"]
async fn the_official_packages_work_through_the_gateway() {
    let sim = Sim::builder()
        .instant()
        .fault(Fault::status(503).calls(1..=1))
        .fault(Fault::error_event_after(2).model("broken"))
        .reply(Reply::tool_call("weather", json!({ "city": "Oslo" })).when("umbrella"))
        .reply(Reply::text("Hello, \"you\"."))
        .build();
    let server = sim.serve().await.unwrap();
    let route = |name: &str, model: &str, path: &str| {
        let target = format!("model = '{model}', base_url = '{}{path}'", server.url());
        format!("routes.{name} = [{{ {target}, api_key_env = 'PROVIDER_KEY' }}]\n")
    };
    let config = [
        route("gpt", "sim", "/v1"),
        route("claude", "sim", ""),
        route("broken_gpt", "broken", "/v1"),
        route("broken_claude", "broken", ""),
        route("small", "small", "/v1"),
        "gateway.tokens = [{ tenant = 'acme', env = 'ACME_TOKEN' }]\n".to_owned(),
        "limit.models.small.tpm = 10\nretry.base_delay = '1ms'\n".to_owned(),
    ];
    let gateway = Process::start(&config.concat(), &[]).await;

    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/gateway/sdks.py");
    let mut python = Command::new("python3");
    python.arg(script).arg(&gateway.url).env("NO_PROXY", "127.0.0.1");
    let exit = tokio::task::spawn_blocking(move || python.status());
    assert!(exit.await.unwrap().unwrap().success());

    for request in sim.requests() {
        let headers = format!("{:?}", request.headers());
        assert!(headers.contains(PROVIDER_KEY) && !headers.contains("acme"), "{headers}");
    }
}
