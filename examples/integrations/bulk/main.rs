//! A JSON Lines file of requests in, results out, as fast as the quota allows.
//!
//! ```text
//! cargo run --example bulk -- examples/integrations/bulk/sample.jsonl > results.jsonl
//! ```

mod job;
mod line;
#[cfg(test)]
mod tests;

use std::io;
use std::num::{NonZeroU16, NonZeroU64};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::Parser;
use futures_util::{Stream, StreamExt, stream};
use http::{HeaderValue, Uri};
use indicatif::{ProgressBar, ProgressStyle};
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};
use tower::Layer;
use tower_weir::client::Client;
use tower_weir::{
    CircuitBreakerLayer, CircuitState, JitterRetryLayer, Limits, RateLimitLayer, WeirLayer,
    WhenOpen,
};
use weir_integration_examples::provider;

use job::{Job, Totals};

/// Sends each line of a file to an OpenAI-compatible API, and prints a line of JSON for each.
///
/// The key is taken from OPENAI_API_KEY. The exit status is 1 if any line failed.
#[derive(Parser)]
struct Args {
    /// On each line, a request's body, or {"custom_id", "url", "body"} as for OpenAI's Batch API
    input: PathBuf,
    /// Such as https://api.openai.com/v1 [default: a simulated provider]
    #[arg(long)]
    base_url: Option<String>,
    /// Where the lines that have no url go
    #[arg(long, default_value = "/chat/completions")]
    path: String,
    /// Requests per minute [default: learned from the provider]
    #[arg(long)]
    rpm: Option<NonZeroU64>,
    /// Tokens per minute [default: learned from the provider]
    #[arg(long)]
    tpm: Option<NonZeroU64>,
    /// The most calls in flight
    #[arg(long, default_value = "100")]
    concurrency: NonZeroU16,
}

/// `second` is the unit of every wait, so that tests can compress time.
fn layers(args: &Args, second: Duration, progress: ProgressBar) -> WeirLayer {
    let in_all = Limits::new().max_concurrent(args.concurrency.get().into());
    let mut limit = RateLimitLayer::new().global(in_all);
    if let Some(rpm) = args.rpm {
        limit = limit.rpm(rpm.get());
    }
    if let Some(tpm) = args.tpm {
        limit = limit.tpm(tpm.get());
    }
    let retry = JitterRetryLayer::new()
        .attempts(job::ATTEMPTS.into())
        .base_delay(second)
        .max_delay(60 * second);
    // Whole answers are read anyway, so one that breaks late can still be retried.
    let retry = retry.hold_opening(Duration::MAX);
    let breaker = CircuitBreakerLayer::new()
        .when_open(WhenOpen::Wait)
        .open_for(10 * second)
        .on_change(move |name, state| match state {
            CircuitState::Open => progress.suspend(|| eprintln!("{name} is failing; waiting")),
            CircuitState::Closed => progress.suspend(|| eprintln!("{name} is back")),
            _ => {}
        });
    WeirLayer::new().with_rate_limit(limit).with_retry(retry).with_circuit_breaker(breaker)
}

#[tokio::main]
async fn main() -> ExitCode {
    send_file(Args::parse()).await.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

async fn send_file(args: Args) -> anyhow::Result<ExitCode> {
    let simulated = provider().await?;
    let base_url = args.base_url.clone().unwrap_or(simulated.url());
    let is_url = |url: Uri| matches!(url.scheme_str(), Some("http" | "https"));
    ensure!(base_url.parse().is_ok_and(is_url), "--base-url must be an http:// or https:// URL");
    let progress = progress_bar(&args.input).await?;

    let calls = usize::from(args.concurrency.get());
    let pool = Client::builder().max_connections_per_host(calls).max_connections(calls).build()?;
    // A mistyped host looks like an outage, so say what is being waited for.
    if let Err(error) = pool.health_check(&base_url).run().await {
        progress.suspend(|| eprintln!("{error}; waiting for it to come back"));
    }
    let client = layers(&args, Duration::from_secs(1), progress.clone()).layer(pool);
    let authorization = authorization()?;
    let job = Job { client, base_url, path: args.path, authorization, read_ahead: 10 * calls };

    let input = lines(open(&args.input).await?);
    let Totals { succeeded, failed } = job.run(input, io::stdout(), &progress).await?;
    progress.finish_and_clear();
    eprintln!("{succeeded} succeeded and {failed} failed in {:.1?}", progress.elapsed());
    Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn authorization() -> anyhow::Result<Option<HeaderValue>> {
    let Ok(key) = std::env::var("OPENAI_API_KEY") else { return Ok(None) };
    let value = HeaderValue::try_from(format!("Bearer {}", key.trim()));
    let mut value = value.context("OPENAI_API_KEY is not a valid key")?;
    value.set_sensitive(true);
    Ok(Some(value))
}

async fn open(path: &Path) -> anyhow::Result<tokio::fs::File> {
    ensure!(!path.is_dir(), "{} is a directory", path.display());
    tokio::fs::File::open(path).await.with_context(|| format!("cannot open {}", path.display()))
}

/// Lines as bytes, so that one that is not text does not end the rest.
fn lines(input: impl AsyncRead + Unpin) -> impl Stream<Item = io::Result<Vec<u8>>> {
    stream::try_unfold(BufReader::new(input).split(b'\n'), async |mut lines| {
        Ok(lines.next_segment().await?.map(|line| (line, lines)))
    })
}

async fn progress_bar(input: &Path) -> anyhow::Result<ProgressBar> {
    // A pipe can be read only once, so its lines are not counted.
    let (bar, template) = match input.is_file() {
        true => {
            let count = lines(open(input).await?).count().await;
            (ProgressBar::new(count as u64), "{wide_bar} {pos}/{len} lines, {elapsed}, {eta} left")
        }
        false => (ProgressBar::no_length(), "{spinner} {pos} lines, {elapsed}"),
    };
    bar.set_style(ProgressStyle::with_template(template)?);
    bar.enable_steady_tick(Duration::from_millis(200));
    Ok(bar)
}
