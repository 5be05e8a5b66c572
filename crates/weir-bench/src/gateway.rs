//! The gateway's throughput over sockets, with all layers and with none, beside nginx.
//!
//! wrk makes the calls, each one new, and a second nginx answers them at once.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command};
use std::time::Duration;

use anyhow::{Context, ensure};
use cpu_time::ProcessTime;
use tower::Layer;
use tower_weir::client::Client;
use weir_gateway::{proxy, status};

use crate::measure::median;
use crate::{sample, stack};

#[derive(clap::Args)]
pub struct Args {
    /// The turns of one second that each proxy takes.
    #[arg(long, default_value_t = 15, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Records metrics for Prometheus too.
    #[arg(long)]
    metrics: bool,
}

pub fn main(args: &Args) -> anyhow::Result<()> {
    let (dir, runtime) = (tempfile::tempdir()?, tokio::runtime::Runtime::new()?);
    let _context = runtime.enter();
    let _recorder = args.metrics.then(status::install_recorder).transpose()?;
    let answer = String::from_utf8(sample::answer().into_body().into())?;
    let provider = Nginx::start(dir.path(), "", &format!("return 200 '{answer}';"))?;
    let nginx = Nginx::start(
        dir.path(),
        &format!("upstream provider {{ server {}; keepalive 64; }}", provider.addr),
        "proxy_pass http://provider; proxy_http_version 1.1; proxy_set_header Connection '';",
    )?;

    let upstream = || format!("http://{}", provider.addr).parse();
    let listen = || runtime.block_on(tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)));
    let (bare, layered) = (listen()?, listen()?);
    let addrs = [bare.local_addr()?, layered.local_addr()?, nginx.addr];
    let client = stack::whole(stack::limiter()).layer(Client::new()?);
    runtime.spawn(proxy::serve(bare, upstream()?, Client::new()?, std::future::pending()));
    runtime.spawn(proxy::serve(layered, upstream()?, client, std::future::pending()));

    let script = dir.path().join("calls.lua");
    let cpu_of =
        |is_nginx| if is_nginx { nginx.cpu() } else { Ok(ProcessTime::now().as_duration()) };
    let mut turns = [const { Vec::new() }; 3];
    for round in 0..args.rounds {
        std::fs::write(&script, calls(round)?)?;
        for (addr, turns) in addrs.iter().zip(&mut turns) {
            let before = cpu_of(*addr == nginx.addr)?;
            let Load { calls, seconds } = load(*addr, &script)?;
            let cpu = cpu_of(*addr == nginx.addr)? - before;
            turns.push(Turn { rate: calls / seconds, micros: cpu.as_micros() as f64 / calls });
        }
    }
    println!(
        "| Proxy | Calls a second | Ratio | Its CPU for a call | Ratio |\n|---|---|---|---|---|"
    );
    for (name, own) in ["No layers", "All layers", "nginx"].into_iter().zip(&turns) {
        let rate = median(own.iter().map(|turn| turn.rate).collect());
        let ratio = median(own.iter().zip(&turns[0]).map(|(a, b)| a.rate / b.rate).collect());
        let micros = median(own.iter().map(|turn| turn.micros).collect());
        let to_nginx =
            median(own.iter().zip(&turns[2]).map(|(a, b)| a.micros / b.micros).collect());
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
        wrk.headers["authorization"] = "Bearer sk-{round}-NUMBER"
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

fn load(addr: SocketAddr, script: &Path) -> anyhow::Result<Load> {
    let url = format!("http://{addr}/v1/chat/completions");
    let mut wrk = Command::new("wrk");
    wrk.args(["--threads", "1", "--connections", "64", "--duration", "1s", "--script"]);
    let output = wrk.arg(script).arg(url).output().context("cannot run wrk")?;
    let report = String::from_utf8(output.stdout)?;
    let figures = report.lines().last().unwrap_or_default().split('\t').map(str::parse);
    let figures: Vec<f64> = figures.collect::<Result<_, _>>().context(report.clone())?;
    ensure!(figures.get(2) == Some(&0.0), "calls failed: {report}");
    Ok(Load { calls: figures[0], seconds: figures[1] / 1e6 })
}

/// An nginx of one process on the loopback interface, which stops when this is dropped.
struct Nginx {
    addr: SocketAddr,
    process: Child,
}

impl Nginx {
    fn start(dir: &Path, upstream: &str, location: &str) -> anyhow::Result<Self> {
        let addr = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
        let config = dir.join(format!("{}.conf", addr.port()));
        let path = config.display();
        let paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
        let paths = paths.map(|kind| format!("{kind}_temp_path {path}.temp;")).concat();
        let text = format!(
            "daemon off; master_process off; pid {path}.pid; events {{}}
            http {{
                access_log off; keepalive_requests 1000000; default_type application/json;
                {paths} {upstream}
                server {{ listen {addr} reuseport; location / {{ {location} }} }}
            }}"
        );
        std::fs::write(&config, text)?;
        let process = Command::new("nginx").args(["-e", "stderr", "-c"]).arg(&config).spawn();
        let mut nginx = Self { addr, process: process.context("cannot run nginx")? };
        while TcpStream::connect(addr).is_err() {
            ensure!(nginx.process.try_wait()?.is_none(), "nginx did not start");
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(nginx)
    }

    /// The time that it has spent on the processors, as Linux has counted it.
    fn cpu(&self) -> anyhow::Result<Duration> {
        let path = format!("/proc/{}/schedstat", self.process.id());
        let text = std::fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))?;
        Ok(Duration::from_nanos(text.split_whitespace().next().unwrap_or_default().parse()?))
    }
}

impl Drop for Nginx {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}
