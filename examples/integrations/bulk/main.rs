//! A JSON Lines file of requests in, results out, as fast as the quota allows.
//!
//! ```text
//! cargo run --example bulk -- examples/integrations/bulk/sample.jsonl --output results.jsonl
//! ```

mod job;
mod line;
mod progress;
mod results;
#[cfg(test)]
mod tests;

use std::io::{self, Write};
use std::num::{NonZeroU16, NonZeroU64};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::Parser;
use futures_util::{Stream, stream};
use http::{HeaderValue, Uri};
use indicatif::ProgressBar;
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};
use tower::Layer;
use tower_weir::client::Client;
use tower_weir::{
    CircuitBreakerLayer, CircuitState, JitterRetryLayer, Limits, MeterLayer, Price, Prices,
    RateLimitLayer, WeirLayer, WhenOpen,
};
use weir_integration_examples::provider;

use job::Job;
use progress::Totals;
use results::Results;

/// Sends each line of a file to an OpenAI-compatible API, and writes a line of JSON for each.
///
/// The key is taken from OPENAI_API_KEY. The exit status is 1 if any line failed.
#[derive(Parser)]
struct Args {
    /// On each line, a request's body, or {"custom_id", "url", "body"} as for OpenAI's Batch API
    input: PathBuf,
    /// Appends the results to this file, and skips the lines that it shows to be done
    /// [default: standard output, from which a job cannot resume]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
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
    /// What a million tokens cost, in and out, such as 0.4,1.6
    #[arg(long, value_name = "IN,OUT", value_parser = price)]
    price: Option<Price>,
    /// A list of prices in LiteLLM's format
    #[arg(long, value_name = "FILE", conflicts_with = "price")]
    price_file: Option<PathBuf>,
}

fn price(text: &str) -> Result<Price, &'static str> {
    let amount = |text: &str| text.trim().parse().ok().filter(|it| (0.0..=1e9).contains(it));
    let price = text.split_once(',').and_then(|(a, b)| Some(Price::new(amount(a)?, amount(b)?)));
    price.ok_or("expected two amounts, such as 0.4,1.6")
}

fn prices(args: &Args) -> anyhow::Result<Prices> {
    Ok(match (args.price, &args.price_file) {
        (Some(price), _) => Prices::new().model("*", price),
        (None, Some(path)) => Prices::new().price_file(path)?,
        (None, None) => Prices::new(),
    })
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
    if args.base_url.is_some() && args.output.is_none() {
        eprintln!("note: with no --output, a job that is stopped cannot resume");
    }
    let meter = MeterLayer::new(prices(&args)?);
    let input = open(&args.input).await?;
    let (output, done): (Box<dyn Write>, _) = match &args.output {
        Some(path) => {
            let Results { file, done } = Results::open(path)?;
            if done.answers() > 0 {
                let (path, answers) = (path.display(), done.answers());
                eprintln!("{path} has {answers} answers already; their lines are not sent again");
            }
            (Box::new(file), Some(done))
        }
        None => (Box::new(io::stdout()), None),
    };
    let progress = ProgressBar::no_length();

    let calls = usize::from(args.concurrency.get());
    let pool = Client::builder().max_connections_per_host(calls).max_connections(calls).build()?;
    // A mistyped host looks like an outage, so say what is being waited for.
    if let Err(error) = pool.health_check(&base_url).run().await {
        progress.suspend(|| eprintln!("{error}; waiting for it to come back"));
    }
    let client =
        layers(&args, Duration::from_secs(1), progress.clone()).with_meter(meter).layer(pool);
    let authorization = authorization()?;
    let job = Job {
        client,
        base_url,
        is_simulated: args.base_url.is_none(),
        path: args.path.clone(),
        authorization,
        read_ahead: 10 * calls,
        done,
    };

    // A pipe can be read only once, so its lines are not counted.
    if args.input.is_file() {
        progress.set_length(job.count(lines(open(&args.input).await?)).await?);
    }
    progress::show(&progress)?;
    let Totals { succeeded, failed } = job.run(lines(input), output, &progress).await?;
    progress.finish_and_clear();
    eprintln!(
        "{succeeded} succeeded and {failed} failed in {:.1?}: {}",
        progress.elapsed(),
        progress.message()
    );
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
