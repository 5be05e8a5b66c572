//! What a hit on disk takes among very many entries, beside a bare read of the same file.

use std::convert::Infallible;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::ensure;
use bytes::Bytes;
use http::Request;
use http_body_util::Full;
use tower::{Layer, ServiceExt, service_fn};
use tower_weir::{Body, CacheLayer, Report, Source, Weir};

use crate::{measure, sample};

/// Hits that are timed, each of an entry picked at random.
const HITS: usize = 20_000;

/// Answers that are written before the writer is let catch up. Far more would overflow its queue.
const BURST: u64 = 20_000;

#[derive(clap::Args)]
pub struct Args {
    /// The answers in the file.
    #[arg(long, default_value_t = 1_000_000)]
    entries: u64,
}

pub fn main(args: &Args) -> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("answers.db");
    let call = sample::chat(sample::MODEL, 1 << 10, false);
    let start = Instant::now();
    fill(&path, &call, args.entries)?;
    let size = std::fs::metadata(&path)?.len();
    let mebibytes = measure::mebibytes(size as f64);
    println!("{} entries, {mebibytes:.0} MiB, written in {:.0?}\n", args.entries, start.elapsed());

    // A memory cache of one byte keeps nothing, so every hit is from the disk.
    let on_disk = client(cache(&path).max_bytes(1));
    let in_memory = client(CacheLayer::new(Duration::from_hours(24)));
    let file = File::open(&path)?;
    let mut rng = fastrand::Rng::with_seed(1);
    let [mut bare, mut memory, mut disk] = [const { Vec::new() }; 3];
    measure::runtime().block_on(async {
        ask(&in_memory, &call, 0).await?;
        for _ in 0..HITS {
            bare.push(read_page(&file, rng.u64(..size / 4096)).await?);
            memory.push(hit(&in_memory, &call, 0).await?);
            disk.push(hit(&on_disk, &call, rng.u64(..args.entries)).await?);
        }
        anyhow::Ok(())
    })?;

    println!("| | Median | 99th percentile | Ratio of medians |\n|---|---|---|---|");
    let floor = measure::median(bare.clone());
    for (name, mut micros) in [
        ("Reading a page of the file, in a thread for blocking work", bare),
        ("A hit in memory", memory),
        ("A hit on disk", disk),
    ] {
        micros.sort_by(f64::total_cmp);
        let (median, slow) = (micros[HITS / 2], micros[HITS * 99 / 100]);
        println!("| {name} | {median:.1} µs | {slow:.0} µs | {:.1} |", median / floor);
    }
    Ok(())
}

fn cache(path: &Path) -> CacheLayer {
    CacheLayer::new(Duration::from_hours(24)).path(path)
}

fn client(cache: CacheLayer) -> Weir<Infallible> {
    let answer = sample::answer();
    cache.layer(service_fn(move |_: Request<Body>| {
        std::future::ready(Ok(answer.clone().map(Full::new)))
    }))
}

fn fill(path: &Path, call: &Request<Bytes>, entries: u64) -> anyhow::Result<()> {
    for first in (0..entries).step_by(BURST as usize) {
        // A runtime that ends waits for the writes.
        measure::runtime().block_on(async {
            let client = client(cache(path).max_bytes(256 << 20));
            for number in first..entries.min(first + BURST) {
                ask(&client, call, number).await?;
            }
            anyhow::Ok(())
        })?;
    }
    Ok(())
}

async fn ask(
    client: &Weir<Infallible>,
    call: &Request<Bytes>,
    number: u64,
) -> anyhow::Result<Source> {
    let response = client.clone().oneshot(sample::numbered(call, number).map(Full::new)).await?;
    let source = response.extensions().get::<Report>().map(Report::source);
    response.into_body().bytes().await?;
    Ok(source.unwrap_or_default())
}

/// In microseconds.
async fn hit(client: &Weir<Infallible>, call: &Request<Bytes>, number: u64) -> anyhow::Result<f64> {
    let start = Instant::now();
    ensure!(ask(client, call, number).await? == Source::Cache, "entry {number} is missing");
    Ok(start.elapsed().as_secs_f64() * 1e6)
}

/// The least that a hit could take without blocking the runtime, in microseconds.
async fn read_page(file: &File, page: u64) -> anyhow::Result<f64> {
    let start = Instant::now();
    let mut file = file.try_clone()?;
    let read = move || {
        file.seek(SeekFrom::Start(page * 4096))?;
        file.read_exact(&mut [0; 4096])
    };
    tokio::task::spawn_blocking(read).await??;
    Ok(start.elapsed().as_secs_f64() * 1e6)
}
