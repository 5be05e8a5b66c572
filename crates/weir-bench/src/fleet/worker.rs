//! One process of the fleet. It prints a line for each call, and ends when its input does.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tower::{Layer, ServiceExt};
use tower_weir::client::Client;
use tower_weir::{Quota, RateLimitLayer, WeirLayer};
use tower_weir_redis::RedisStore;
use weir_sim::{Chat, Workload, read_trace};

use super::Load;
use crate::quota::run::{CAP, NOISE};

pub const SUCCEEDED: &str = "succeeded";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    load: Load,
    #[arg(long)]
    provider: String,
    #[arg(long)]
    redis: Option<String>,
    /// The calls that it keeps outstanding.
    #[arg(long)]
    callers: u64,
    /// It is not told the limit.
    #[arg(long)]
    learn: bool,
}

pub async fn main(args: &Args) -> anyhow::Result<()> {
    let mut weir = WeirLayer::new();
    if !args.learn {
        let quota = Quota::tokens(args.load.tokens, args.load.window());
        weir = weir.with_rate_limit(RateLimitLayer::new().quota(quota));
    }
    if let Some(url) = &args.redis {
        weir = weir.with_store(RedisStore::connect(url).await?);
    }
    let client = weir.layer(Client::new()?);
    let template = Chat::new("").max_tokens(CAP).to(&args.provider);
    let workload = Workload::new(&read_trace(&args.load.trace)?, template, NOISE);
    let jobs = Arc::new(Mutex::new(workload.jobs(args.callers)));
    for _ in 0..args.callers {
        let (client, jobs) = (client.clone(), jobs.clone());
        tokio::spawn(async move {
            loop {
                let job = jobs.lock().next().expect("jobs never end");
                let is_ok = match client.clone().oneshot(job.request()).await {
                    Ok(ok) if ok.status() == 200 => ok.into_body().bytes().await.is_ok(),
                    _ => false,
                };
                println!("{}", if is_ok { SUCCEEDED } else { "failed" });
                if !is_ok {
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        });
    }
    tokio::task::spawn_blocking(|| std::io::stdin().lines().count()).await?;
    Ok(())
}
