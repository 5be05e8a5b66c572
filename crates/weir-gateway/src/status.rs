//! The pages for operators.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::extract::{Path, State};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tokio::sync::watch;
use tower_weir::WeirLayer;

use crate::error;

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

/// `/metrics` for Prometheus. As JSON, the stack's snapshot at `/status`, and what a tenant has
/// spent at `/tenants/NAME`.
pub fn pages(weir: WeirLayer, metrics: PrometheusHandle) -> Router {
    let format = [(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")];
    Router::new()
        .route("/metrics", get(async move || (format, metrics.render())))
        .route("/status", get(async |State(weir): State<Arc<WeirLayer>>| Json(weir.snapshot())))
        // A name may have a slash in it, and the calls that name no tenant have the empty name.
        .route("/tenants/{*name}", get(spending))
        .route("/tenants/", get(|weir| spending(weir, Path(String::new()))))
        .with_state(Arc::new(weir))
}

async fn spending(State(weir): State<Arc<WeirLayer>>, Path(tenant): Path<String>) -> Response {
    let Some(tenants) = weir.tenants() else {
        let cause = "this gateway was started with neither [tenants] nor tokens in its file";
        return error::response(StatusCode::NOT_FOUND, cause);
    };
    match tenants.spending(&tenant).await {
        Ok(spending) => Json(spending).into_response(),
        Err(refusal) => error::response(StatusCode::SERVICE_UNAVAILABLE, refusal),
    }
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
