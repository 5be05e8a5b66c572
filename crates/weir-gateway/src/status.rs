//! The pages for operators.

use std::time::Duration;

use anyhow::Result;
use axum::routing::get;
use axum::{Json, Router};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tokio::sync::watch;
use tower_weir::WeirLayer;

/// In seconds, from a cache hit to a call that waited out a long queue.
const BUCKETS: [f64; 13] =
    [0.01, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 180.0, 600.0];

/// Collects this process's metrics. It can be done only once.
pub fn install_recorder() -> Result<PrometheusHandle> {
    let handle = PrometheusBuilder::new().set_buckets(&BUCKETS)?.install_recorder()?;
    let metrics = handle.clone();
    // The recorder keeps every sample until it is scraped or told to sum them up.
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            handle.run_upkeep();
        }
    });
    Ok(metrics)
}

/// `/metrics` for Prometheus, and the stack's snapshot as JSON at `/status`.
pub fn pages(weir: WeirLayer, metrics: PrometheusHandle) -> Router {
    let format = [(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")];
    Router::new()
        .route("/metrics", get(async move || (format, metrics.render())))
        .route("/status", get(async move || Json(weir.snapshot())))
}

/// `/health` says whether the gateway takes calls. It does not depend on any provider, since a
/// restart would not mend one.
pub(crate) fn health(is_stopping: watch::Receiver<bool>) -> Router {
    let page = async move || match *is_stopping.borrow() {
        false => (StatusCode::OK, "ok\n"),
        true => (StatusCode::SERVICE_UNAVAILABLE, "stopping\n"),
    };
    Router::new().route("/health", get(page))
}
