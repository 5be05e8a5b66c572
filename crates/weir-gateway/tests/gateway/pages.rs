//! The pages for operators.

use std::io::Write;
use std::process::{Command, Stdio};

use http::Request;
use serde_json::Value;
use tower::ServiceExt;
use weir_gateway::status;
use weir_sim::{Chat, Fault, Sim};

use crate::support::*;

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
