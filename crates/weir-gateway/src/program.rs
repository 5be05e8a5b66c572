//! The program: from its flags to its exit.

use std::net::SocketAddr;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tower::layer::layer_fn;
use tower::{Layer, service_fn};
use tower_weir::{InnerService, RouteLayer, WeirLayer};
use tower_weir_redis::RedisStore;
use tracing::{info, warn};

use crate::access::{self, Gate};
use crate::config::File;
use crate::options::Options;
use crate::reload::Reloader;
use crate::server::{self, Bounds};
use crate::upstream::{self, Upstream};
use crate::{log, proxy, signal, status};

/// Runs the gateway as its command line says.
pub fn main() -> ExitCode {
    let options = Options::parse();
    match run(&options) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

#[tokio::main]
async fn run(options: &Options) -> Result<()> {
    // Not left to clap, whose error would quote a password in the URL.
    let upstream = options.upstream.as_deref().map(str::parse).transpose().context("--upstream")?;
    let file = options.config.as_deref().map(File::read).transpose()?.unwrap_or_default();
    if options.check { check(options, &file) } else { serve(options, upstream, file).await }
}

/// Builds the stack, and neither listens nor connects.
fn check(options: &Options, file: &File) -> Result<()> {
    drop(file.stack()?);
    let mut warnings = Vec::from_iter(file.config().warnings().iter().map(ToString::to_string));
    warnings.extend(file.own_warnings(&file.policy()?, options.listen));
    for warning in &warnings {
        eprintln!("warning: {warning}");
    }
    ensure!(warnings.is_empty(), "{} has warnings", file.path().display());
    println!("{} is valid", file.path().display());
    Ok(())
}

async fn serve(options: &Options, upstream: Option<Upstream>, file: File) -> Result<()> {
    log::start(options.log_format)?;
    let mut stop = signal::Stop::listen()?;
    let hangup = signal::Hangup::listen()?;
    let policy = file.policy()?;
    if upstream.is_none() {
        file.check_without_upstream(&policy)?;
    }
    for warning in file.own_warnings(&policy, options.listen) {
        warn!("{warning}");
    }

    let weir = stack(options, &file).await?;
    let gate = Gate::new(policy);
    let client = weir.layer(options.client()?);
    let reloader = Reloader {
        path: options.config.clone(),
        listen: options.listen,
        has_upstream: upstream.is_some(),
        weir: weir.clone(),
        gate: gate.clone(),
    };
    tokio::spawn(reloader.run(hangup));
    let client = service_fn(move |request| gate.clone().call(client.clone(), request));
    let proxy = proxy::service(upstream.unwrap_or_else(Upstream::none), client);

    let (stopping, is_stopping) = watch::channel(false);
    let recorder = options.metrics.map(|_| status::install_recorder()).transpose()?;
    // Calls can be taken before `/health` says so.
    let listener = listen(options.listen, "calls").await?;
    if let Some((addr, recorder)) = options.metrics.zip(recorder) {
        let pages =
            status::pages(weir.clone(), recorder).merge(status::health(is_stopping.clone()));
        let listener = listen(addr, "/health, /metrics, /status and /tenants/NAME").await?;
        tokio::spawn(server::serve(listener, pages, Bounds::default(), std::future::pending()));
    }

    let stopped = async move { drop(is_stopping.clone().wait_for(|&is_so| is_so).await) };
    let stopped_twice = async {
        stop.next().await;
        info!("finishing the calls in flight; signal again to stop at once");
        stopping.send_replace(true);
        stop.next().await;
    };
    tokio::select! {
        () = server::serve(listener, proxy, options.bounds(), stopped) => Ok(()),
        () = stopped_twice => bail!("stopped with calls in flight"),
    }
}

/// The file's layers, with what the gateway adds to them.
async fn stack(options: &Options, file: &File) -> Result<WeirLayer> {
    let mut weir = log::metered(file.stack()?).with_call_layer(layer_fn(|inner: InnerService| {
        service_fn(move |request| access::guard(inner.clone(), request))
    }));
    if weir.route().is_none() {
        // A reload can add routes, but not their layer.
        weir = weir.with_route(RouteLayer::new());
    }
    if options.upstream.is_none() {
        weir = weir.with_attempt_layer(layer_fn(|inner: InnerService| {
            service_fn(move |request| upstream::require_host(inner.clone(), request))
        }));
    }
    if let Some(url) = &options.redis {
        weir = weir.with_store(RedisStore::connect(url.as_str()).await.context("--redis")?);
    }
    Ok(weir)
}

async fn listen(addr: SocketAddr, what: &str) -> Result<TcpListener> {
    let bound = TcpListener::bind(addr).await;
    let listener = bound.with_context(|| format!("cannot listen on {addr}"))?;
    info!("serving {what} on http://{}", listener.local_addr()?);
    Ok(listener)
}
