//! The gateway's throughput over sockets, with all layers and with none, beside nginx.
//!
//! wrk makes the calls, each one new, and a second nginx answers them at once.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, ensure};
use weir_bench::{median, sample};

use crate::nginx;
use crate::ours::Proxy;

#[derive(clap::Args)]
pub struct Args {
    /// The turns of one second that each proxy takes.
    #[arg(long, default_value_t = 15, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let dir = tempfile::tempdir()?;
    let answer = String::from_utf8(sample::answer().into_body().into())?;
    let provider = nginx::provider(dir.path(), &answer)?;
    let mut proxies = Vec::new();
    for proxy in Proxy::ALL {
        proxies.push((proxy.name(), proxy.start(dir.path(), provider.addr)?));
    }
    proxies.push(("nginx", nginx::proxy(dir.path(), provider.addr, "")?));

    let script = dir.path().join("calls.lua");
    let mut turns = Vec::from_iter(proxies.iter().map(|_| Vec::new()));
    for round in 0..args.rounds {
        std::fs::write(&script, calls(round)?)?;
        for ((_, server), turns) in proxies.iter().zip(&mut turns) {
            let before = server.cpu()?;
            let Load { calls, seconds } = load(&server.chat_url(), &script)?;
            let cpu = server.cpu()? - before;
            turns.push(Turn { rate: calls / seconds, micros: cpu.as_micros() as f64 / calls });
        }
    }
    let (bare, nginx) = (&turns[0], &turns[turns.len() - 1]);
    println!(
        "| Proxy | Calls a second | Ratio | Its CPU for a call | Ratio |\n|---|---|---|---|---|"
    );
    for ((name, _), own) in proxies.iter().zip(&turns) {
        let rate = median(own.iter().map(|turn| turn.rate).collect());
        let ratio = median(own.iter().zip(bare).map(|(a, b)| a.rate / b.rate).collect());
        let micros = median(own.iter().map(|turn| turn.micros).collect());
        let to_nginx = median(own.iter().zip(nginx).map(|(a, b)| a.micros / b.micros).collect());
        println!("| {name} | {rate:.0} | {ratio:.2} | {micros:.1} µs | {to_nginx:.1} |");
    }
    Ok(())
}

/// wrk's script. It prints the calls, the microseconds and the errors.
fn calls(round: u16) -> anyhow::Result<String> {
    let body = String::from_utf8(sample::chat(sample::MODEL, 1 << 10, false).into_body().into())?;
    Ok(format!(
        r#"wrk.method, wrk.body = "POST", [==[{body}]==]
        wrk.headers["content-type"] = "application/json"
        wrk.headers["authorization"] = "Bearer sk-bench"
        wrk.headers["openai-project"] = "{round}-NUMBER"
        local before, after, made
        function init()
            before, after = wrk.format():match("(.*)NUMBER(.*)")
            made = 0
        end
        function request()
            made = made + 1
            return before .. made .. after
        end
        function done(all)
            local e = all.errors
            print(all.requests, all.duration, e.connect + e.read + e.write + e.status + e.timeout)
        end"#
    ))
}

struct Turn {
    rate: f64,
    /// The proxy's time on the processors, for each call.
    micros: f64,
}

struct Load {
    calls: f64,
    seconds: f64,
}

fn load(url: &str, script: &Path) -> anyhow::Result<Load> {
    let mut wrk = Command::new("wrk");
    wrk.args(["--threads", "1", "--connections", "64", "--duration", "1s", "--script"]);
    let output = wrk.arg(script).arg(url).output().context("cannot run wrk")?;
    let report = String::from_utf8(output.stdout)?;
    let figures = report.lines().last().unwrap_or_default().split('\t').map(str::parse);
    let figures: Vec<f64> = figures.collect::<Result<_, _>>().context(report.clone())?;
    ensure!(figures.get(2) == Some(&0.0), "calls failed: {report}");
    Ok(Load { calls: figures[0], seconds: figures[1] / 1e6 })
}
